"""Today's flags, and the waiver of one."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, override

from starlette.responses import Response

from ledger.core.normalization import normalize_text
from ledger.options import StageCallback
from ledger.web.context import PageContext
from ledger.web.forms import ErrorText, Form, FormAction, Receipt, parse_optional_int
from ledger.web.pages.overview import get_overview
from ledger.web.routing import Router
from ledger.web.submissions import FormValues
lazy from ledger.documents.flag_summaries import FlagSummary, explain_flag
lazy from ledger.documents.governance_summaries import WaiverOutcome
lazy from ledger.render.blocks import Block, Cell, Paragraph
lazy from ledger.render.sections.flag_sections import format_flag_title, format_remedy, render_flag_table
lazy from ledger.schema.governance_entries import SEVERITIES

FLAGS_PER_PAGE = 50

router = Router("flags")


class FlagItem(NamedTuple):
    """`flag` with its texts in the page's language. `remedy` describes the waiver if there is one."""

    flag: FlagSummary
    title: str
    message: str
    remedy: Cell


def _build_items(page: PageContext, flags: Iterable[FlagSummary]) -> list[FlagItem]:
    items = []
    for flag in flags:
        message, remedy = explain_flag(page.formatter, flag.code, flag.run, flag.evidence)
        title = format_flag_title(flag, page.formatter, include_run=False)
        items.append(FlagItem(flag, title, message, format_remedy(flag, remedy, page.formatter)))
    return items


@router.get("/flags")
def show_flags(page: PageContext) -> Response:
    run_number, model = parse_optional_int(page.query.get("run", ""), "run"), page.query.get("model", "")
    flags = [
        flag
        for flag in get_overview(page).flags
        if run_number in (None, flag.run) and (not model or normalize_text(flag.model or "") == normalize_text(model))
    ]
    severity = page.query.get("severity", "")
    matches = [flag for flag in flags if severity in ("", flag.severity)]
    window = page.get_page_window(len(matches), FLAGS_PER_PAGE)
    return page.render(
        "flags.html",
        counts=Counter(flag.severity for flag in flags),
        severities=SEVERITIES[::-1],
        severity=severity,
        run_number=run_number,
        model=model,
        window=window,
        items=_build_items(page, matches[window.start : window.stop]),
    )


class WaiverAction(FormAction["WaiverOutcome"]):
    path = "/flags/waive"
    fields = ("code", "run", "reason", "expires")
    hidden_fields = query_fields = ("code", "run")

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        subject = form.values["code"], parse_optional_int(form.values["run"], "run")
        flags = [flag for flag in get_overview(page).flags if (flag.code, flag.run) == subject]
        not_raised = ErrorText(page.formatter.format_message("web.forms.error.flag_not_raised"), page.lang)
        return page.render(
            "waiver.html", form=form, items=_build_items(page, flags), blocker=None if flags else not_raised
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> WaiverOutcome:
        run_number = parse_optional_int(values["run"], "run")
        return page.ledger.waive(values["code"], reason=values["reason"], expires=values["expires"], run=run_number)

    @override
    def build_receipt(self, page: PageContext, result: WaiverOutcome) -> Receipt:
        format_message = page.formatter.format_message
        is_partial = any(flag.code == result.code for flag in result.flags)
        title = format_message(f"flag.{result.code}.title")
        blocks: list[Block] = [
            Paragraph(format_message("web.flags.waiver.result", result, title=title, is_partial=is_partial))
        ]
        if result.expires_on != result.requested_expires_on:
            blocks.append(Paragraph(format_message("web.flags.waiver.capped", result), "medium"))
        if result.flags:
            blocks += (
                Paragraph(format_message("web.flags.waiver.open_flags"), "high"),
                *render_flag_table(result.flags, page.formatter),
            )
        links = [(format_message("web.base.section.flags"), page.build_url("/flags"))]
        return Receipt(format_message("web.flags.waiver.receipt"), result.entry, blocks, links)


WaiverAction().register(router)
