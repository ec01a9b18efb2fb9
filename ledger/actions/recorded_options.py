"""Reads the options of `train` back from a recorded run, so that `retrain` can repeat them."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import asdict

from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import DataMetadata
lazy from ledger.backends.perceptron.trainer import draw_initial_weights

type OptionReader = Callable[[RunStarted, DataMetadata], object]


def _get_initial_weights(started: RunStarted, data: DataMetadata) -> object:
    """The recorded origin is "given" whenever the bias was, so the weights themselves show where they came from."""
    weights = started.start.weights or ()
    if not any(weights):
        return "zeros"
    return "random" if weights == draw_initial_weights(started.seed or 0, len(weights)).weights else list(weights)


def _get_initial_bias(started: RunStarted, data: DataMetadata) -> object:
    return started.start.bias if started.start.origin == "given" else None


def _get_standardize(started: RunStarted, data: DataMetadata) -> bool | None:
    has_numbers = any(column.kind == "number" for column in data.columns)
    return any(step.kind == "standardize" for step in data.steps) if has_numbers else None


def _get_positive(started: RunStarted, data: DataMetadata) -> str | None:
    return data.label.classes[1] if data.label and len(data.label.classes) == 2 else None


COMMON_READERS: Mapping[str, OptionReader] = frozendict(
    model=lambda started, data: started.model,
    algorithm=lambda started, data: started.algorithm,
    label=lambda started, data: data.label and data.label.column,
    positive=_get_positive,
    id=lambda started, data: data.id_column,
    weight=lambda started, data: data.weight_column,
    exposure=lambda started, data: data.exposure_column,
    holdout=lambda started, data: data.holdout,
    split_by=lambda started, data: data.split and data.split.column,
    cutoff=lambda started, data: data.split and data.split.cutoff,
    standardize=_get_standardize,
    seed=lambda started, data: started.seed,
    tags=lambda started, data: started.tags or None,
)
PERCEPTRON_READERS: Mapping[str, OptionReader] = frozendict(
    learning_rate=lambda started, data: started.start.learning_rate,
    initial_weights=_get_initial_weights,
    initial_bias=_get_initial_bias,
    shuffle=lambda started, data: started.row_order == "shuffled",
    stop_at_epoch=lambda started, data: started.planned_stop,
    reason=lambda started, data: started.planned_reason,
    max_epochs=lambda started, data: started.epoch_limit,
)


def read_recorded_options(started: RunStarted) -> dict[str, Any]:
    """Return the options that are set in the run `started`, except its features, its parameters and its note."""
    if (data := started.data) is None:
        return {}
    readers = {**COMMON_READERS, **(PERCEPTRON_READERS if started.estimator is None else {})}
    options = {name: read_option(started, data) for name, read_option in readers.items()}
    options |= {name: value for name, value in asdict(data.reading.options).items() if value}
    return {name: value for name, value in options.items() if value is not None}
