"""The one mechanism of every form: a POST starts a job, and redirects to the form's URL with `?submission=KEY`.

That URL shows the job's progress, then its receipt, or the form again with the typed values and the error. Loading it
again, or switching its language, repeats nothing.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.core.redaction import redact_secrets
from ledger.errors import EvidenceError, InputError, LedgerError, Parameter, RuleError
from ledger.options import StageCallback
from ledger.web.context import PageContext
from ledger.web.routing import Router
from ledger.web.submissions import FormValues, SubmissionStore, generate_submission_key
lazy from ledger.core.arguments import validate_choice, validate_name, validate_text
lazy from ledger.core.decimals import parse_decimal
lazy from ledger.render.blocks import Block
lazy from ledger.schema.governance_entries import SEVERITIES
lazy from ledger.state.fiscal_calendar import parse_date
lazy from ledger.web.catalogs import load_web_catalog

# A job that ends within this time shows no progress page.
JOB_WAIT_SECONDS = 1.0
_KEY_PATTERN = re.compile(r"[0-9a-f]{32}")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?]) ")
_COMMAND_SYNTAX = re.compile(r"`trainledger |(?<!\S)--[a-z]")


class ErrorText(NamedTuple):
    """The explanation of an error in the language `lang`, which is "en" for an error that has no translation."""

    text: str
    lang: str


@dataclass(frozen=True)
class Form:
    """What a form's template shows. `error_texts` are by field, and under None for an error about no field."""

    values: FormValues
    error: LedgerError | None = None
    error_texts: dict[str | None, ErrorText] = field(default_factory=dict)
    key: str = field(default_factory=generate_submission_key)

    @property
    def is_refused(self) -> bool:
        """Whether `error` certainly preceded the write. A storage fault may also follow the commit."""
        return isinstance(self.error, InputError | RuleError)


class Receipt(NamedTuple):
    """The confirmation of an action that recorded `entry`. `links` are pairs of a label and a URL."""

    title: str
    entry: int | None
    blocks: Sequence[Block]
    links: Sequence[tuple[str, str]]


class FormAction[R](ABC):
    """An action with the result `R`.

    Attributes:
        path: The Starlette path of the form.
        fields: The names of its fields, which are those of the API's parameters.
        optional_fields: Those of `fields` that may be blank.
        hidden_fields: Those of `fields` that the user cannot correct.
        query_fields: Those of `fields` whose initial value the query may give.
        progress_key: The message that is shown while the action runs.
    """

    path: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()
    optional_fields: ClassVar[tuple[str, ...]] = ()
    hidden_fields: ClassVar[tuple[str, ...]] = ()
    query_fields: ClassVar[tuple[str, ...]] = ()
    progress_key: ClassVar[str] = "web.forms.progress.recording"

    @abstractmethod
    def render_form(self, page: PageContext, form: Form) -> Response: ...

    @abstractmethod
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> R:
        """Call the API with `values`. This runs in a background thread."""

    @abstractmethod
    def build_receipt(self, page: PageContext, result: R) -> Receipt: ...

    def register(self, router: Router) -> None:
        router.get(self.path, is_action=True)(self._handle_get)
        router.post(self.path)(self._handle_post)

    def _handle_post(self, page: PageContext) -> Response:
        key = str(page.form.get("submission_key"))
        if not _KEY_PATTERN.fullmatch(key):
            raise HTTPException(400)
        values = {name: str(page.form.get(name, "")).replace("\r\n", "\n") for name in self.fields}
        submission = _get_submissions(page).submit(
            key, page.path, values, lambda on_progress: self.submit(page, values, on_progress)
        )
        submission.job.wait(JOB_WAIT_SECONDS)
        return page.redirect(page.path, submission=submission.key)

    def _handle_get(self, page: PageContext) -> Response:
        if "submission" not in page.query:
            values = {name: page.query.get(name, "") if name in self.query_fields else "" for name in self.fields}
            return self.render_form(page, Form(values))
        if (submission := _get_submissions(page).find(page.query["submission"], page.path)) is None:
            raise HTTPException(404)
        job, format_message = submission.job, page.formatter.format_message
        if not job.is_finished:
            return page.render_progress(
                job, format_message(self.progress_key), format_message("web.forms.progress.text")
            )
        page.current_view = page.served.read_view()  # The job may have ended after this request read its view.
        if isinstance(error := job.error, LedgerError) and not isinstance(error, EvidenceError):
            errors = self._collect_errors(submission.values, error)
            error_texts = {name: describe_error(page, field_error) for name, field_error in errors.items()}
            return self.render_form(page, Form(submission.values, error, error_texts))
        return page.render("receipt.html", receipt=self.build_receipt(page, job.get_result()))

    def _collect_errors(self, values: FormValues, api_error: LedgerError) -> dict[str | None, LedgerError]:
        """Return `api_error` and the error of each other malformed field, because the API stops at the first one."""
        names = [name for name in self.fields if name not in self.hidden_fields]
        errors: dict[str | None, LedgerError] = {} if api_error.parameter in names else {None: api_error}
        for name in names:
            if name == api_error.parameter:
                errors[name] = api_error
            elif values[name].strip() or name not in self.optional_fields:
                try:
                    _parse_field(name, values[name])
                except InputError as error:
                    errors[name] = error
        return errors


def _parse_field(name: str, text: str) -> object:
    """Return the value of the field `name`, by a check that needs no ledger, or raise InputError."""
    match name:
        case "approve":
            return validate_choice(text, ("true", "false"), name)
        case "severity":
            return validate_choice(text, SEVERITIES, name)
        case "due" | "effective" | "expires":
            return parse_date(text, name)
        case "owner" | "model":
            return validate_name(text, name)
        case "run":
            return parse_optional_int(text, name)
        case "threshold":
            return parse_decimal(text.replace(",", "."), name)
    return validate_text(text, name)


def _get_submissions(page: PageContext) -> SubmissionStore:
    return cast("SubmissionStore", page.served.indexes.setdefault("submissions", SubmissionStore(page.jobs)))


def describe_error(page: PageContext, error: LedgerError) -> ErrorText:
    """Return the catalog's wording of `error`, or else its own sentences except those that give a command."""
    if (key := f"web.forms.error.{error.code}") in load_web_catalog(page.lang):
        return ErrorText(page.formatter.format_message(key, actor=page.ledger.actor, **error.details), page.lang)

    def format_parameter(parameter: Parameter) -> str:
        labels = load_web_catalog("en").get(f"web.forms.field.{parameter.name}")
        return f"“{labels[0] if labels else parameter.name}”"

    first, *others = _SENTENCE_BOUNDARY.split(redact_secrets(error.format_message(format_parameter)))
    return ErrorText(" ".join([first, *(text for text in others if not _COMMAND_SYNTAX.search(text))]), "en")


def parse_optional_int(text: str, parameter: str) -> int | None:
    """Return the positive integer `text` of the field `parameter`, or None if it is blank."""
    if not (text := text.strip()):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,14}", text):
        raise InputError(t"{Parameter(parameter)} must be a positive integer, got {text!r:.40}.", code="not_an_integer")
    return int(text)
