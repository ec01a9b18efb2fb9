"""The methods of `Ledger` that manage findings, flags and the quarterly report."""

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import Day, FilePaths, Name, Number, RunNumber, StageCallback
lazy from ledger.actions.finding import amend_finding, close_finding, open_finding, read_finding_view
lazy from ledger.actions.policy import set_policy
lazy from ledger.actions.waive import waive_flag
lazy from ledger.api.conversion import parse_optional_date, parse_optional_run_number
lazy from ledger.api.reports import get_report
lazy from ledger.api.results.governance_results import (
    CheckResult,
    FindingAmendmentResult,
    FindingClosureResult,
    FindingListResult,
    FindingOpeningResult,
    PolicyResult,
    WaiverResult,
)
lazy from ledger.api.results.report_results import Report
lazy from ledger.audit.run_selection import RunSelection
lazy from ledger.core.arguments import validate_bool, validate_callback
lazy from ledger.documents.common import convert_entry
lazy from ledger.documents.flag_summaries import build_check, build_flag_summary
lazy from ledger.documents.governance_summaries import (
    build_amendment_outcome,
    build_finding_closure,
    build_policy_status,
    build_waiver_outcome,
)
lazy from ledger.documents.model_inventory import FindingOpening, build_finding_list
lazy from ledger.state.fiscal_calendar import parse_date


class OversightMethods(BaseMethods):
    def open_finding(
        self,
        title: str,
        *,
        severity: str,
        owner: Name,
        due: Day,
        run: RunNumber | None = None,
        model: Name | None = None,
    ) -> FindingOpeningResult:
        """Open a finding.

        Args:
            title: What was found.
            severity: low, medium, high or critical.
            owner: Who must resolve it.
            due: The date by which it must be resolved.
            run: The run that it is about.
            model: The model that it is about, in place of `run`.

        Returns:
            The finding, with its number.
        """
        run_number, due_on = parse_optional_run_number(run), parse_date(due, "due")
        entry = open_finding(self._session, title, severity, owner, due_on, run_number, model)
        return FindingOpeningResult.from_document(convert_entry(entry, FindingOpening))

    def amend_finding(
        self,
        finding: int,
        *,
        reason: str,
        owner: str | None = None,
        due: Day | None = None,
        severity: str | None = None,
    ) -> FindingAmendmentResult:
        """Correct an open finding.

        Args:
            finding: The number of the finding.
            reason: Why it is corrected.
            owner: Who must resolve it.
            due: The date by which it must be resolved.
            severity: low, medium, high or critical.

        Returns:
            The recorded amendment, with the finding's values after it.

        Raises:
            RuleError: No open finding has that number, or it is lowered, postponed or reassigned by an actor who may
                not close it.
        """
        outcome = amend_finding(self._session, finding, owner, parse_optional_date(due, "due"), severity, reason)
        return FindingAmendmentResult.from_document(build_amendment_outcome(*outcome))

    def close_finding(self, finding: int, *, reason: str) -> FindingClosureResult:
        """Close a finding.

        Args:
            finding: The number of the finding.
            reason: How it was resolved.

        Returns:
            The recorded closure.

        Raises:
            RuleError: No open finding has that number, or the actor did not open it and is not independent of its
                owner and its run.
        """
        return FindingClosureResult.from_document(build_finding_closure(*close_finding(self._session, finding, reason)))

    def list_findings(self) -> FindingListResult:
        """List the findings, open and closed.

        Returns:
            Each finding, with its status and age.
        """
        return FindingListResult.from_document(build_finding_list(read_finding_view(self._session)))

    def findings(self) -> pd.DataFrame:
        """Return the result of `list_findings` as a DataFrame."""
        return self.list_findings().to_frame()

    def waive(self, code: str, *, reason: str, expires: Day, run: RunNumber | None = None) -> WaiverResult:
        """Accept a flag until a date; it stays visible.

        Args:
            code: The code of a raised flag.
            reason: Why the flag is accepted.
            expires: The last date on which the waiver applies. The policy's max_waiver_days caps it.
            run: The run whose flag it is. Required if several runs have the flag.

        Returns:
            The recorded waiver.

        Raises:
            RuleError: The flag is not raised, is a failed verification, or involves the actor.
        """
        run_number, expires_on = parse_optional_run_number(run), parse_date(expires, "expires")
        entry, flags, state = waive_flag(self._session, code, run_number, reason, expires_on)
        summaries = [build_flag_summary(state, flag) for flag in flags]
        return WaiverResult.from_document(build_waiver_outcome(entry, expires_on, summaries))

    def policy(self, *, reason: str | None = None, **limits: Number) -> PolicyResult:
        """Show or change the limits that flag rules use.

        Args:
            reason: Why the policy changes. Required with `limits`.
            **limits: New values by name, such as drift_psi=0.1.

        Returns:
            The policy after any change.
        """
        change = set_policy(self._session, limits, reason) if limits else None
        return PolicyResult.from_document(build_policy_status(self._session.read_view().state, change))

    def check(self, *, on_progress: StageCallback | None = None) -> CheckResult:
        """Verify the ledger, and list today's flags.

        Args:
            on_progress: As in `verify`.

        Returns:
            The flags, most severe first. A failed verification is a flag, not an error.
        """
        view = self._session.read_audited_view(
            on_progress=validate_callback(on_progress, "on_progress"), selection=RunSelection(None)
        )
        return CheckResult.from_document(build_check(view))

    def report(
        self,
        quarter: str,
        *,
        lang: str = "en",
        at: int | None = None,
        issue: bool = False,
        tsa_root: FilePaths = (),
        on_progress: StageCallback | None = None,
    ) -> Report:
        """Write a quarter's audit report.

        Args:
            quarter: The fiscal quarter, such as 2027Q1.
            lang: The language: en (the default) or tr.
            at: Use the log as it was at this size. A report issued at that size is returned byte for byte.
            issue: Sign the report, and record it.
            tsa_root: A PEM file with the root certificate of a time-stamp authority. Without it no token is trusted.
            on_progress: As in `verify`, with the further stages "monitoring" and "report", whose total is None.

        Returns:
            The report. If the log fails verification, its contents are withheld.

        Raises:
            RuleError: `issue` is set and the quarter has not begun.
            EvidenceError: `issue` is set and the log fails verification.
        """
        issue, on_progress = validate_bool(issue, "issue"), validate_callback(on_progress, "on_progress")
        return get_report(self._session, quarter, lang, at, issue=issue, tsa_root=tsa_root, on_progress=on_progress)
