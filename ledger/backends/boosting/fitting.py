"""The part of a booster's fit that a replay repeats. It needs no store, only the libraries."""

import copy
import hashlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ledger.backends.array_codec import Array
from ledger.backends.boosting.library import BoosterLibrary, FitCall, Observation, TrainedBooster
from ledger.backends.boosting.predictor import BoosterPredictor, ScoringSettings
from ledger.backends.boosting.rounds import BoosterStart, RoundCallback, RoundLog
from ledger.backends.sklearn.determinism import normalize_memory_layout, use_single_thread
from ledger.backends.sklearn.fingerprint import (
    MIN_CACHED_ROWS,
    compute_fingerprint,
    list_sampled_rows,
    matches_sampled_outputs,
)
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.fitting import Task, infer_task
from ledger.backends.sklearn.initial_state import FitInputs
from ledger.backends.sklearn.introspection import count_rows, get_final_step, list_steps
from ledger.backends.sklearn.predictor import Predictor, encode_class_indices, is_positive_first, take_rows
from ledger.errors import InputError
from ledger.schema.training_metadata import ScoreScale, TrainingResult

VALIDATION_FRACTION = "validation_fraction"  # The fit parameter by which `train` asks for a validation set.
MAX_CURVE_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class BoosterFit:
    """A fit that is ready to run. `call` is what `estimator`, a booster or a Pipeline that ends with one, receives."""

    library: BoosterLibrary
    estimator: Any
    X: Any
    y: Any
    call: FitCall
    task: Task
    classes: tuple[str, ...]
    positive_index: int | None
    is_reversed: bool
    scale: ScoreScale | None
    threshold: Decimal | None
    start: BoosterStart | None


class FitOutcome(NamedTuple):
    """`model` is the native serialization. `outputs` are the library's own, and `reference` what a replay compares."""

    result: TrainingResult
    log: RoundLog
    predictor: BoosterPredictor
    model: bytes
    outputs: Array
    reference: dict[str, Array]


def prepare_fit(
    library: BoosterLibrary, estimator: Any, X: Any, y: Any, fit_params: Mapping[str, Any], positive_index: int | None
) -> BoosterFit:
    """Return the fit of the seeded `estimator`, with the start that its labels and weights determine."""
    booster, (task, classes) = get_final_step(estimator), infer_task(estimator, y, positive_index)
    call = FitCall(X, y, fit_params)
    if VALIDATION_FRACTION in fit_params:
        call = _split_validation_rows(library, call, booster.random_state, is_stratified=bool(classes))
    is_reversed = task == "binary" and is_positive_first(np.sort(pd.unique(np.ravel(y))), positive_index)
    scale, threshold = library.get_score_scale(booster) if task == "binary" else (None, None)
    if is_reversed and threshold is not None:
        threshold = 1 - threshold  # The score is 1 minus the library's output.
    start = None
    with suppress(Exception), ignore_warnings():  # The fit will raise the same error, and be recorded as failed.
        step_params = FitInputs(estimator, X, y, call.params, 0).get_step_params(list_steps(estimator)[-1][0])
        start = library.probe_start(booster, copy.replace(call, params=step_params))
    return BoosterFit(
        library=library,
        estimator=estimator,
        X=X,
        y=y,
        call=call,
        task=task,
        classes=classes,
        positive_index=positive_index,
        is_reversed=is_reversed,
        scale=scale,
        threshold=threshold,
        start=start,
    )


def execute_fit(fit: BoosterFit, on_round: RoundCallback | None, *, is_quiet: bool) -> FitOutcome:
    """Fit `fit.estimator` in place, and compute its fingerprint. An exception from the library propagates."""
    library, booster = fit.library, get_final_step(fit.estimator)
    trained = _fit_in_place(fit, on_round, is_quiet)
    if validation_count := count_rows(fit.X) - count_rows(fit.call.X):
        trained.log.notes.append(f"{validation_count} of the training rows were used only for validation")
    steps = [(prefix.removesuffix("__").replace("__", "."), step) for prefix, step in list_steps(fit.estimator)[:-1]]
    missing = getattr(booster, "missing", None)
    predictor = BoosterPredictor(
        library,
        trained.booster,
        ScoringSettings(fit.is_reversed, "nan" if missing is None else repr(float(missing))),
        Predictor(Pipeline(steps)) if steps else None,
    )
    outputs = trained.cached_outputs
    if outputs is None or not matches_sampled_outputs(outputs, fit.X, predictor.compute_outputs):
        outputs = predictor.compute_outputs(fit.X)
    reference = predictor.build_reference(outputs, fit.task, float(fit.threshold or 0))
    model = library.dump_booster(trained.booster)
    state = [[step for _, step in steps], hashlib.sha256(library.strip_settings(model)).hexdigest()]
    result = copy.replace(trained.log.build_result(), fingerprint=compute_fingerprint(state, reference))
    if "decisions" in reference:
        y_true = encode_class_indices(fit.y, booster.classes_, fit.positive_index)
        result = copy.replace(result, errors=int(np.count_nonzero(reference["decisions"] != y_true)))
    return FitOutcome(result, trained.log, predictor, model, outputs, reference)


def _fit_in_place(fit: BoosterFit, on_round: RoundCallback | None, is_quiet: bool) -> TrainedBooster:
    """Run `fit`: the earlier steps of a Pipeline on one thread, and the booster on all of its own.

    The Pipeline routes the fit parameters as usual. An instance attribute intercepts its call of the booster's `fit`.
    """
    estimator, call, booster = fit.estimator, fit.call, get_final_step(fit.estimator)
    results: list[TrainedBooster] = []
    with ExitStack() as thread_limit:

        def fit_booster(X: Any, y: Any, **params: Any) -> Any:
            thread_limit.close()
            row_count = count_rows(X)
            has_validation = any(params.get(name) is not None for name in ("eval_set", "eval_X"))
            indices = list_sampled_rows(row_count, MAX_CURVE_ROWS)
            sample = "training" if len(indices) == row_count else "training_sample", indices
            # Offsets are not part of the model, and a step's `fit_transform` may differ from its `transform`.
            has_reusable_outputs = X is fit.X and params.get(fit.library.offset_param) is None
            observation = Observation(
                on_round=on_round,
                start=fit.start,
                sample=None if has_validation else sample,
                captures_outputs=has_reusable_outputs and row_count >= MIN_CACHED_ROWS,
                is_quiet=is_quiet,
            )
            results.append(fit.library.fit_estimator(booster, FitCall(X, y, params), observation))
            return booster

        if estimator is booster:
            fit_booster(call.X, call.y, **call.params)
            return results[0]
        thread_limit.enter_context(use_single_thread())
        booster.fit = fit_booster
        try:
            estimator.fit(normalize_memory_layout(call.X, estimator), call.y, **call.params)
        finally:
            del booster.fit
    return results[0]


def _split_validation_rows(library: BoosterLibrary, call: FitCall, seed: int, *, is_stratified: bool) -> FitCall:
    """Return `call` with a random share of its rows as the validation set. Every class keeps a training row."""
    params = dict(call.params)
    fraction, weights = params.pop(VALIDATION_FRACTION), params.pop("sample_weight", None)
    order = np.random.RandomState(seed).permutation(len(call.y))  # Unlike a Generator's, this stream never changes.
    validation_mask = np.zeros(len(order), np.bool_)
    for group in [order[call.y[order] == label] for label in np.unique(call.y)] if is_stratified else [order]:
        validation_mask[group[: min(round(fraction * len(group)), len(group) - 1)]] = True
    if not validation_mask.any():
        raise InputError(
            f"Early stopping needs validation rows, and {VALIDATION_FRACTION}={fraction} of {len(order):,} rows gives "
            "none. Raise it, or omit early stopping.",
            parameter="params",
        )
    training, validation = (
        (take_rows(call.X, indices), call.y[indices], None if weights is None else weights[indices])
        for indices in (np.flatnonzero(~validation_mask), np.flatnonzero(validation_mask))
    )
    return FitCall(
        *training[:2], params | {"sample_weight": training[2]} | library.build_validation_params(*validation)
    )
