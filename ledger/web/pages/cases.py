"""The lookup of a case, and its decision notice.

An identifier is personal data. It is submitted in the body of a POST and kept only in this process's memory, under a
random key that stands for it in URLs. Titles and file names omit it, because a browser stores those.
"""

import secrets
from threading import Lock
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.errors import InputError
from ledger.web.context import PageContext
from ledger.web.routing import Router
lazy from ledger.actions.explain import explain_case
lazy from ledger.api.results.notice_results import NoticeDocument
lazy from ledger.documents.notice import build_notice
lazy from ledger.render.pages import render_notice_page

MAX_LOOKUPS = 200
NOTICE_FORMATS = ("pdf", "html", "json")

router = Router("cases")


class Lookup(NamedTuple):
    identifier: str = ""
    model: str = ""


class LookupStore:
    """The latest MAX_LOOKUPS lookups, by random key. Threads may share it."""

    def __init__(self) -> None:
        self._lookups: dict[str, Lookup] = {}
        self._lock = Lock()

    def add_lookup(self, lookup: Lookup) -> str:
        key = secrets.token_hex(12)
        with self._lock:
            self._lookups[key] = lookup
            if len(self._lookups) > MAX_LOOKUPS:
                del self._lookups[next(iter(self._lookups))]
        return key

    def get_lookup(self, key: str) -> Lookup | None:
        return self._lookups.get(key)


def _get_store(page: PageContext) -> LookupStore:
    store: LookupStore = page.served.indexes.setdefault("case_lookups", LookupStore())
    return store


@router.get("/cases")
def show_lookup_form(page: PageContext) -> Response:
    return page.render("case_lookup.html", lookup=Lookup(), errors={})


@router.post("/cases", is_action=False)
def submit_lookup(page: PageContext) -> Response:
    lookup = Lookup(*(str(page.form.get(name, "")).strip() for name in ("id", "model")))
    return page.redirect(f"/cases/{_get_store(page).add_lookup(lookup)}")


@router.get("/cases/{key}")
@router.get("/cases/{key}/notice.{suffix}")
def show_notice(page: PageContext) -> Response:
    """Return the notice as a page or a download. It is searched for again each time, so an erasure applies at once."""
    suffix, format_message = page.path_params.get("suffix"), page.formatter.format_message
    if suffix not in (None, *NOTICE_FORMATS):
        raise HTTPException(404)
    lookup = _get_store(page).get_lookup(page.path_params["key"])
    if not (lookup and lookup.identifier):
        errors = {"id": format_message(f"web.runs.case.{'required' if lookup else 'expired'}")}
        return page.render("case_lookup.html", 400 if lookup else 404, lookup=lookup or Lookup(), errors=errors)
    try:
        history = explain_case(page.condensed_view, lookup.identifier, lookup.model or None)
    except InputError as error:
        errors = {"model" if error.parameter == "model" else "id": _describe_error(error, page)}
        return page.render("case_lookup.html", 404, lookup=lookup, errors=errors)
    notice = NoticeDocument.from_document(build_notice(page.view.state, lookup.identifier, history), page.lang)
    if suffix:
        return page.build_download(notice.to_bytes(f".{suffix}"), f"decision-notice.{suffix}")
    document = render_notice_page(notice, page.lang)
    return page.render("case_notice.html", notice=notice, document=document, formats=NOTICE_FORMATS)


def _describe_error(error: InputError, page: PageContext) -> str:
    if error.code:
        return page.formatter.format_message(f"web.runs.case.{error.code}", **error.details)
    return page.formatter.format_message("web.runs.case.unknown_model") if error.parameter == "model" else str(error)
