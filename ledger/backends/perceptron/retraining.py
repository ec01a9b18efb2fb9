"""Retraining, to verify a recorded run, to list its steps row by row, or to recover the weights after any epoch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest
from operator import mul
from typing import NamedTuple

import numpy as np

from ledger.backends.perceptron.epoch_runner import EpochRunner
from ledger.backends.perceptron.history import TrainingHistory, decode_history
from ledger.backends.perceptron.problem import IntegerProblem, TrainingProblem
from ledger.backends.perceptron.python_loop import iter_labeled_rows
from ledger.backends.perceptron.trainer import Trainer
from ledger.core.decimals import format_decimal
from ledger.errors import EvidenceError, InputError, Parameter
from ledger.schema.metrics import LinearWeights
from ledger.schema.training_metadata import Comparison, Cycle, TrainingResult


class _Difference(NamedTuple):
    """A mismatch between a record and its replay. `epoch` is None unless it belongs to one epoch."""

    epoch: int | None
    message: str


@dataclass(frozen=True)
class WorksheetRow:
    """One training step. `row_index` indexes the features, and `linear_weights` are the weights after the step."""

    epoch: int
    row_index: int
    weighted_sum: Decimal
    prediction: int
    y_true: int
    error: int
    linear_weights: LinearWeights


def replay_perceptron(
    problem: TrainingProblem,
    recorded: TrainingResult,
    history_blob: bytes,
    on_progress: Callable[[int], None] | None = None,
) -> Comparison:
    """Retrain on `problem` and compare with a recorded run, up to the first difference.

    Args:
        problem: The inputs of the run.
        recorded: The result in the run's stop entry.
        history_blob: The run's stored history. A blob that cannot be decoded is a difference, not an exception.
        on_progress: Called with the number of epochs replayed so far.
    """
    try:
        history = decode_history(history_blob)
    except EvidenceError as error:
        return Comparison(verdict="differs", detail=str(error), epochs_compared=0)
    trainer, last_epoch = Trainer(problem), min(recorded.epoch or 0, history.epoch_count)
    difference = next(_compare_initial_state(trainer, history), None)
    while difference is None and trainer.epoch < last_epoch and not trainer.is_error_free:
        verified_count = trainer.epoch
        trainer.run_epochs(last_epoch)
        difference = next(_compare_epochs(trainer, history, verified_count), None)
        if on_progress:
            on_progress(trainer.epoch)
    difference = difference or next(_compare_final_state(trainer, recorded, history, history_blob), None)
    if difference is None:
        return Comparison(verdict="identical", epochs_compared=trainer.epoch)
    return Comparison(
        verdict="differs",
        detail=difference.message,
        epochs_compared=trainer.epoch if difference.epoch is None else min(difference.epoch, trainer.epoch),
        first_different_epoch=difference.epoch,
    )


def iter_worksheet_rows(problem: TrainingProblem, epochs: Sequence[int]) -> Iterator[WorksheetRow]:
    """Yield every training step of `epochs`, which are numbered from 1, in training order."""
    if min(epochs, default=1) < 1:
        raise InputError(t"{Parameter('epochs')} must be 1 or greater, got {min(epochs)}.")
    integer_problem = IntegerProblem(problem)
    header, row_indices = integer_problem.header, integer_problem.get_row_indices(0, integer_problem.row_count)
    for previous_epoch, totals in _iter_epoch_totals(integer_problem, (epoch - 1 for epoch in epochs)):
        linear_weights, weights = header.compute_linear_weights(totals), integer_problem.compute_weights(totals)
        for row_index, (inputs, label) in zip(row_indices, iter_labeled_rows(integer_problem), strict=True):
            weighted_sum = integer_problem.to_decimal_sum(sum(map(mul, weights, inputs, strict=True)))
            prediction = int(weighted_sum > 0)
            if error := label - prediction:
                totals = [total + error * value for total, value in zip(totals, inputs, strict=True)]
                linear_weights, weights = header.compute_linear_weights(totals), integer_problem.compute_weights(totals)
            yield WorksheetRow(
                previous_epoch + 1, int(row_index), weighted_sum, prediction, label, error, linear_weights
            )


def compute_weights_by_epoch(problem: TrainingProblem, epochs: Sequence[int]) -> dict[int, LinearWeights]:
    """Return the weights after each of `epochs`. Epoch 0 gives the initial weights."""
    if min(epochs, default=0) < 0:
        raise InputError(t"{Parameter('epochs')} must be 0 or greater, got {min(epochs)}.")
    integer_problem = IntegerProblem(problem)
    return {
        epoch: integer_problem.header.compute_linear_weights(totals)
        for epoch, totals in _iter_epoch_totals(integer_problem, epochs)
    }


def _iter_epoch_totals(problem: IntegerProblem, epochs: Iterable[int]) -> Iterator[tuple[int, Sequence[int]]]:
    """Yield (epoch, totals after it) for the distinct `epochs`, in ascending order."""
    runner, current_epoch = EpochRunner(problem), 0
    totals: Sequence[int] = [0] * problem.column_count
    for epoch in sorted(set(epochs)):
        totals, current_epoch = runner.compute_totals(totals, epoch - current_epoch), epoch
        yield epoch, totals


def _compare_initial_state(trainer: Trainer, history: TrainingHistory) -> Iterator[_Difference]:
    stored_rate, replayed_rate = history.header.learning_rate, trainer.header.learning_rate
    if stored_rate != replayed_rate:
        yield _Difference(None, _format_mismatch("The learning rate", stored_rate, replayed_rate, "history"))
    yield from _compare_weights("At the start", None, history.weights[0][1], trainer.linear_weights, "history")


def _compare_epochs(trainer: Trainer, history: TrainingHistory, verified_count: int) -> Iterator[_Difference]:
    """Compare the error counts and checksums of the epochs after the first `verified_count`."""
    recorder, new_epochs = trainer.recorder, slice(verified_count, trainer.epoch)
    is_different = np.not_equal(history.error_counts[new_epochs], recorder.error_counts[new_epochs])
    if history.header == trainer.header:
        is_different |= np.not_equal(history.checksums[new_epochs], recorder.checksums[verified_count + 1 :])
    if not is_different.any():
        return
    epoch = verified_count + int(is_different.argmax()) + 1
    yield from _compare_snapshots(trainer, history, epoch - 1)
    error_counts = history.error_counts[epoch - 1], recorder.error_counts[epoch - 1]
    if error_counts[0] != error_counts[1]:
        yield _Difference(epoch, _format_mismatch(f"The number of errors in epoch {epoch:,}", *error_counts))
    yield from _compare_snapshots(trainer, history, epoch)
    checksums = f"{history.checksums[epoch - 1]:08x}", f"{recorder.checksums[epoch]:08x}"
    yield _Difference(epoch, _format_mismatch(f"The checksum of the weights after epoch {epoch:,}", *checksums))


def _compare_snapshots(trainer: Trainer, history: TrainingHistory, last_epoch: int) -> Iterator[_Difference]:
    """Compare the weights that `history` stores for epochs 1 to `last_epoch`."""
    for index in range(1, len(history.weights)):
        epoch, stored_totals = history.weights.decode_totals(index)
        if epoch > last_epoch:
            return
        replayed_totals = trainer.compute_totals(epoch)
        if stored_totals != replayed_totals or history.header != trainer.header:
            stored = history.header.compute_linear_weights(stored_totals)
            replayed = trainer.header.compute_linear_weights(replayed_totals)
            yield from _compare_weights(f"After epoch {epoch:,}", epoch, stored, replayed, "history")


def _compare_final_state(
    trainer: Trainer, recorded: TrainingResult, history: TrainingHistory, history_blob: bytes
) -> Iterator[_Difference]:
    epoch, is_blob_identical = trainer.epoch, trainer.encode_history() == history_blob
    if not is_blob_identical:
        yield from _compare_snapshots(trainer, history, epoch)
    if history.epoch_count != recorded.epoch:
        recorded_epoch = _format_value(recorded.epoch)
        yield _Difference(
            None, f"The record ends at epoch {recorded_epoch}, but its history at epoch {history.epoch_count:,}."
        )
    if epoch < history.epoch_count:
        yield _Difference(
            epoch + 1, f"The replay ends at error-free epoch {epoch:,}, but the record at {history.epoch_count:,}."
        )
    valid_reasons = ("error_free_epoch",) if trainer.is_error_free else ("manual_stop", "epoch_limit")
    if recorded.reason not in (*valid_reasons, "failed", "abandoned"):
        observation = f"the number of errors in epoch {epoch:,} is {_format_value(trainer.error_count)}"
        yield _Difference(None, f"The recorded stop reason is {recorded.reason}, but {observation}.")
    if recorded.weights is None or recorded.bias is None:
        yield _Difference(None, "The record has no final weights, but the replay has.")
        return
    recorded_weights = LinearWeights(recorded.weights, recorded.bias)
    yield from _compare_weights("At the end", None, recorded_weights, trainer.linear_weights, "record")
    yield from _compare_results(recorded, trainer.build_result(recorded.reason))
    if not is_blob_identical:
        yield _Difference(None, "The history matches in every epoch, but its bytes differ from the replay's.")


def _compare_results(recorded: TrainingResult, replayed: TrainingResult) -> Iterator[_Difference]:
    """Compare every field other than the stop reason, the weights and the bias."""
    for subject, recorded_value, replayed_value in (
        ("The last epoch", recorded.epoch, replayed.epoch),
        ("The number of errors in the last epoch", recorded.errors, replayed.errors),
        ("The number of corrections", recorded.corrections, replayed.corrections),
        ("The cycle", recorded.cycle, replayed.cycle),
        ("The fingerprint", recorded.fingerprint, replayed.fingerprint),
        ("The basis of the stop", recorded.basis, replayed.basis),
        ("The evidence for the stop", recorded.evidence, replayed.evidence),
        ("The summary of weight arrays", recorded.arrays, replayed.arrays),
    ):
        if recorded_value != replayed_value:
            yield _Difference(None, _format_mismatch(subject, recorded_value, replayed_value))


def _compare_weights(
    prefix: str, epoch: int | None, stored: LinearWeights, replayed: LinearWeights, source: str
) -> Iterator[_Difference]:
    """Compare `stored`, read from `source`, with `replayed`. Each message starts with `prefix`."""
    for number, (stored_weight, replayed_weight) in enumerate(zip_longest(stored.weights, replayed.weights), 1):
        if stored_weight != replayed_weight:
            subject = f"{prefix}, weight {number}"
            yield _Difference(epoch, _format_mismatch(subject, stored_weight, replayed_weight, source))
    if stored.bias != replayed.bias:
        yield _Difference(epoch, _format_mismatch(f"{prefix}, the bias", stored.bias, replayed.bias, source))


def _format_mismatch(subject: str, stored: object, replayed: object, source: str = "record") -> str:
    return f"{subject} is {_format_value(stored)} in the {source}, but {_format_value(replayed)} in the replay."


def _format_value(value: object) -> str:
    match value:
        case None:
            return "absent"
        case Decimal():
            return format_decimal(value)
        case int():
            return f"{value:,}"
        case Cycle():
            return f"of period {value.period:,} from epoch {value.first_epoch:,}"
    return str(value)
