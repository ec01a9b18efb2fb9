"""Replays a booster: fits its recipe again and compares the result with the record."""

from collections.abc import Callable, Mapping
from typing import Any

from ledger.backends.array_codec import unpack_arrays
from ledger.backends.boosting.fitting import execute_fit, prepare_fit
from ledger.backends.boosting.library import get_library
from ledger.backends.boosting.recipes import load_recipe
from ledger.backends.sklearn.refit import FitState, build_failed_comparison, compare_fits, use_replay_context
from ledger.backends.sklearn.subject_data import mask_erased_outputs
from ledger.schema.training_metadata import Comparison, InitialState, TrainingResult


def replay_booster(
    recipe: bytes,
    X: Any,
    y: Any,
    recorded: TrainingResult,
    reference: bytes | None,
    start: InitialState,
    *,
    library_name: str,
    positive_index: int | None = None,
    learning_rates: list[float] | None = None,
    sample_weight: Any = None,
    config: Mapping[str, object] = frozendict(),
    on_epoch: Callable[[int], None] | None = None,
) -> Comparison:
    """Fit `recipe` to `X` and `y`, and compare the result with the record. A failure is the verdict "cannot_replay".

    Args:
        recipe: The run's recipe blob.
        X: The training rows.
        y: The training labels.
        recorded: The run's recorded result. After a manual stop, the replay ends at its last round.
        reference: The run's packed reference outputs, or None if they were erased.
        start: The run's recorded initial state.
        library_name: "xgboost" or "lightgbm".
        positive_index: The index of the positive class among the sorted labels, if the caller named it.
        learning_rates: The recorded rate of each round, if a callback changed it.
        sample_weight: The weights that `train` took from its table.
        config: The global scikit-learn settings to fit under.
        on_epoch: Receives each completed round.
    """

    def handle_round(round_number: int, limit: int) -> bool:
        if on_epoch:
            on_epoch(round_number)
        return recorded.reason == "manual_stop" and round_number == recorded.epoch

    try:
        library = get_library(library_name)
        recorded_outputs, erased_outputs = ({}, None) if reference is None else unpack_arrays(reference)
        with use_replay_context(config):
            estimator, fit_params, omitted_callbacks = load_recipe(library, recipe, X, y, learning_rates)
            fit_params |= {} if sample_weight is None else {"sample_weight": sample_weight}
            fit = prepare_fit(library, estimator, X, y, fit_params, positive_index)
            outcome = execute_fit(fit, handle_round, is_quiet=True)
        replayed_start = outcome.log.build_start()
        comparison = compare_fits(
            FitState(start, recorded, recorded_outputs),
            FitState(
                replayed_start.state if replayed_start else start,
                outcome.result,
                mask_erased_outputs(outcome.reference, erased_outputs),
            ),
        )
    except Exception as error:  # An untrusted recipe can raise any exception.
        return build_failed_comparison(error)
    if comparison.verdict == "differs" and omitted_callbacks:
        detail = "A new fit gives another result, and the recorded fit had callbacks that are not stored."
        return Comparison(verdict="cannot_replay", detail=detail)
    return comparison
