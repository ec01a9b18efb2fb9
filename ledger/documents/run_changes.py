"""What changed from a run to its retraining."""

from collections.abc import Mapping
from datetime import date

from ledger.actions.recorded_options import read_recorded_options
from ledger.documents.json_struct import JsonStruct, JsonValue, to_json_value
from ledger.documents.record import Record
from ledger.documents.run_metrics import MetricSource, get_run_metrics
from ledger.documents.search_summary import decode_typed_values
from ledger.schema.lifecycle_entries import RunStarted
from ledger.state.run_state import RunState


class Change(JsonStruct, frozen=True, kw_only=True):
    """The value of `name` in the parent run and in the new one. None means that it is not set or not measured."""

    name: str
    before: JsonValue
    after: JsonValue


class RunChanges(JsonStruct, frozen=True, kw_only=True):
    """`settings`, `data` and `software` have only what differs. `metrics` has every metric of either run.

    Each run's metrics are on its own rows, which `metrics_sources` names, and at its own threshold in force.
    """

    settings: list[Change]
    data: list[Change]
    software: list[Change]
    metrics: list[Change]
    metrics_sources: tuple[MetricSource | None, MetricSource | None]


class RetrainingRecord(Record, frozen=True, kw_only=True):
    changes: RunChanges


def build_run_changes(parent: RunState, run: RunState, as_of: date) -> RunChanges:
    """Return the differences between `parent` and `run`, with the thresholds in force on `as_of`."""
    before, after = parent.started.body, run.started.body
    (source_before, metrics_before), (source_after, metrics_after) = (
        get_run_metrics(state, as_of) for state in (parent, run)
    )
    settings_before, settings_after = (_list_settings(state, as_of) for state in (parent, run))
    if before.algorithm != after.algorithm:  # The defaults of two algorithms have nothing to do with each other.
        settings_before, settings_after = (
            {name: value for name, value in settings.items() if not name.startswith("params.")}
            for settings in (settings_before, settings_after)
        )
    shared_software = {name: version for name, version in before.software.items() if name in after.software}
    return RunChanges(
        settings=_list_changes(settings_before, settings_after),
        data=_list_changes(_describe_data(before), _describe_data(after)),
        software=_list_changes(shared_software, {name: after.software[name] for name in shared_software}),
        metrics=[
            Change(name=name, before=metrics_before.get(name), after=metrics_after.get(name))
            for name in metrics_after | metrics_before
        ],
        metrics_sources=(source_before, source_after),
    )


def _list_settings(run: RunState, as_of: date) -> dict[str, object]:
    started = run.started.body
    settings = read_recorded_options(started)
    settings["threshold"] = run.get_effective_threshold(as_of)
    settings |= {f"tags.{key}": value for key, value in settings.pop("tags", {}).items()}
    params = decode_typed_values(started.params or {})
    return settings | {f"params.{name}": value for name, value in params.items() if not name.startswith("fit.")}


def _describe_data(started: RunStarted) -> dict[str, object]:
    if (data := started.data) is None:
        return {}
    return {
        "file_name": data.reading.file_name,
        "table_sha256": data.table_sha256,
        "rows": data.rows,
        "positives": data.positives,
        "holdout_rows": data.holdout_rows,
        "classes": list(data.label.classes) if data.label else None,
        **{f"columns.{excluded.column}": f"left out: {excluded.reason}" for excluded in data.left_out},
        **{f"columns.{column.name}": column.kind for column in data.columns},
        **{f"categories.{step.column}": step.count for step in data.steps if step.kind == "one_hot"},
    }


def _list_changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[Change]:
    return [
        Change(name=name, before=to_json_value(before.get(name)), after=to_json_value(after.get(name)))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
