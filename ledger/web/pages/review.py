"""The actions on one run: review it, propose a shift, reject a proposal, and replay it."""

from collections.abc import Callable
from typing import override

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.errors import InputError, Parameter, RuleError
from ledger.options import StageCallback
from ledger.web.context import PageContext
from ledger.web.forms import ErrorText, Form, FormAction, Receipt, describe_error, parse_optional_int
from ledger.web.routing import Router
from ledger.web.submissions import FormValues
lazy from ledger.actions.validation import require_model, require_threshold
lazy from ledger.documents.governance_summaries import ReviewOutcome
lazy from ledger.documents.log_entries import build_entry_list
lazy from ledger.documents.replay_summaries import build_recorded_replay
lazy from ledger.documents.reviewer_status import build_reviewer_status
lazy from ledger.documents.threshold_shifts import Shift, build_shift
lazy from ledger.documents.void_summaries import Void
lazy from ledger.render.blocks import Block, Paragraph
lazy from ledger.render.pages import render_record_page
lazy from ledger.render.sections import flag_sections, governance_sections, integrity_sections, shift_sections
lazy from ledger.schema.entry import Entry
lazy from ledger.schema.run_entries import RunReplayed, ShiftProposed
lazy from ledger.state.review_changes import list_review_changes
lazy from ledger.state.run_state import RunState, filter_entries

router = Router("runs")


def _get_run(page: PageContext) -> RunState:
    return page.view.state.get_run(page.path_params["run"])


def _describe_blocker(page: PageContext, require: Callable[[RunState], object]) -> ErrorText | None:
    """Return why the precondition `require` rejects the page's run, or None if it does not."""
    try:
        require(_get_run(page))
    except RuleError as error:
        return describe_error(page, error)
    return None


def _build_run_link(page: PageContext, label: str = "record", suffix: str = "") -> tuple[str, str]:
    path = f"/runs/{page.path_params['run']}{suffix}"
    return page.formatter.format_message(f"web.review.link.{label}"), page.build_url(path)


class ReviewAction(FormAction["ReviewOutcome"]):
    path = "/runs/{run:int}/review"
    fields = ("approve", "comment", "conditions", "due", "unchanged_since")
    optional_fields = ("conditions", "due")
    hidden_fields = ("unchanged_since",)

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        run, state = _get_run(page), page.view.state
        record = page.ledger.record(run.number)
        size, changes = str(record.integrity.checkpoint.size), []
        if form.error and form.error.code in ("stale_review", "concurrent_shift"):
            changes = list_review_changes(state, run, int(form.values["unchanged_since"]))
        elif form.error and form.error.parameter != "unchanged_since":
            size = form.values["unchanged_since"]  # Correcting a field must not accept changes that were never shown.
        return page.render(
            "review.html",
            form=form,
            record=record,
            size=size,
            changes=build_entry_list(changes, state.voids, page.lang).entries,
            blocker=_describe_blocker(page, require_model),
            reviewer=build_reviewer_status(state, run.number, page.served.session.author),
            approval=governance_sections.format_approval(record.approval, page.formatter, is_in_use=record.in_use),
            proposals=[
                (shift, list(shift_sections.render_impacts(shift, page.formatter))) for shift in record.proposed_shifts
            ],
            blocks=render_record_page(record, page.lang, "review").blocks,
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> ReviewOutcome:
        if (size := parse_optional_int(values["unchanged_since"], "unchanged_since")) is None:
            raise InputError(t"{Parameter('unchanged_since')} is required.", code="incomplete_form")
        if values["approve"] not in ("true", "false"):
            raise InputError(t"{Parameter('approve')} must be true or false.", code="not_a_choice")
        return page.ledger.review(
            page.path_params["run"],
            approve=values["approve"] == "true",
            comment=values["comment"],
            conditions=[line for line in values["conditions"].split("\n") if line.strip()],
            due=values["due"] or None,
            unchanged_since=size,
        )

    @override
    def build_receipt(self, page: PageContext, result: ReviewOutcome) -> Receipt:
        formatter = page.formatter
        blocks: list[Block] = [
            formatter.build_grid(
                "date reviewer decision >threshold comment", [governance_sections.build_review_row(result, formatter)]
            ),
            *(Paragraph(formatter.format_message("web.review.adopted", shift)) for shift in result.adopted_shifts),
            *(
                Paragraph(formatter.format_message("shift.pending", shift), "medium")
                for shift in result.proposed_shifts
            ),
        ]
        if result.approved and not result.in_use:
            blocks.append(Paragraph(formatter.format_message("web.review.not_deployed"), "muted"))
        if result.flags:
            blocks += formatter.build_heading("open_flags"), *flag_sections.render_flag_table(result.flags, formatter)
        if result.findings:
            blocks += (
                formatter.build_heading("findings"),
                *governance_sections.render_findings(result.findings, formatter),
            )
        title = formatter.format_message("web.review.receipt", result)
        return Receipt(title, result.entry, blocks, [_build_run_link(page)])


class ProposalAction(FormAction["Shift"]):
    path = "/runs/{run:int}/shift"
    fields = ("threshold", "reason", "effective")
    optional_fields = ("effective",)
    query_fields = ("threshold",)

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        run, view = _get_run(page), page.view
        return page.render(
            "shift_proposal.html",
            form=form,
            run=run,
            threshold=run.get_effective_threshold(view.today),
            proposals=[build_shift(view.state, entry, view.today) for entry in run.list_pending_proposals()],
            blocker=_describe_blocker(page, lambda run: require_threshold(run, view.today)),
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> Shift:
        # In English a comma may group thousands, so the API rejects it.
        threshold = values["threshold"].replace(",", ".") if page.lang == "tr" else values["threshold"]
        return page.ledger.shift(
            page.path_params["run"],
            threshold=threshold,
            reason=values["reason"],
            effective=values["effective"] or None,
            propose=True,
        )

    @override
    def build_receipt(self, page: PageContext, result: Shift) -> Receipt:
        title = page.formatter.format_message("web.review.shift.receipt")
        blocks = list(shift_sections.render_shift(result, page.formatter))
        return Receipt(title, result.entry, blocks, [_build_run_link(page)])


class ProposalRejectionAction(FormAction["Void"]):
    """A rejected proposal is a voided one, which leaves the run's approval as it is."""

    path = "/runs/{run:int}/proposals/{entry:int}/reject"
    fields = ("reason",)

    def _get_proposal(self, page: PageContext) -> Entry[ShiftProposed]:
        for entry in filter_entries(_get_run(page).entries, ShiftProposed):
            if entry.number == page.path_params["entry"]:
                return entry
        raise HTTPException(404)

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        run, entry = _get_run(page), self._get_proposal(page)
        proposal, is_pending = (
            build_shift(page.view.state, entry, page.view.today),
            entry in run.list_pending_proposals(),
        )
        return page.render(
            "proposal_rejection.html",
            form=form,
            run=run,
            proposal=proposal,
            impacts=list(shift_sections.render_impacts(proposal, page.formatter)),
            blocker=None
            if is_pending
            else ErrorText(page.formatter.format_message("web.review.reject.closed"), page.lang),
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> Void:
        return page.ledger.void(self._get_proposal(page).number, reason=values["reason"])

    @override
    def build_receipt(self, page: PageContext, result: Void) -> Receipt:
        format_message = page.formatter.format_message
        return Receipt(
            format_message("web.review.reject.receipt"),
            result.entry,
            [Paragraph(format_message("web.review.reject.result", result))],
            [_build_run_link(page), _build_run_link(page, "review", "/review")],
        )


class ReplayAction(FormAction[int | None]):
    """The result is the verdict's entry number, or None if the ledger became read-only."""

    path = "/runs/{run:int}/replay"
    progress_key = "web.review.replay.progress"

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        run = _get_run(page)
        record = page.ledger.record(run.number)
        blocker = integrity_sections.describe_replay_blocker(record, page.formatter)
        return page.render(
            "replay.html",
            form=form,
            run=run,
            replays=list(integrity_sections.render_replays(record, page.formatter)),
            blocker=ErrorText(blocker, page.lang) if blocker else None,
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> int | None:
        last_epoch = require_model(_get_run(page)).result.epoch
        replay = page.ledger.reproduce(
            page.path_params["run"], on_epoch=lambda epoch: on_progress("epochs", epoch, last_epoch)
        )
        return replay.entry

    @override
    def build_receipt(self, page: PageContext, result: int | None) -> Receipt:
        formatter = page.formatter
        if result is None:
            return Receipt(
                formatter.format_message("web.review.replay.not_recorded"), None, [], [_build_run_link(page)]
            )
        entry = next(entry for entry in _get_run(page).list_entries(RunReplayed) if entry.number == result)
        replay = build_recorded_replay(entry)
        grid = formatter.build_grid("date by verdict detail", [integrity_sections.build_replay_row(replay, formatter)])
        title = formatter.format_message("web.review.replay.receipt", replay)
        return Receipt(title, result, [grid], [_build_run_link(page)])


for action in (ReviewAction(), ProposalAction(), ProposalRejectionAction(), ReplayAction()):
    action.register(router)
