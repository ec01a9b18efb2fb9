"""Joins the actions on quarterly reports to their document and its rendering."""

import copy

from ledger.actions.issue_report import find_issued_report, issue_report, parse_quarter
from ledger.actions.session import Session
from ledger.api.results.report_results import Report, compute_page_digests, to_report_document
from ledger.api.results.result import format_json
from ledger.audit.run_selection import RunSelection
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_choice, validate_int
from ledger.core.progress import begin_stage
from ledger.documents.messages import LANGUAGES
from ledger.documents.report_builder import build_report, list_recorded_results
from ledger.documents.report_content import Issuance, decode_report
from ledger.errors import InputError, Parameter
from ledger.options import FilePaths, StageCallback
from ledger.state.fiscal_calendar import Quarter
from ledger.state.monitoring import RunResult
from ledger.state.use import list_model_uses
from ledger.tsp.roots import read_root_certificates
lazy from ledger.actions.monitoring.results import compute_model_results


def get_report(
    session: Session,
    quarter: str,
    lang: str,
    size: int | None,
    *,
    issue: bool,
    tsa_root: FilePaths,
    on_progress: StageCallback | None = None,
) -> Report:
    """Return the report of `quarter`: newly issued if `issue`, else as issued at the log size `size`, else unsigned."""
    # Arguments are checked before the ledger is verified, which takes seconds on a long log.
    lang = validate_choice(lang, LANGUAGES, "lang")
    Quarter.parse(quarter, 1)
    tsa_roots = read_root_certificates(tsa_root)
    if issue and size is not None:
        raise InputError(t"A report is issued on the entire log. Leave out {Parameter('at')} or {Parameter('issue')}.")

    def render_report(view: VerifiedView, period: Quarter, signed_note: str) -> tuple[str, tuple[str, ...]]:
        issuance = Issuance(by=session.author.actor, note=signed_note)
        report_json = format_json(copy.replace(build_report(view, period), issued=issuance))
        return report_json, compute_page_digests(report_json)

    issued_json = None
    if issue:
        issued_json = issue_report(session, quarter, render_report, tsa_roots, on_progress)
    elif size is not None:
        issued_json = find_issued_report(session, quarter, validate_int(size, "at"))
    if issued_json:
        return to_report_document(decode_report(issued_json), lang, session.path, issued_json)
    view = session.read_audited_view(size, tsa_roots, on_progress, RunSelection(quarter))
    begin_stage(on_progress, "report")
    report = build_report(
        view, parse_quarter(view, quarter), _list_current_results if size is None else list_recorded_results
    )
    return to_report_document(report, lang, session.path)


def _list_current_results(view: VerifiedView, model: str) -> list[RunResult]:
    """Return the monitoring results that `report --issue` would record, or the recorded ones if a blob is invalid."""
    if view.verification and view.verification.ok and list_model_uses(view.state, model):
        return compute_model_results(view, model)
    return list_recorded_results(view, model)
