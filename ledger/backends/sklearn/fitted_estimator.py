"""Fits an estimator for a new run, and serializes the results for storage. A replay does not import this."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ledger.backends.array_codec import Array, pack_arrays
from ledger.backends.sklearn.callbacks import detach_callbacks
from ledger.backends.sklearn.fitting import FitPlan, execute_fit
from ledger.backends.sklearn.introspection import (
    DEFAULT_THRESHOLDS,
    count_rows,
    get_final_step,
    get_traits,
)
from ledger.backends.sklearn.model_codec import contains_rows, dump_model
from ledger.backends.sklearn.predictor import Predictor
from ledger.backends.sklearn.stop_reasons import extract_curves
from ledger.errors import LedgerError, UnavailableError
from ledger.schema.training_metadata import TrainingCurve, TrainingResult


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedEstimator:
    """The results of a fit, serialized for storage.

    Attributes:
        serialization_error: Why `model` is None.
        weights: The packed arrays that `result.arrays` summarizes. They contain rows if the model does.
        reference: The packed outputs that a replay is compared with.
        predictions: The result of `predictor.predict` on the training rows, if `reference` has it.
        follows_default_threshold: False if `predict` disagrees with the plan's scale and threshold, as it may in a
            user-defined class.
    """

    result: TrainingResult
    model: bytes | None = field(repr=False)
    model_contains_rows: bool
    serialization_error: str | None
    weights: bytes | None = field(repr=False)
    curves: tuple[TrainingCurve, ...]
    reference: bytes = field(repr=False)
    predictions: Array | None = field(repr=False)
    predictor: Predictor
    follows_default_threshold: bool


def fit_estimator(plan: FitPlan) -> FittedEstimator:
    """Fit the estimator of `plan` in place and serialize the results. An exception from its `fit` propagates."""
    estimator = plan.inputs.estimator
    result, predictor, outputs, packed_weights = execute_fit(plan)
    with detach_callbacks(estimator):
        try:
            model, serialization_error = dump_model(estimator), None
        except UnavailableError as error:
            model, serialization_error = None, str(error)
        model_contains_rows = model is None or contains_rows(estimator, count_rows(plan.inputs.X))
    is_known = get_traits(get_final_step(estimator)) is not None
    return FittedEstimator(
        result=result,
        model=model,
        model_contains_rows=model_contains_rows,
        serialization_error=serialization_error,
        weights=packed_weights,
        curves=extract_curves(get_final_step(estimator), result.epoch),
        reference=pack_arrays(outputs),
        predictions=outputs.get("values" if plan.task == "regression" else "decisions") if is_known else None,
        predictor=predictor,
        follows_default_threshold=plan.scale is None or _matches_default_threshold(plan, predictor, outputs),
    )


def _matches_default_threshold(plan: FitPlan, predictor: Predictor, outputs: dict[str, Array]) -> bool:
    if predictor.scale != plan.scale or "decisions" not in outputs:
        return False
    if get_traits(get_final_step(predictor.estimator)) is not None:
        return True
    with suppress(LedgerError):
        X = plan.inputs.X
        threshold = DEFAULT_THRESHOLDS[plan.scale] if predictor.threshold is None else predictor.threshold
        return np.array_equal(predictor.predict(X), predictor.compute_scores(X).is_above(threshold))
    return False
