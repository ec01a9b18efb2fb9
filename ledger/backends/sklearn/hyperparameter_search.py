"""Reads the best candidate and the scores of a fitted hyperparameter search."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone

from ledger.backends.sklearn.initial_state import get_learning_rate
from ledger.backends.sklearn.introspection import get_class_name, get_estimator_type, get_final_step
from ledger.backends.typed_json import encode_typed_fields
from ledger.schema.lifecycle_entries import SearchCandidate, SearchResult
from ledger.schema.training_metadata import TypedValue

_DEFAULT_SCORING = frozendict({"classifier": "accuracy", "regressor": "r2"})


def summarize_search(estimator: Any) -> tuple[SearchResult, list[SearchCandidate]] | None:
    """Return the best candidate and all candidates if the final step of `estimator` is a search that chose one."""
    search = get_final_step(estimator)
    if not (get_class_name(search).startswith("sklearn.") and hasattr(search, "best_params_")):
        return None
    results = search.cv_results_
    metric_names = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = search.refit if search.refit in metric_names else metric_names[0]
    columns = [results[key] for key in ("params", f"mean_test_{metric}", f"std_test_{metric}", f"rank_test_{metric}")]
    candidates = [
        SearchCandidate(
            params=_encode_params(params), mean_score=_to_finite(mean), std_score=_to_finite(std), rank=int(rank)
        )
        for params, mean, std, rank in zip(*columns, strict=True)
    ]
    best_estimator = getattr(search, "best_estimator_", None)
    if best_estimator is None:  # refit=False.
        best_estimator = clone(search.estimator).set_params(**clone(search.best_params_, safe=False))
    best_step = get_final_step(best_estimator)
    while hasattr(best_step, "best_estimator_"):
        best_step = get_final_step(best_step.best_estimator_)
    learning_rate_basis, learning_rate, schedule = get_learning_rate(best_step)
    best_candidate = candidates[search.best_index_]
    result = SearchResult(
        best_params=best_candidate.params,
        best_score=best_candidate.mean_score,
        estimator=get_class_name(best_step),
        scoring=metric if search.multimetric_ else _get_scoring_name(search.scoring, best_step),
        candidate_count=len(candidates),
        split_count=int(search.n_splits_),
        learning_rate_basis=learning_rate_basis,
        learning_rate=learning_rate,
        schedule=schedule,
    )
    return result, candidates


def _encode_params(params: dict[str, Any]) -> dict[str, TypedValue]:
    """An array may hold data rows, as initial centroids do, so only its shape is recorded."""
    return encode_typed_fields(params, encode_array=lambda array: {"type": "array", "shape": list(np.shape(array))})


def _get_scoring_name(scoring: Any, step: Any) -> str:
    if scoring is None:
        is_sklearn = type(step).score.__module__ == "sklearn.base"
        return _DEFAULT_SCORING.get(get_estimator_type(step) or "", "score") if is_sklearn else "score"
    if isinstance(scoring, str):
        return scoring
    function = getattr(scoring, "_score_func", scoring)
    name = str(getattr(function, "__name__", type(function).__name__))
    return f"neg_{name}" if getattr(scoring, "_sign", 1) < 0 else name


def _to_finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None
