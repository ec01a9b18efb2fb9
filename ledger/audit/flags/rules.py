"""The flag rules. Each is a pure function from a `FlagContext` to its matches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import pairwise

from ledger.audit.flags import sample_size
from ledger.audit.flags.context import FlagContext
from ledger.audit.flags.loosening import get_review_months, iter_loosenings
from ledger.audit.flags.measurements import (
    Measurement,
    find_baseline_failure,
    find_drift,
    find_overlap,
    iter_disparities,
)
from ledger.audit.flags.shared_accounts import SharedAccount, iter_shared_accounts
from ledger.core.normalization import normalize_person_name
from ledger.schema.access_control import AccessControl
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import (
    FlagWaived,
    KeyPublished,
    LedgerRestored,
    ModelDeployed,
    Policy,
    PolicySet,
    Severity,
)
from ledger.schema.run_entries import DataErased, RunEvaluated, RunReplayed, RunReviewed, ThresholdShifted
from ledger.schema.subject_entries import SubjectErased
from ledger.state.findings import Finding
from ledger.state.fiscal_calendar import add_months
from ledger.state.role_history import iter_role_events
from ledger.state.run_state import RunState
lazy from ledger.audit.flags.monitoring_rules import iter_decision_drift
lazy from ledger.audit.replay_versions import list_material_changes
lazy from ledger.backends.base import Capability
lazy from ledger.backends.registry import find_blocker, get_backend

SHIFT_WINDOW = timedelta(days=90)
UNCONVERGED_STOP_REASONS = ("manual_stop", "epoch_limit", "not_converged")


@dataclass(frozen=True)
class FlagMatch:
    """`cause` is the number of the entry that raised the flag. `since` is the date it did so, if that was later.

    Attributes:
        severity: Overrides the severity of the rule.
        involved: The numbers of further entries whose actors may not waive the flag.
        is_cause_involved: False if `cause` only set a deadline or reported a problem, so that its actor may waive.
        finding: The number of the finding whose owners may not waive the flag.
    """

    run: int | None
    cause: int | None
    details: dict[str, object]
    since: date = date.min
    severity: Severity | None = None
    involved: tuple[int, ...] = ()
    is_cause_involved: bool = True
    finding: int | None = None


type FlagCheck = Callable[[FlagContext], Iterator[FlagMatch]]


@dataclass(frozen=True)
class FlagRule:
    severity: Severity
    check: FlagCheck
    reads_monitored_runs: bool = False


# By code, in order of registration.
FLAG_RULES: dict[str, FlagRule] = {}


def register_rule(
    code: str, severity: Severity, *, reads_monitored_runs: bool = False
) -> Callable[[FlagCheck], FlagCheck]:
    """Return a decorator that registers a rule. Waivers and issued reports store `code`, so it must never change.

    Only the rules with `reads_monitored_runs` are evaluated for the cautions of a record.
    """

    def register_check(check: FlagCheck) -> FlagCheck:
        FLAG_RULES[code] = FlagRule(severity, check, reads_monitored_runs)
        return check

    return register_check


def _match_event(context: FlagContext, entry: AnyEntry, **details: object) -> Iterator[FlagMatch]:
    """Yield a match for the one-time event `entry`, unless it is older than `EVENT_FLAG_LIFETIME`."""
    if context.is_recent(entry):
        yield FlagMatch(entry.run or None, entry.number, {"by": entry.actor, "on": context.get_date(entry), **details})


def _find_last_completed_replay(run: RunState) -> Entry[RunReplayed] | None:
    replays = reversed(run.list_entries(RunReplayed))
    return next((replay for replay in replays if replay.body.comparison.verdict != "cannot_replay"), None)


@register_rule("integrity_failed", "critical")
def check_integrity(context: FlagContext) -> Iterator[FlagMatch]:
    if context.verification and not context.verification.ok:
        yield FlagMatch(None, None, {"problems": len(context.verification.problems)})


@register_rule("replay_differs", "critical")
def check_replay_verdict(context: FlagContext) -> Iterator[FlagMatch]:
    """A replay under other versions clears the flag only if it is identical, so an upgrade cannot hide a difference."""
    for run in context.runs_with_activity:
        for replay in reversed(run.list_entries(RunReplayed)):
            verdict = replay.body.comparison.verdict
            if verdict == "identical":
                break
            if verdict != "cannot_replay" and not list_material_changes(run.started.body, replay.body.environment):
                if verdict == "differs":
                    yield FlagMatch(run.number, replay.number, {"on": context.get_date(replay)})
                break


@register_rule("replay_environment_changed", "high")
def check_replay_environment(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.runs_with_activity:
        replay = _find_last_completed_replay(run)
        if replay and replay.body.comparison.verdict == "differs":
            changes = replay.body.environment
            if names := list_material_changes(run.started.body, changes):
                versions = ", ".join("{} {} → {}".format(name, *changes[name]) for name in names)
                yield FlagMatch(run.number, replay.number, {"on": context.get_date(replay), "versions": versions})


@register_rule("shift_backdated", "high")
def check_backdated_shifts(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.runs_with_activity:
        for shift in run.list_entries(ThresholdShifted):
            if (days := context.state.count_backdated_days(shift)) > context.state.policy.backdating_days:
                yield from _match_event(context, shift, days=days, effective_on=shift.body.effective_on)


def match_shared_account(shared: SharedAccount) -> FlagMatch:
    entry = shared.entry
    details: dict[str, object] = {"reviewer": entry.actor, "author": shared.involved.actor, "action": entry.kind}
    details |= {"account": entry.account, "host": entry.host, "action_entry": entry.number}
    details["waived_code"] = entry.body.code if isinstance(entry.body, FlagWaived) else None
    return FlagMatch(shared.run, entry.number, details, involved=(shared.involved.number,))


@register_rule("approver_shares_account", "high", reads_monitored_runs=True)
def check_approver_account(context: FlagContext) -> Iterator[FlagMatch]:
    """`collect_flags` adds the matches of waivers, which depend on the other rules."""
    yield from map(match_shared_account, iter_shared_accounts(context))
    for run in context.monitored_runs:
        if (review := run.get_latest(RunReviewed)) and review.body.approved:
            for entry in run.list_author_entries():
                if entry.number < review.number and (entry.account, entry.host) == (review.account, review.host):
                    actors = {"reviewer": review.actor, "author": entry.actor}
                    yield FlagMatch(run.number, review.number, {**actors, "account": entry.account, "host": entry.host})
                    break


@register_rule("in_use_not_converged", "high")
def check_convergence(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.deployed_runs:
        if run.stopped and (result := run.stopped.body.result).reason in UNCONVERGED_STOP_REASONS:
            started = run.started.body
            if result.reason == "epoch_limit" and get_backend(started).has_fixed_round_count(started, result):
                continue
            yield FlagMatch(run.number, run.stopped.number, {"stop_reason": result.reason, "epoch": result.epoch})


@register_rule("no_test_data", "high", reads_monitored_runs=True)
def check_missing_evaluation(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        row_count = max((evaluation.body.rows for evaluation in run.list_entries(RunEvaluated)), default=0)
        if run.started.body.task in ("binary", "multiclass", "regression") and row_count < sample_size.MIN_ROW_COUNT:
            details: dict[str, object] = {"rows": row_count, "limit": sample_size.MIN_ROW_COUNT}
            yield FlagMatch(run.number, run.started.number, details if row_count else {})


@register_rule("test_overlap", "high", reads_monitored_runs=True)
def check_test_overlap(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        yield from _match_measurement(run, find_overlap(run, context.state.policy.overlap_share))


@register_rule("below_baseline", "high", reads_monitored_runs=True)
def check_baseline(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        yield from _match_measurement(run, find_baseline_failure(run, context.as_of))


def _match_measurement(run: RunState, measurement: Measurement | None) -> Iterator[FlagMatch]:
    if measurement:
        yield FlagMatch(run.number, measurement.cause, measurement.details, measurement.since)


@register_rule("review_overdue", "high")
def check_review_age(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.deployed_runs:
        if (review := run.get_latest(RunReviewed)) and review.body.approved:
            months = get_review_months(context.state, run, review)
            if (due_on := add_months(context.get_date(review), months)) < context.as_of:
                yield FlagMatch(
                    run.number, review.number, {"due_on": due_on, "months": months}, is_cause_involved=False
                )


@register_rule("finding_open_critical", "high")
def check_critical_findings(context: FlagContext) -> Iterator[FlagMatch]:
    for finding in context.state.findings.values():
        if not finding.closed and finding.severity == "critical":
            causes = (amendment for amendment in reversed(finding.amendments) if amendment.body.severity)
            yield _match_finding(finding, next(causes, finding.opened))


@register_rule("finding_overdue", "high")
def check_overdue_findings(context: FlagContext) -> Iterator[FlagMatch]:
    for finding in context.state.findings.values():
        if not finding.closed and finding.due_on < context.as_of:
            causes = (amendment for amendment in reversed(finding.amendments) if amendment.body.due_on)
            yield _match_finding(finding, next(causes, finding.opened), finding.due_on + timedelta(days=1))


def _match_finding(finding: Finding, cause: AnyEntry, since: date = date.min) -> FlagMatch:
    body = finding.opened.body
    details = {"finding": body.finding, "title": body.title, "owner": finding.owner, "due_on": finding.due_on}
    return FlagMatch(body.run, cause.number, details, since, is_cause_involved=False, finding=body.finding)


@register_rule("policy_loosened", "high")
def check_policy_changes(context: FlagContext) -> Iterator[FlagMatch]:
    """A raised limit, or a loosened model description, matches until a later change restores it."""
    previous_policy, changes = context.state.settings.policy, context.state.list_entries(PolicySet)
    for index, change in enumerate(changes):
        for limit in Policy.__struct_fields__:
            before, after = getattr(previous_policy, limit), getattr(change.body.policy, limit)
            if all(getattr(later.body.policy, limit) > before for later in changes[index:]):
                reason = change.body.reason
                yield from _match_event(context, change, limit=limit, before=before, after=after, reason=reason)
        previous_policy = change.body.policy
    for model in context.state.models.values():
        for entry, limit, before, after in iter_loosenings(context.state, model):
            deployed = {change.body.run for change in model.changes if isinstance(change.body, ModelDeployed)}
            starts = tuple(run.started.number for number in deployed if (run := context.state.runs.get(number)))
            for match in _match_event(context, entry, limit=limit, before=before, after=after, model=model.name):
                yield replace(match, involved=starts)


@register_rule("key_changed", "high")
def check_key_changes(context: FlagContext) -> Iterator[FlagMatch]:
    """Lookalike names count as one actor: each gets its own key, but a document displays them alike."""
    known_actors = set()
    for entry in context.state.list_entries(KeyPublished):
        if (actor := normalize_person_name(entry.actor)) in known_actors:
            yield from _match_event(
                context, entry, account=entry.account, host=entry.host, database_role=entry.database_role
            )
        known_actors.add(actor)


@register_rule("role_key_replaced", "high")
def check_role_key_replacements(context: FlagContext) -> Iterator[FlagMatch]:
    for entry, replaced_key in iter_role_events(context.state.ledger_entries):
        if replaced_key:
            yield from _match_event(context, entry, name=entry.body.name)


@register_rule("ledger_restored", "high")
def check_restores(context: FlagContext) -> Iterator[FlagMatch]:
    for entry in context.state.list_entries(LedgerRestored):
        yield from _match_event(context, entry, remembered_entries=entry.body.size, reason=entry.body.reason)


@register_rule("admin_not_independent", "medium")
def check_admin_independence(context: FlagContext) -> Iterator[FlagMatch]:
    """Anyone may appoint the first admin, so that grant counts against its actor too."""
    role_entries = [event.entry for event in iter_role_events(context.state.ledger_entries)]
    if not role_entries:
        return
    trainers = set(map(normalize_person_name, {run.started.actor for run in context.state.runs.values()}))
    for admin in AccessControl(role_entries).list_holders("admin"):
        grant = admin.grants["admin"]
        if normalize_person_name(admin.name) in trainers:
            yield FlagMatch(None, grant.number, {"name": admin.name, "appointed_by": None})
        elif grant is role_entries[0] and normalize_person_name(grant.actor) in trainers:
            yield FlagMatch(None, grant.number, {"name": admin.name, "appointed_by": grant.actor})


@register_rule("run_abandoned", "medium")
def check_abandoned_runs(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.state.runs.values():
        if (stop := run.stop) and stop.result.reason == "abandoned":
            yield from _match_event(context, run.started, epoch=stop.result.epoch)


@register_rule("repeated_shifts", "medium")
def check_shift_frequency(context: FlagContext) -> Iterator[FlagMatch]:
    limit = context.state.policy.shifts_per_90_days
    for run in context.runs_with_activity:
        shifts = run.list_entries(ThresholdShifted)
        windows = zip(shifts, shifts[limit:], strict=False)
        if excess_shifts := [last for first, last in windows if last.timestamp - first.timestamp <= SHIFT_WINDOW]:
            latest = excess_shifts[-1]
            shift_count = sum(timedelta(0) <= latest.timestamp - shift.timestamp <= SHIFT_WINDOW for shift in shifts)
            yield from _match_event(context, latest, shifts=shift_count, limit=limit)


@register_rule("best_of_many", "medium", reads_monitored_runs=True)
def check_test_set_reuse(context: FlagContext) -> Iterator[FlagMatch]:
    limit = context.state.policy.runs_per_test_set
    for run, evaluation in context.latest_evaluations:
        if (run_count := context.count_runs_on_test_set(evaluation.body)) > limit:
            yield FlagMatch(run.number, evaluation.number, {"runs": run_count, "limit": limit})


@register_rule("drift", "medium", reads_monitored_runs=True)
def check_drift(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        yield from _match_measurement(run, find_drift(run, context.state.policy.drift_psi))
    yield from iter_decision_drift(context)


@register_rule("group_disparity", "medium", reads_monitored_runs=True)
def check_group_disparity(context: FlagContext) -> Iterator[FlagMatch]:
    for run in context.monitored_runs:
        for measurement in iter_disparities(run, context.state.policy.disparity_ratio, context.as_of):
            yield from _match_measurement(run, measurement)


@register_rule("not_replayed", "medium", reads_monitored_runs=True)
def check_replay_age(context: FlagContext) -> Iterator[FlagMatch]:
    """A run whose rows were erased matches too, so that an erasure does not clear the flag."""
    for run in context.monitored_runs:
        if (blocker := find_blocker(run, Capability.REPLAY)) is None or blocker.code == "erased":
            replay = _find_last_completed_replay(run)
            last_on = context.get_date(replay) if replay else None
            if last_on is None or (context.as_of - last_on).days > context.state.policy.replay_days:
                details: dict[str, object] = {"last_on": last_on}
                if run.has_erased_training_rows():
                    details["has_erased_rows"] = True
                yield FlagMatch(run.number, (replay or run.started).number, details, is_cause_involved=False)


@register_rule("data_erased", "medium", reads_monitored_runs=True)
def check_erasures(context: FlagContext) -> Iterator[FlagMatch]:
    """One erasure may affect many other runs on the same rows. Of those, only the monitored runs match."""
    monitored_numbers = {run.number for run in context.monitored_runs}
    for run in context.runs_with_activity:
        for erasure in run.list_entries(DataErased):
            if not erasure.body.shared or run.number in monitored_numbers:
                yield from _match_event(context, erasure, reason=erasure.body.reason)
    for subject_erasure in context.state.list_entries(SubjectErased):
        body = subject_erasure.body
        for number in sorted({change.run for change in body.changes} & monitored_numbers):
            for match in _match_event(context, subject_erasure, reason=body.reason, is_subject=True):
                yield replace(match, run=number)
    for erasure in context.state.list_entries(DataErased):  # Of a model's attachment.
        yield from _match_event(context, erasure, reason=erasure.body.reason)


@register_rule("clock_stepped_back", "medium")
def check_timestamp_order(context: FlagContext) -> Iterator[FlagMatch]:
    for previous, entry in pairwise(context.state.entries):
        if entry.timestamp < previous.timestamp and entry.number == previous.number + 1 and context.is_recent(entry):
            seconds = (previous.timestamp - entry.timestamp).total_seconds()
            yield FlagMatch(None, entry.number, {"on": context.get_date(entry), "seconds": seconds})
