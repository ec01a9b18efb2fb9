"""Builds the entries of external runs from what their callers declare."""

import copy
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

from ledger.backends.run_plan import Artifact, Artifacts
from ledger.backends.typed_json import encode_typed_fields
from ledger.core.arguments import validate_choice, validate_model_name, validate_optional_text
from ledger.core.decimals import parse_decimal
from ledger.errors import InputError, Parameter
from ledger.options import Number, Params
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.training_metadata import ArraySummary, InitialState, TrainingResult, TypedValue
lazy from ledger.backends.array_codec import pack_weights, to_decimal_vector

DECLARABLE_TASKS = ("binary", "multiclass", "regression")


def build_external_start(
    source: Literal["track", "declare"],
    model: str,
    algorithm: str,
    threshold: Number | None,
    note: str | None,
    task: str | None = None,
) -> RunStarted:
    """Return a start entry body whose initial state is unknown. With a `threshold`, the task is binary.

    Raises:
        InputError: `task` is unknown, or is binary without a `threshold`, or is another one with a `threshold`.
    """
    declared_task: Any = "other" if task is None else validate_choice(task, DECLARABLE_TASKS, "task")
    if task is not None and (declared_task == "binary") != (threshold is not None):
        problem = "needs a threshold. Pass" if threshold is None else "has no threshold. Omit"
        raise InputError(t"A model with {Parameter('task', task)} {problem} {Parameter('threshold')}.")
    started = RunStarted(
        model=validate_model_name(model),
        algorithm=algorithm,
        source=source,
        task=declared_task,
        start=InitialState(learning_rate_basis="unknown", weights_basis="unknown"),
        software={},
        note=validate_optional_text(note, "note"),
    )
    if threshold is None:
        return started
    threshold = parse_decimal(threshold, "threshold")
    return copy.replace(started, task="binary", tie_rule="strictly_above", scale="declared", threshold=threshold)


def build_unknown_stop(epoch: int | None = None) -> RunStopped:
    """Return the stop entry body of a run that left a model after `epoch` but declared no stop reason."""
    return RunStopped(result=TrainingResult(reason="unknown", basis="unknown", epoch=epoch), has_model=True)


def encode_weights(
    weights: object, parameter: str, role: str
) -> tuple[tuple[Decimal, ...] | None, ArraySummary | None, Artifacts]:
    """Encode `weights`, the argument named `parameter`.

    A short vector becomes Decimals for the entry. Anything else becomes a summary and a blob with `role`.
    """
    if weights is None:
        return None, None, {}
    if vector := to_decimal_vector(weights):
        return vector, None, {}
    summary, packed = pack_weights(weights, parameter)
    return None, summary, {role: Artifact(packed, "model")}


def encode_mapping(values: Params | None, parameter: str) -> dict[str, TypedValue] | None:
    """Return `values`, the argument named `parameter`, as typed JSON."""
    if values is None:
        return None
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise InputError(t"{Parameter(parameter)} must be a dict with strings as its keys.")
    return encode_typed_fields(values)
