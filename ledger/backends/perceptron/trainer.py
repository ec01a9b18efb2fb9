"""Incremental training, which the caller can stop at any epoch boundary."""

import time
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from ledger.backends.perceptron.epoch_runner import EpochRunner
from ledger.backends.perceptron.history_recorder import HistoryRecorder
from ledger.backends.perceptron.problem import IntegerProblem, TrainingProblem
from ledger.core.decimals import from_scaled_int
from ledger.core.rng import RandomStream, draw_uint64
from ledger.schema.metrics import LinearWeights
from ledger.schema.training_metadata import Cycle, StopReason, TrainingResult
lazy from ledger.backends.perceptron.jit.compiled_loop import CompiledLoop

_TIME_SLICE_SECONDS = 0.05


def draw_initial_weights(seed: int, feature_count: int) -> LinearWeights:
    """Return `feature_count` weights and then a bias, drawn from `seed` as multiples of 0.001 in [-0.5, 0.5]."""
    draws = draw_uint64(seed, RandomStream.START, feature_count + 1).tolist()
    *weights, bias = (from_scaled_int(draw % 1001 - 500, 3) for draw in draws)
    return LinearWeights(tuple(weights), bias)


def load_compiled_loop() -> None:
    """Load the kernel's machine code. Call this in a thread, to overlap the delay with reading a large file."""
    problem = TrainingProblem([], np.ones(1, np.int8), LinearWeights((), Decimal(0)), Decimal(1))
    CompiledLoop(IntegerProblem(problem)).run_batch([0], 1)


class Trainer:
    """Trains a perceptron on `problem`, records its history and detects a cycle in its weights."""

    def __init__(self, problem: TrainingProblem) -> None:
        integer_problem = IntegerProblem(problem)
        self.header = integer_problem.header
        self.recorder = HistoryRecorder(self.header)
        self.cycle: Cycle | None = None
        self._runner = EpochRunner(integer_problem)

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self.recorder.epoch

    @property
    def error_count(self) -> int | None:
        """The number of errors during the latest epoch, or None before the first."""
        return self.recorder.error_counts[-1] if self.epoch else None

    @property
    def is_error_free(self) -> bool:
        return self.error_count == 0

    @property
    def correction_count(self) -> int:
        return self.recorder.correction_count

    @property
    def linear_weights(self) -> LinearWeights:
        return self.header.compute_linear_weights(self.recorder.totals)

    def run_epochs(self, last_epoch: int) -> None:
        """Run complete epochs for about 50 ms, but none after `last_epoch` or after an error-free epoch."""
        if self.is_error_free:
            return
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        for batch in self._runner.iter_batches(self.recorder.totals, last_epoch - self.epoch):
            self.recorder.append_batch(batch)
            if time.monotonic() >= deadline:
                break
        if self.cycle is None and not self.is_error_free:
            self.cycle = self._find_cycle()

    def build_result(self, reason: StopReason) -> TrainingResult:
        """Return the result of stopping at the current epoch for `reason`."""
        linear_weights = self.linear_weights
        return TrainingResult(
            reason=reason,
            basis="observed",
            epoch=self.epoch,
            errors=self.error_count,
            corrections=self.correction_count,
            cycle=self.cycle,
            weights=linear_weights.weights,
            bias=linear_weights.bias,
            fingerprint=self.recorder.compute_fingerprint(),
        )

    def encode_history(self) -> bytes:
        return self.recorder.to_bytes()

    def compute_totals(self, epoch: int) -> Sequence[int]:
        """Return the totals after the completed `epoch`, recomputed from the nearest snapshot at or before it."""
        snapshot_index, remaining_epochs = divmod(epoch, self.recorder.stride)
        return self._runner.compute_totals(self.recorder.snapshots[snapshot_index].tolist(), remaining_epochs)

    def _find_cycle(self) -> Cycle | None:
        """Search the earlier epochs for the latest totals. Once any totals repeat, all later ones do too.

        Equal checksums select the candidates, and equal totals prove the cycle.
        """
        checksums = np.frombuffer(self.recorder.checksums, np.uint32)
        for candidate_epoch in np.flatnonzero(checksums[:-1] == checksums[-1])[::-1]:
            if self.compute_totals(int(candidate_epoch)) == self.recorder.totals:
                period = self.epoch - int(candidate_epoch)
                aperiodic_epochs = np.flatnonzero(checksums[:-period] != checksums[period:])
                entry_epoch = int(aperiodic_epochs[-1]) + 1 if len(aperiodic_epochs) else 0
                while self.compute_totals(entry_epoch) != self.compute_totals(entry_epoch + period):
                    entry_epoch += 1
                return Cycle(first_epoch=entry_epoch + 1, period=period)
        return None
