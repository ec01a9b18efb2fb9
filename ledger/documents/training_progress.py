"""How a run was trained: its features, its per-epoch history, and its decision boundary."""

import math
from decimal import Decimal
from typing import Literal

from ledger.audit.verified_view import VerifiedView
from ledger.backends.base import Capability
from ledger.backends.registry import has_capability
from ledger.documents.json_struct import (
    JsonStruct,
    normalize_decimal,
    to_json_value,
)
from ledger.schema.run_entries import RunDiagnosed
from ledger.schema.table_metadata import Encoding
from ledger.schema.training_metadata import TrainingCurve
from ledger.state.run_state import RunState
lazy from ledger.backends.feature_names import load_feature_names
lazy from ledger.backends.perceptron.history import decode_history
lazy from ledger.backends.stored_run import StoredRun

# Errors are listed for every epoch, and weights for a sample of epochs: `trace` gives the others.
MAX_SAMPLED_EPOCHS = 201
MAX_SAMPLED_WEIGHTS = 20_000

type SeparabilityProof = Literal["error_free_epoch", "cycle", "diagnosis"]


class EpochWeights(JsonStruct, frozen=True, kw_only=True):
    epoch: int
    weights: list[Decimal]
    bias: Decimal


class Curve(JsonStruct, frozen=True, kw_only=True):
    """One metric by epoch. A value is None if it was not finite."""

    name: str
    epochs: list[int]
    values: list[float | None]


class BoundaryLine(JsonStruct, frozen=True, kw_only=True):
    """The [x, y] points at which the boundary for `threshold` crosses the plotted square."""

    threshold: Decimal
    ends: list[list[float]]


class DecisionBoundary(JsonStruct, frozen=True, kw_only=True):
    """The square spans -`reach` to `reach` on both axes. `flagged_side` is the polygon that is predicted positive."""

    reach: float
    lines: list[BoundaryLine]
    flagged_side: list[list[float]]


def list_feature_names(view: VerifiedView, run: RunState) -> list[str] | None:
    """Return the feature names of `run`, or None if unknown: one-hot names are cell values, erased with the model."""
    if encoding := view.load_json_blob(run.get_blob_ref("encoding"), Encoding):
        return encoding.list_feature_names()
    data = run.started.body.data
    if data is None or any(column.kind == "category" for column in data.columns):
        return None
    return [column.name for column in data.columns] or None


def list_weight_names(view: VerifiedView, run: RunState) -> list[str] | None:
    """Return what each weight of `run` multiplies, or None if unknown. Unavailable categories are numbered."""
    body = run.started.body
    if not has_capability(body, Capability.PREPARED_TABLE):
        return load_feature_names(StoredRun(view, run.number)) if body.data else None
    if (names := list_feature_names(view, run)) or body.data is None:
        return names
    category_counts = {step.column: step.count for step in body.data.steps if step.kind == "one_hot"}
    names = []
    for column in body.data.columns:
        if column.name in category_counts:
            names += (f"{column.name} #{number}" for number in range(1, category_counts[column.name] + 1))
        else:
            names.append(column.name)
    return names


def build_curves(view: VerifiedView, run: RunState) -> list[Curve]:
    curves = view.load_json_blob(run.get_blob_ref("curves"), list[TrainingCurve]) or ()
    return [Curve(name=curve.name, epochs=list(curve.epochs), values=to_json_value(curve.values)) for curve in curves]


def build_epoch_history(view: VerifiedView, run: RunState) -> tuple[list[int], list[EpochWeights]] | tuple[None, None]:
    """Return the errors of every epoch and the weights of a sample of epochs, if `run` has a history blob."""
    blob_ref = run.get_blob_ref("history")
    if not (blob_ref and (content := view.load_blob(blob_ref))):
        return None, None
    history = decode_history(content)
    last_index = len(history.weights) - 1
    step_count = max(1, min(last_index, MAX_SAMPLED_EPOCHS - 1, MAX_SAMPLED_WEIGHTS // len(history.header.start)))
    indices = sorted({step * last_index // step_count for step in range(step_count + 1)})
    return list(history.error_counts), [
        EpochWeights(
            epoch=epoch, weights=list(map(normalize_decimal, linear.weights)), bias=normalize_decimal(linear.bias)
        )
        for epoch, linear in (history.weights[index] for index in indices)
    ]


def get_separability(run: RunState) -> tuple[bool, SeparabilityProof] | tuple[None, None]:
    """Return whether the training rows of `run` are linearly separable, and the proof, or Nones without one."""
    if has_capability(run.started.body, Capability.DIAGNOSE) and (stop := run.stop):
        if stop.result.reason == "error_free_epoch":
            return True, "error_free_epoch"
        if stop.result.cycle:
            return False, "cycle"
        for entry in run.list_entries(RunDiagnosed):
            if entry.body.diagnosis.separable is not None:
                return entry.body.diagnosis.separable, "diagnosis"
    return None, None


def build_decision_boundary(run: RunState, threshold: Decimal | None) -> DecisionBoundary | None:
    """Return the boundaries of a two-feature linear model at `threshold` and at its initial threshold.

    They are clipped to a square around the origin, so that no data row determines what is plotted.
    """
    body, stop = run.started.body, run.stop
    if stop is None or not has_capability(body, Capability.PREPARED_TABLE):
        return None
    if len(stop.result.weights or ()) != 2 or stop.result.bias is None:
        return None
    weight_x, weight_y = map(float, stop.result.weights or ())
    bias, norm = float(stop.result.bias), math.hypot(weight_x, weight_y)
    is_logistic = body.algorithm == "logistic-regression" and body.scale == "probability"
    levels = {}
    for candidate in (threshold, run.initial_threshold):
        if candidate is not None and body.scale in ("sum", "decision_value"):
            levels[candidate] = float(candidate) - bias
        elif candidate is not None and is_logistic and 0 < float(candidate) < 1:
            levels[candidate] = math.log(float(candidate) / (1 - float(candidate))) - bias
    if threshold not in levels or not 1e-100 < norm < 1e100:
        return None
    half_width = max(1.5, 2 * max(map(abs, levels.values())) / norm)
    if not half_width < 1e100:
        return None
    clipped = {candidate: _clip_square(weight_x, weight_y, level, half_width) for candidate, level in levels.items()}
    return DecisionBoundary(
        reach=half_width,
        lines=[BoundaryLine(threshold=candidate, ends=crossings) for candidate, (crossings, _) in clipped.items()],
        flagged_side=clipped[threshold][1],
    )


def _clip_square(
    weight_x: float, weight_y: float, level: float, half_width: float
) -> tuple[list[list[float]], list[list[float]]]:
    """Return where `weight_x * x + weight_y * y = level` crosses the square, and the polygon above that level."""
    corners = [
        (-half_width, -half_width),
        (half_width, -half_width),
        (half_width, half_width),
        (-half_width, half_width),
    ]
    crossings: list[list[float]] = []
    polygon: list[list[float]] = []
    for (x, y), (next_x, next_y) in zip(corners, corners[1:] + corners[:1], strict=True):
        excess, next_excess = weight_x * x + weight_y * y - level, weight_x * next_x + weight_y * next_y - level
        if excess > 0:
            polygon.append([x, y])
        if (excess > 0) != (next_excess > 0):
            fraction = excess / (excess - next_excess)
            crossings.append([x + fraction * (next_x - x), y + fraction * (next_y - y)])
            polygon.append(crossings[-1])
    return crossings, polygon
