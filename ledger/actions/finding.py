"""`finding open`, `finding amend` and `finding close`."""

from copy import replace
from datetime import date

from ledger.actions.session import Session, read_full_state, read_state
from ledger.audit.flags.shared_accounts import iter_unconfirmed_clearances
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_choice, validate_int, validate_name, validate_text
from ledger.core.normalization import normalize_text
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.entry import NO_RUN, AnyEntry, Entry
from ledger.schema.governance_entries import SEVERITIES, FindingAmended, FindingClosed, FindingOpened
from ledger.state.findings import Finding
from ledger.state.ledger_state import LedgerState


def open_finding(
    session: Session, title: str, severity: str, owner: str, due: date, run_number: int | None, model: str | None
) -> Entry[FindingOpened]:
    """Record a finding about `run_number`, about `model`, or about the ledger if both are None."""
    body = FindingOpened(
        finding=0,
        title=validate_text(title, "title"),
        severity=validate_choice(severity, SEVERITIES, "severity"),
        owner=validate_name(owner, "owner"),
        due_on=due,
        run=run_number,
    )
    model = None if model is None else validate_name(model, "model")
    with session.open_writer() as writer:
        state = read_state(writer.log, run_number or NO_RUN)
        if run_number is not None:
            run_model = state.get_run(run_number).started.body.model
            if model is not None and normalize_text(model) != normalize_text(run_model):
                raise InputError(
                    t'Run {run_number} is of the model "{run_model}", not "{model}". '
                    t"Pass only {Parameter('model')} or only {Parameter('run')}.",
                    code="run_of_other_model",
                    details={"run": run_number, "model": run_model},
                )
            model = run_model
        elif model is not None and state.get_model(model) not in state.models.values():
            raise InputError(
                f'There is no model "{model[:80]}". Register it, or name a run.',
                parameter="model",
                code="unknown_model",
            )
        return writer.append(replace(body, finding=len(state.findings) + 1, model=model))


def amend_finding(
    session: Session, finding_number: int, owner: str | None, due: date | None, severity: str | None, reason: str
) -> tuple[Entry[FindingAmended], Finding, bool]:
    """Correct the open finding `finding_number`. An argument that is None keeps its value.

    Returns:
        The amendment, the amended finding, and whether the amendment raises `approver_shares_account`.

    Raises:
        RuleError: The amendment relaxes the finding, and the actor may not close it.
    """
    body = FindingAmended(
        finding=validate_int(finding_number, "finding"),
        reason=validate_text(reason, "reason"),
        severity=None if severity is None else validate_choice(severity, SEVERITIES, "severity"),
        owner=None if owner is None else validate_name(owner, "owner"),
        due_on=due,
    )
    if not (body.owner or body.due_on or body.severity):
        raise InputError(t"Pass at least one of {Parameter('owner')}, {Parameter('due')} and {Parameter('severity')}.")
    with session.open_writer() as writer:
        state = read_full_state(writer.log)
        finding = state.findings.get(body.finding)
        if finding is None or finding.closed:
            raise _build_not_open_error(body.finding)
        if finding.is_relaxed_by(body):
            _require_independence(state, finding, session.author.actor, "lower, postpone or reassign")
        amendment = writer.append(body)
    return amendment, *_apply_entry(state, amendment, body.finding)


def close_finding(session: Session, finding_number: int, reason: str) -> tuple[Entry[FindingClosed], bool]:
    """Close the finding `finding_number`, which is open, or was cleared from an involved OS account.

    Returns:
        The closure, and whether it raises `approver_shares_account`.

    Raises:
        RuleError: The actor did not open the finding, and owns it or trained or shifted its run.
    """
    body = FindingClosed(finding=validate_int(finding_number, "finding"), reason=validate_text(reason, "reason"))
    with session.open_writer() as writer:
        state = read_full_state(writer.log)
        finding = state.findings.get(body.finding)
        if finding is None or not is_closable(state, finding):
            raise _build_not_open_error(body.finding)
        _require_independence(state, finding, session.author.actor, "close")
        closure = writer.append(body)
    return closure, _apply_entry(state, closure, body.finding)[1]


def is_closable(state: LedgerState, finding: Finding) -> bool:
    """Return whether `finding` is open, or was cleared from an involved OS account and awaits confirmation."""
    return not finding.closed or any(iter_unconfirmed_clearances(state, finding))


def read_finding_view(session: Session) -> VerifiedView:
    """Return a view of the runs whose trainers decide whether a closure is valid."""
    view = session.read_view()
    finding_runs = view.state.list_clearance_runs()
    return session.read_view(*finding_runs) if finding_runs else view


def _build_not_open_error(finding_number: int) -> RuleError:
    return RuleError(
        f"There is no open finding {finding_number}. `trainledger finding list` lists them.",
        parameter="finding",
        code="finding_not_open",
    )


def _require_independence(state: LedgerState, finding: Finding, actor: str, action: str) -> None:
    if not finding.can_be_cleared_by(actor, state.entries[-1].number + 1, state.list_finding_authors):
        raise RuleError(
            f'"{actor}" cannot {action} finding {finding.opened.body.finding}, as its present or former owner, or as '
            f'someone who trained or shifted its run. Ask "{finding.opened.actor}", who opened it, or an independent '
            "reviewer.",
            code="finding_not_independent",
            details={"by": finding.opened.actor},
        )


def _apply_entry(state: LedgerState, entry: AnyEntry, finding_number: int) -> tuple[Finding, bool]:
    """Return the finding after the new `entry`, and whether `entry` came from an involved OS account."""
    state = LedgerState([*state.entries, entry])
    finding = state.findings[finding_number]
    return finding, any(shared.entry is entry for shared in iter_unconfirmed_clearances(state, finding))
