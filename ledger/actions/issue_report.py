"""`report`: signs and records a quarterly report, and finds one that was issued."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ledger.actions.scoped_reads import read_decision_view
from ledger.actions.session import Session
from ledger.audit.run_selection import RunSelection
from ledger.audit.verified_view import VerifiedView
from ledger.core.progress import begin_stage
from ledger.errors import EvidenceError, RuleError
from ledger.options import StageCallback
from ledger.schema.governance_entries import ReportIssued
from ledger.state.fiscal_calendar import Quarter
from ledger.store.blobs import Blob
lazy from ledger.actions.monitoring.recording import record_all_results

# Takes the view, the quarter and the signed checkpoint. Returns the report's JSON and the digests of its HTML pages.
type ReportRenderer = Callable[[VerifiedView, Quarter, str], tuple[str, tuple[str, ...]]]


def parse_quarter(view: VerifiedView, quarter: str) -> Quarter:
    """Return the quarter named `quarter` in the fiscal calendar of the ledger in `view`."""
    return Quarter.parse(quarter, view.state.settings.fiscal_year_start)


def issue_report(
    session: Session,
    quarter: str,
    render_report: ReportRenderer,
    tsa_roots: Sequence[bytes],
    on_progress: StageCallback | None = None,
) -> str:
    """Verify the ledger, then sign and record the report of `quarter` from `render_report`, and return its JSON.

    Raises:
        RuleError: The quarter has not begun.
        EvidenceError: The log fails verification.
    """
    view = session.read_view()
    period = parse_quarter(view, quarter)
    if view.today < period.starts_on:
        raise RuleError(
            f"{period} begins on {period.starts_on}, so there is nothing to issue yet. Check the year.",
            parameter="quarter",
            code="quarter_not_begun",
            details={"starts_on": period.starts_on.isoformat()},
        )
    signer = session.publish_key()
    begin_stage(on_progress, "monitoring")
    with suppress(EvidenceError):  # The verification below reports it.
        record_all_results(session, read_decision_view(session, None))
    view = session.read_audited_view(None, tsa_roots, on_progress, RunSelection(quarter))
    if view.verification is None or not view.verification.log_intact:
        raise EvidenceError(
            "The log does not verify, so no report is issued on it. Run `trainledger verify`.", code="log_not_intact"
        )
    begin_stage(on_progress, "report")
    report_json, page_digests = render_report(view, period, signer.sign_note(view.checkpoint.to_text()))
    body = ReportIssued(
        period=str(period),
        starts_on=period.starts_on,
        ends_on=period.ends_on,
        as_of=view.now,
        size=view.checkpoint.size,
        root=view.checkpoint.root.hex(),
        verified=view.verification.ok,
        pages=page_digests,
    )
    content = {"report": Blob.from_content(report_json.encode(), "figures")}
    with session.open_writer() as writer:
        writer.append(body, content=content)
    return report_json


def find_issued_report(session: Session, quarter: str, size: int) -> str | None:
    """Return the stored JSON of the report of `quarter` that was issued on the first `size` entries, if any."""
    view = session.read_view()
    period = str(parse_quarter(view, quarter))
    for entry in view.state.list_entries(ReportIssued):
        if (entry.body.period, entry.body.size) == (period, size):
            report_json = view.load_blob(entry.blobs["report"])
            return None if report_json is None else report_json.decode()
    return None
