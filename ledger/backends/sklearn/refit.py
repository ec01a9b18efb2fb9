"""Replays a run: fits its recipe again and compares the result with the record."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import joblib
import numpy as np
import sklearn

from ledger.backends.array_codec import Array, pack_weights, unpack_arrays
from ledger.backends.sklearn.callbacks import StopAtEpoch
from ledger.backends.sklearn.fingerprint import MAX_SAMPLED_ROWS
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.fitting import execute_fit, plan_fit
from ledger.backends.sklearn.glm import is_glm
from ledger.backends.sklearn.introspection import get_final_step, get_weight_arrays, iter_components
from ledger.backends.sklearn.predictor import summarize_error
from ledger.backends.sklearn.recipes import has_recorded_callbacks, load_recipe
from ledger.backends.sklearn.seeding import has_unseeded_encoder
from ledger.backends.sklearn.subject_data import mask_erased_outputs
from ledger.schema.training_metadata import Comparison, InitialState, TrainingResult
from ledger.version import FORMAT_VERSION

# The maximum difference, relative to the largest recorded magnitude in the same array.
RELATIVE_TOLERANCE = 1e-6


class FitState(NamedTuple):
    """One side of a comparison."""

    initial_state: InitialState
    result: TrainingResult
    outputs: dict[str, Array]


class Difference(NamedTuple):
    maximum: float
    is_within_tolerance: bool


def replay_estimator(
    recipe: bytes,
    X: Any,
    y: Any,
    recorded: TrainingResult,
    reference: bytes | None,
    start: InitialState,
    *,
    positive_index: int | None = None,
    version: int = FORMAT_VERSION,
    has_stored_model: bool = True,
    config: Mapping[str, object] = frozendict(),
    sample_weight: Array | None = None,
) -> Comparison:
    """Fit `recipe` to `X` and `y`, and compare the result with the record. A failure is the verdict "cannot_replay".

    Args:
        recipe: The run's recipe blob.
        X: The training rows.
        y: The training labels, or None.
        recorded: The run's recorded result.
        reference: The run's packed reference outputs, or None if they were erased.
        start: The run's recorded initial state.
        positive_index: As in `plan_fit`.
        sample_weight: As in `plan_fit`.
        version: The format version of the run, whose seeding and stop classification the replay repeats.
        has_stored_model: Whether the run has a model blob. Format 1 stored no estimator that had callbacks.
        config: The global scikit-learn settings to fit under.
    """
    if recorded.fingerprint is None:
        return Comparison(verdict="cannot_replay", detail=f"The run left no model to compare ({recorded.reason}).")
    try:
        estimator, fit_params, transform_output = load_recipe(recipe)
        recorded_outputs, erased_outputs = ({}, None) if reference is None else unpack_arrays(reference)
        with use_replay_context({**config, "transform_output": transform_output}):
            final_step = get_final_step(estimator)
            if recorded.reason == "manual_stop" and recorded.epoch and hasattr(final_step, "set_callbacks"):
                final_step.set_callbacks(StopAtEpoch(recorded.epoch))
            plan = plan_fit(
                estimator,
                X,
                y,
                fit_params,
                seed=0,
                positive_index=positive_index,
                version=version,
                sample_weight=sample_weight,
            )
            outcome = execute_fit(plan)
            outputs = mask_erased_outputs(outcome.outputs, erased_outputs)
            recorded_state = FitState(start, recorded, recorded_outputs)
            replayed_state = FitState(plan.start, outcome.result, outputs)
            if is_glm(fitted_step := outcome.predictor.final_step):
                replayed_state = _align_glm_state(fitted_step, recorded_state, replayed_state)
            comparison = compare_fits(recorded_state, replayed_state)
        had_callbacks = has_recorded_callbacks(recipe) if version > 1 else not has_stored_model
        if comparison.verdict == "differs" and (cause := _find_unrecorded_input(estimator, had_callbacks)):
            return Comparison(verdict="cannot_replay", detail=f"A new fit gives another result, and {cause}.")
    except Exception as error:  # An untrusted recipe can raise any exception.
        return build_failed_comparison(error)
    return comparison


@contextmanager
def use_replay_context(config: Mapping[str, object]) -> Iterator[None]:
    """Fit silently under the scikit-learn settings `config`. A recorded `n_jobs` starts no process."""
    with ignore_warnings(), joblib.parallel_config(backend="sequential"), sklearn.config_context(**config):
        yield


def build_failed_comparison(error: Exception) -> Comparison:
    """Return the verdict on a replay that raised `error`."""
    detail = f"The estimator cannot be fitted again: {summarize_error(error)}."
    return Comparison(verdict="cannot_replay", detail=detail)


def _align_glm_state(glm: Any, recorded: FitState, replayed: FitState) -> FitState:
    """Return `replayed` in the form of `recorded`, which may have an unknown start and a digest of its weights.

    The initial intercept is a logarithm, so another CPU may round it differently.
    """
    start, result, expected = replayed.initial_state, replayed.result, recorded.initial_state
    if expected.weights_basis == "unknown":
        start = copy.replace(start, weights_basis="unknown", weights=None, bias=None, arrays=None, origin=None)
    elif start.bias is not None and expected.bias is not None and abs(start.bias - expected.bias) <= RELATIVE_TOLERANCE:
        start = copy.replace(start, bias=expected.bias)
    if recorded.result.arrays and result.weights:
        result = copy.replace(result, weights=None, bias=None, arrays=pack_weights(get_weight_arrays(glm))[0])
    return FitState(start, result, replayed.outputs)


def _find_unrecorded_input(estimator: Any, had_callbacks: bool) -> str | None:
    """Describe what influenced the recorded fit of `estimator` but is not in its recipe, if anything did."""
    if has_unseeded_encoder(estimator):
        return "the recorded fit had a TargetEncoder whose folds were not seeded"
    if had_callbacks and any(hasattr(component, "set_callbacks") for component in iter_components(estimator)):
        return "the recorded fit had callbacks, which can stop a solver and are not stored"
    return None


def compare_fits(recorded: FitState, replayed: FitState) -> Comparison:
    """Return the verdict on `replayed`, with the first difference from `recorded`."""
    pairs = [(array, replayed.outputs.get(name)) for name, array in recorded.outputs.items() if name != "decisions"]
    if recorded.result.weights is not None or replayed.result.weights is not None:
        pairs.append((_to_weight_vector(recorded.result), _to_weight_vector(replayed.result)))
    differences = [measure_difference(expected, actual) for expected, actual in pairs]
    max_difference = max((difference.maximum for difference in differences), default=None)
    changed_count = _count_changed_decisions(recorded.outputs, replayed.outputs)

    is_same_model = recorded.result.fingerprint == replayed.result.fingerprint
    fields = ("reason", "epoch", "best_epoch", *(("errors", "weights", "bias", "arrays") if is_same_model else ()))
    detail = _describe_mismatch("start", recorded.initial_state, replayed.initial_state, InitialState.__struct_fields__)
    detail = detail or _describe_mismatch("stop", recorded.result, replayed.result, fields)
    if is_same_model and not detail and not changed_count and not max_difference:
        return Comparison(verdict="identical")
    are_changes_explained = not changed_count or _has_score_for_each_row(replayed.outputs)
    if not detail and not differences:
        detail = "The fitted model is not the recorded one, and no outputs are stored to measure the difference."
    if not detail and not (all(difference.is_within_tolerance for difference in differences) and are_changes_explained):
        detail = "The model's weights or outputs differ from the record by more than rounding can explain."
    if not detail and abs((recorded.result.errors or 0) - (replayed.result.errors or 0)) > (changed_count or 0):
        detail = _describe_mismatch("stop", recorded.result, replayed.result, ("errors",))
    return Comparison(
        verdict="differs" if detail else "within_tolerance",
        detail=detail,
        largest_difference=max_difference if max_difference is not None and np.isfinite(max_difference) else None,
        decisions_changed=changed_count,
    )


def _has_score_for_each_row(outputs: dict[str, Array]) -> bool:
    """Return whether "values" has the score behind each of "decisions", so that rounding can explain a changed one.

    Only decisions from a threshold are int8. A sample of 1,000 rows with 3 outputs has the size of 3,000 decisions.
    """
    decisions = outputs["decisions"]
    has_all_rows = decisions.dtype == np.int8 or len(decisions) <= MAX_SAMPLED_ROWS
    return has_all_rows and np.shape(outputs.get("values", ())) == decisions.shape


def _count_changed_decisions(recorded_outputs: dict[str, Array], replayed_outputs: dict[str, Array]) -> int | None:
    """Return the number of rows whose decision changed, or None if the decisions are missing or differ in shape."""
    expected = recorded_outputs.get("decisions")
    if expected is None or expected.shape != np.shape(replayed_outputs.get("decisions", ())):
        return None
    return int(np.count_nonzero(expected != replayed_outputs["decisions"]))


def _to_weight_vector(result: TrainingResult) -> Array:
    return np.array([*(result.weights or ()), result.bias or 0], dtype=np.float64)


def measure_difference(
    expected: Array, actual: Array | None, relative_tolerance: float = RELATIVE_TOLERANCE
) -> Difference:
    """Return the largest absolute difference, which is infinite if `actual` is missing or has another shape."""
    if actual is None or expected.shape != actual.shape:
        return Difference(np.inf, False)
    mismatch_mask = (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
    deviations = np.abs(expected[mismatch_mask] - actual[mismatch_mask])
    maximum = float(np.nan_to_num(deviations, nan=np.inf, posinf=np.inf).max(initial=0))
    tolerance = relative_tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return Difference(maximum, bool(maximum <= tolerance))


def _describe_mismatch(phase: str, recorded: object, replayed: object, fields: tuple[str, ...]) -> str | None:
    """Describe the first of `fields` on which `recorded` and `replayed` differ. `phase` is "start" or "stop"."""
    for field in fields:
        expected, actual = getattr(recorded, field), getattr(replayed, field)
        if expected != actual and field in ("weights", "arrays"):
            return f"The weights at the {phase} are not those recorded."
        if expected != actual:
            return f"The {phase}'s {field.replace('_', ' ')} is {expected} in the record and {actual} in the replay."
    return None
