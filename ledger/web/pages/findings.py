"""The findings, and the forms that open and close one."""

from collections import Counter
from typing import override

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.options import StageCallback
from ledger.web.context import PageContext
from ledger.web.forms import ErrorText, Form, FormAction, Receipt, parse_optional_int
from ledger.web.routing import Router
from ledger.web.submissions import FormValues
lazy from ledger.actions.finding import is_closable
lazy from ledger.documents.governance_summaries import FindingClosure
lazy from ledger.documents.log_entries import build_entry_list
lazy from ledger.documents.model_inventory import FindingOpening, build_finding_list, build_finding_summary
lazy from ledger.render.blocks import Paragraph
lazy from ledger.render.sections.governance_sections import describe_finding_status
lazy from ledger.schema.governance_entries import SEVERITIES
lazy from ledger.state.findings import Finding

FINDINGS_PER_PAGE = 50

router = Router("findings")


def _get_finding(page: PageContext) -> Finding:
    if (finding := page.condensed_view.state.findings.get(page.path_params["finding"])) is None:
        raise HTTPException(404)
    return finding


def _build_finding_links(page: PageContext, number: int) -> list[tuple[str, str]]:
    format_message = page.formatter.format_message
    return [
        (format_message("web.findings.named", finding=number), page.build_url(f"/findings/{number}")),
        (format_message("web.base.section.findings"), page.build_url("/findings")),
    ]


@router.get("/findings")
def show_findings(page: PageContext) -> Response:
    findings = page.get_cached("findings", lambda: build_finding_list(page.condensed_view)).findings
    status = "closed" if page.query.get("status") == "closed" else "open"
    matches = [finding for finding in findings if finding.status == status]
    if status == "open":
        matches.sort(key=lambda finding: (-SEVERITIES.index(finding.severity), finding.due_on))
    else:
        matches.reverse()
    window = page.get_page_window(len(matches), FINDINGS_PER_PAGE)
    return page.render(
        "findings.html",
        status=status,
        counts=Counter(finding.status for finding in findings),
        window=window,
        findings=matches[window.start : window.stop],
    )


@router.get("/findings/{finding:int}")
def show_finding(page: PageContext) -> Response:
    finding, state = _get_finding(page), page.condensed_view.state
    summary = build_finding_summary(state, finding, page.view.today)
    entries = [entry for entry in state.ledger_entries if getattr(entry.body, "finding", None) == summary.finding]
    return page.render(
        "finding.html",
        finding=summary,
        status_text=describe_finding_status(summary, page.formatter),
        is_closable=is_closable(state, finding),
        history=build_entry_list(entries, state.voids, page.lang).entries,
    )


class FindingOpeningAction(FormAction["FindingOpening"]):
    path = "/findings/new"
    fields = ("title", "severity", "due", "owner", "run", "model")
    optional_fields = query_fields = ("run", "model")

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        return page.render("finding_opening.html", form=form, severities=SEVERITIES, blocker=None)

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> FindingOpening:
        return page.ledger.open_finding(
            values["title"],
            severity=values["severity"],
            owner=values["owner"],
            due=values["due"],
            run=parse_optional_int(values["run"], "run"),
            model=values["model"].strip() or None,
        )

    @override
    def build_receipt(self, page: PageContext, result: FindingOpening) -> Receipt:
        formatter = page.formatter
        details = formatter.build_key_values(
            ("finding", formatter.format_message("finding.title", result)),
            ("severity", formatter.format_severity(result.severity)),
            ("owner", result.owner),
            ("due", formatter.format_date(result.due_on)),
        )
        title = formatter.format_message("web.findings.opened", result)
        return Receipt(title, result.entry, [details], _build_finding_links(page, result.finding))


class FindingClosureAction(FormAction["FindingClosure"]):
    path = "/findings/{finding:int}/close"
    fields = ("reason",)

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        finding, state = _get_finding(page), page.condensed_view.state
        not_open = ErrorText(page.formatter.format_message("web.forms.error.finding_not_open"), page.lang)
        return page.render(
            "finding_closure.html",
            form=form,
            finding=build_finding_summary(state, finding, page.view.today),
            blocker=None if is_closable(state, finding) else not_open,
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> FindingClosure:
        return page.ledger.close_finding(page.path_params["finding"], reason=values["reason"])

    @override
    def build_receipt(self, page: PageContext, result: FindingClosure) -> Receipt:
        format_message = page.formatter.format_message
        blocks = [Paragraph(format_message("quoted", text=result.reason))]
        if result.shares_account:
            blocks.append(Paragraph(format_message("web.findings.shares_account"), "high"))
        title = format_message("web.findings.closed", result)
        return Receipt(title, result.entry, blocks, _build_finding_links(page, result.finding))


FindingOpeningAction().register(router)
FindingClosureAction().register(router)
