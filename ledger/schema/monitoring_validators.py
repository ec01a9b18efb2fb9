"""The invariants of outcomes and monitoring results, in the form of `entry_validators`."""

from ledger.schema.entry import Entry
from ledger.schema.entry_validators import InvariantState, validate_has_model
from ledger.schema.monitoring_entries import OutcomesRecorded, RunMonitored


def validate_outcomes(entry: Entry[OutcomesRecorded], state: InvariantState) -> str | None:
    body = entry.body
    if "table" not in entry.blobs or body.data.rows != body.matched_count + body.unmatched_count + body.repeated_count:
        return "has no table, or counts that do not add up to its rows"
    return validate_has_model(entry, state)


def validate_monitoring(entry: Entry[RunMonitored], state: InvariantState) -> str | None:
    if not 1 <= entry.body.size < entry.number:
        return "has results that were not computed from the entries before it"
    for result in entry.body.results:
        if result.performance and not 0 < result.performance.outcome_count <= result.decision_count:
            return "has a result with more outcomes than decisions, or with metrics and no outcome"
    return validate_has_model(entry, state)
