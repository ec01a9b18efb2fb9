"""One line for each log entry, which states what its body says. The wording is the catalog's `entry.<kind>`."""

from collections.abc import Callable
from typing import Any

from ledger.documents.messages import MessageFormatter
from ledger.schema import governance_entries as governance
from ledger.schema import run_entries
from ledger.schema.body import Body
from ledger.schema.correction_entries import FileAttached
from ledger.schema.entry import AnyEntry
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.monitoring_entries import OutcomesRecorded, RunMonitored
from ledger.schema.subject_entries import SubjectErased
from ledger.schema.timestamp_entries import CheckpointTimestamped

type Values = dict[str, object]
type ValueBuilder[B] = Callable[[B, MessageFormatter], Values]

_MAX_LISTED_PERIODS = 6
# The attribute whose text is quoted at the end of the line. For any other body it is `reason`, if there is one.
_QUOTED_ATTRIBUTES: frozendict[type[Body], str] = frozendict(
    {
        run_entries.RunReviewed: "comment",
        FileAttached: "title",
        governance.ModelRegistered: "purpose",
        governance.FindingOpened: "title",
    }
)
_VALUE_BUILDERS: dict[type[Body], ValueBuilder[Any]] = {}


def describe_entry(entry: AnyEntry, formatter: MessageFormatter) -> str:
    """Return the line for `entry`. Every run of whitespace in it, including a line break, is one space."""
    body = entry.body
    build_values = _VALUE_BUILDERS.get(type(body))
    line = formatter.format_message(
        f"entry.{entry.kind}", body, **build_values(body, formatter) if build_values else {}
    )
    if text := getattr(body, _QUOTED_ATTRIBUTES.get(type(body), "reason"), None):
        line = f"{line}: {formatter.format_quote(text)}"
    return " ".join(line.split())


def _register_values[B: Body](body_type: type[B]) -> Callable[[ValueBuilder[B]], ValueBuilder[B]]:
    """Register the function that returns the placeholders which are not attributes of a `body_type`."""

    def register_function(build_values: ValueBuilder[B]) -> ValueBuilder[B]:
        _VALUE_BUILDERS[body_type] = build_values
        return build_values

    return register_function


@_register_values(RunStarted)
def _build_start_values(body: RunStarted, _: MessageFormatter) -> Values:
    return {
        "mlflow_run": body.imported.run_id if body.imported else None,
        "supplier": (body.supplier or "") if body.source == "declare" else None,
        "rows": body.data.rows if body.data else None,
    }


@_register_values(RunStopped)
def _build_stop_values(body: RunStopped, _: MessageFormatter) -> Values:
    return {"reason": body.result.reason, "epoch": body.result.epoch}


@_register_values(run_entries.RunReplayed)
def _build_replay_values(body: run_entries.RunReplayed, _: MessageFormatter) -> Values:
    return {"verdict": body.comparison.verdict}


@_register_values(run_entries.RunEvaluated)
def _build_evaluation_values(body: run_entries.RunEvaluated, _: MessageFormatter) -> Values:
    return {"file": body.data.reading.file_name or None, "group_column": body.group_column or None}


@_register_values(run_entries.RunDiagnosed)
def _build_diagnosis_values(body: run_entries.RunDiagnosed, _: MessageFormatter) -> Values:
    return {"is_separable": body.diagnosis.separable, "is_inseparable": body.diagnosis.separable is False}


@_register_values(run_entries.CasesDecided)
def _build_decision_values(body: run_entries.CasesDecided, formatter: MessageFormatter) -> Values:
    first_entry = body.authors[0] if body.authors and body.total_rows > body.rows else None
    return {
        "basis": formatter.format_message("entry.part.basis", body),
        "total": formatter.format_message("entry.part.segment_total", body, first_entry=first_entry),
    }


@_register_values(run_entries.BatchScored)
def _build_batch_values(body: run_entries.BatchScored, formatter: MessageFormatter) -> Values:
    periods = body.declared.periods if body.declared else ()
    return {
        "rows": body.data.rows,
        "basis": formatter.format_message("entry.part.basis", body),
        "first_day": periods[0].day if periods else None,
        "last_day": periods[-1].day if periods else None,
        "disagreements": None if body.threshold is None else sum(period.disagreement_count for period in periods),
    }


@_register_values(OutcomesRecorded)
def _build_outcome_values(body: OutcomesRecorded, formatter: MessageFormatter) -> Values:
    superseded = formatter.format_message("entry.part.superseded", body, count=body.superseded_count or None)
    return {"rows": body.data.rows, "superseded": superseded}


@_register_values(RunMonitored)
def _build_monitoring_values(body: RunMonitored, _: MessageFormatter) -> Values:
    periods = [result.period for result in body.results]
    return {"periods": periods if 0 < len(periods) <= _MAX_LISTED_PERIODS else None, "count": len(periods)}


@_register_values(run_entries.RunReviewed)
def _build_review_values(body: run_entries.RunReviewed, _: MessageFormatter) -> Values:
    return {"count": len(body.conditions) or None}


@_register_values(run_entries.DataErased)
def _build_erasure_values(body: run_entries.DataErased, _: MessageFormatter) -> Values:
    return {"count": len(body.digests)}


@_register_values(SubjectErased)
def _build_subject_erasure_values(body: SubjectErased, _: MessageFormatter) -> Values:
    return {"rows": sum(change.row_count for change in body.changes)}


@_register_values(governance.KeyPublished)
def _build_key_values(body: governance.KeyPublished, _: MessageFormatter) -> Values:
    return {"key": "+".join(body.key.split("+")[:2])}


@_register_values(governance.FindingOpened)
def _build_finding_values(body: governance.FindingOpened, formatter: MessageFormatter) -> Values:
    return {"terms": _format_finding_terms(body, formatter)}


@_register_values(governance.FindingAmended)
def _build_amendment_values(body: governance.FindingAmended, formatter: MessageFormatter) -> Values:
    return {"terms": _format_finding_terms(body, formatter)}


def _format_finding_terms(
    body: governance.FindingOpened | governance.FindingAmended, formatter: MessageFormatter
) -> str:
    terms = (formatter.format_message(f"entry.part.{name}", body) for name in ("severity", "owner", "due_on"))
    return ", ".join(filter(None, terms))


@_register_values(governance.PolicySet)
def _build_policy_values(body: governance.PolicySet, _: MessageFormatter) -> Values:
    defaults = governance.Policy()
    limits = [
        f"{name}={value}"
        for name in defaults.__struct_fields__
        if (value := getattr(body.policy, name)) != getattr(defaults, name)
    ]
    return {"limits": limits or None}


@_register_values(CheckpointTimestamped)
def _build_timestamp_values(body: CheckpointTimestamped, _: MessageFormatter) -> Values:
    return {"time": body.time.isoformat()}
