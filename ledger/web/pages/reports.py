"""The quarterly reports: their list, a draft, an issued one, and the form that issues one."""

from typing import cast, override

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ledger.options import StageCallback
from ledger.web.context import PageContext
from ledger.web.forms import Form, FormAction, Receipt
from ledger.web.jobs import Job
from ledger.web.routing import Router
from ledger.web.submissions import FormValues
lazy from ledger.actions.issue_report import parse_quarter
lazy from ledger.api.results.report_results import Report, to_report_document
lazy from ledger.render.blocks import Paragraph
lazy from ledger.render.pages import render_report_page
lazy from ledger.schema.entry import Entry
lazy from ledger.schema.governance_entries import ReportIssued
lazy from ledger.state.fiscal_calendar import Quarter

DOWNLOAD_FORMATS = ("pdf", "html", "xlsx", "json")
# Short enough that a page still answers within 200 ms if it has to show the progress instead.
_REPORT_WAIT_SECONDS = 0.1

router = Router("reports")


def _get_quarter(page: PageContext) -> Quarter:
    return parse_quarter(page.view, page.path_params["quarter"])


def _list_issued(page: PageContext, quarter: Quarter) -> list[Entry[ReportIssued]]:
    """Return the entries that issued a report on `quarter`, the newest first."""
    return [
        entry for entry in reversed(page.view.state.list_entries(ReportIssued)) if entry.body.period == str(quarter)
    ]


def _get_issued(page: PageContext, size: int) -> Entry[ReportIssued]:
    for entry in _list_issued(page, _get_quarter(page)):
        if entry.body.size == size:
            return entry
    raise HTTPException(404)


@router.get("/reports")
def show_reports(page: PageContext) -> Response:
    view, state = page.view, page.view.state
    first_day = state.to_local_date(state.ledger_entries[0].timestamp)
    quarter = Quarter.from_date(view.today, state.settings.fiscal_year_start)
    quarters = {quarter, *(parse_quarter(view, entry.body.period) for entry in state.list_entries(ReportIssued))}
    while (quarter := quarter.get_previous()).ends_on >= first_day:
        quarters.add(quarter)
    rows = [(quarter, _list_issued(page, quarter)) for quarter in sorted(quarters, key=str, reverse=True)]
    return page.render("reports.html", rows=rows)


@router.get("/reports/{quarter}")
def show_draft(page: PageContext) -> Response:
    quarter = _get_quarter(page)
    job = cast("Job[Report] | None", page.jobs.find_by_key(("draft", quarter)))
    if job is None or "format" not in page.query:  # A download is of the draft that was shown, even if it is outdated.
        job = page.jobs.start_for_version(
            ("draft", quarter),
            (page.view.checkpoint.size, page.view.today),
            lambda on_progress: page.ledger.report(str(quarter), on_progress=on_progress),
        )
    return _render_report(page, job, None)


@router.get("/reports/{quarter}/issued/{size:int}")
def show_issued_report(page: PageContext) -> Response:
    entry = _get_issued(page, page.path_params["size"])
    job = page.jobs.start_for_version(
        ("issued", entry.number), None, lambda _: page.ledger.report(entry.body.period, at=entry.body.size)
    )
    return _render_report(page, job, entry)


def _render_report(page: PageContext, job: Job[Report], issuance: Entry[ReportIssued] | None) -> Response:
    """Return the progress of `job`, its report, or the download that the query's `format` selects."""
    quarter, format_message = _get_quarter(page), page.formatter.format_message
    if not job.wait(_REPORT_WAIT_SECONDS):
        title = format_message("web.reports.issued_title" if issuance else "web.reports.draft_title", period=quarter)
        return page.render_progress(job, title, format_message("web.reports.progress", is_issued=issuance is not None))
    report = job.get_result()
    if (file_format := page.query.get("format")) in DOWNLOAD_FORMATS:
        document = to_report_document(report, page.lang, None, report.to_json() if issuance else None)
        file_name = f"report-{quarter}-{'issued' if issuance else 'draft'}-{report.checkpoint.size}.{file_format}"
        return page.build_download(document.to_bytes(f".{file_format}"), file_name)
    return page.render(
        "report.html",
        quarter=quarter,
        report=report,
        issuance=issuance,
        issued=_list_issued(page, quarter),
        formats=DOWNLOAD_FORMATS,
        document=page.get_cached((job.id, page.lang), lambda: render_report_page(report, page.lang)),
    )


class ReportIssuanceAction(FormAction[int]):
    """The result is the log size at which the report was issued."""

    path = "/reports/{quarter}/issue"
    progress_key = "web.reports.issue.progress"

    @override
    def render_form(self, page: PageContext, form: Form) -> Response:
        quarter = _get_quarter(page)
        return page.render(
            "report_issuance.html", form=form, quarter=quarter, issued=_list_issued(page, quarter), blocker=None
        )

    @override
    def submit(self, page: PageContext, values: FormValues, on_progress: StageCallback) -> int:
        return page.ledger.report(page.path_params["quarter"], issue=True, on_progress=on_progress).checkpoint.size

    @override
    def build_receipt(self, page: PageContext, result: int) -> Receipt:
        entry, format_message = _get_issued(page, result), page.formatter.format_message
        return Receipt(
            format_message("web.reports.issue.receipt", entry.body),
            entry.number,
            [Paragraph(format_message("web.reports.issue.result", entry.body))],
            [
                (
                    format_message("web.reports.issue.link"),
                    page.build_url(f"/reports/{entry.body.period}/issued/{result}"),
                )
            ],
        )


ReportIssuanceAction().register(router)
