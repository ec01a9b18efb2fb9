"""What is observed during the rounds of a booster, whichever library runs them."""

import copy
import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ledger.schema.training_metadata import InitialState, StopReason, TrainingCurve, TrainingResult

LEARNING_RATE_CURVE = "learning_rate"
NO_SPLIT_EVIDENCE = "rounds found no split and added no tree"
EARLY_STOPPING_EVIDENCE = "early stopping was enabled"

# Receives the number of completed rounds and their limit. It returns True to end training after that round.
type RoundCallback = Callable[[int, int], bool]


class BoosterStart(NamedTuple):
    """The learning rate of the first round, the initial prediction and the seed, as the library reports them."""

    state: InitialState
    seed: int | None


@dataclass
class RoundLog:
    """The rounds of one training call. A library's observer fills it in. Rounds are counted from 1.

    Attributes:
        limit: The maximum number of rounds.
        learning_rates: The rate of each completed round.
        metrics: The values by round, for each name in the form DATASET.METRIC.
        early_stopping_rounds: The setting of each active early-stopping rule.
        best_round: The round that early stopping selected.
        kept_round: The last round that the model predicts with, if it is not simply the last one run.
        is_stop_requested: Whether the `RoundCallback` ended training.
        notes: Further evidence for the stop.
    """

    limit: int = 0
    start: BoosterStart | None = None
    learning_rates: list[Decimal] = field(default_factory=list)
    metrics: dict[str, dict[int, float]] = field(default_factory=dict)
    early_stopping_rounds: Collection[int] = ()
    best_round: int | None = None
    kept_round: int | None = None
    is_stop_requested: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def round_count(self) -> int:
        return len(self.learning_rates)

    @property
    def has_schedule(self) -> bool:
        return len(set(self.learning_rates)) > 1

    def add_round(self, learning_rate: Decimal, metrics: Mapping[str, float], on_round: RoundCallback | None) -> bool:
        """Record one completed round, and return whether `on_round` ends training before the limit."""
        self.learning_rates.append(learning_rate)
        for name, value in metrics.items():
            self.metrics.setdefault(name, {})[self.round_count] = float(value)
        should_stop = bool(on_round and on_round(self.round_count, self.limit))
        self.is_stop_requested = should_stop and self.round_count < self.limit
        return self.is_stop_requested

    def build_start(self) -> BoosterStart | None:
        """Return `start`, with a schedule if the learning rate changed. None if no round was completed."""
        if self.start is None or not self.has_schedule:
            return self.start
        return self.start._replace(state=copy.replace(self.start.state, schedule="callback"))

    def build_curves(self) -> tuple[TrainingCurve, ...]:
        """Return a curve for each metric, and one for the learning rate if it changed."""
        series = dict(self.metrics)
        if self.has_schedule:
            series[LEARNING_RATE_CURVE] = dict(enumerate(map(float, self.learning_rates), 1))
        return tuple(
            TrainingCurve(name, tuple(values), tuple(item if math.isfinite(item) else None for item in values.values()))
            for name, values in series.items()
        )

    def build_result(self) -> TrainingResult:
        """Return the stop of a finished training call. A stop by a caller's own callback is a "manual_stop" too."""
        evidence = [f"rounds = {self.round_count}", f"limit = {self.limit}"]
        stale_count = None if self.best_round is None else self.round_count - self.best_round
        reason: StopReason
        if self.is_stop_requested:
            reason = "manual_stop"
        elif stale_count in self.early_stopping_rounds:
            reason = "early_stopping"
            evidence.append(f"no improvement in {stale_count} rounds after round {self.best_round}")
        elif self.round_count >= self.limit:
            reason = "epoch_limit"
        else:
            reason = "manual_stop"
            evidence.append("a callback requested the stop")
        return TrainingResult(
            reason=reason,
            basis="observed",
            epoch=self.round_count,
            best_epoch=self.kept_round,
            evidence=", ".join([*evidence, *self.notes]),
        )


def get_caller_variables(module_name: str, function_name: str) -> Mapping[str, Any]:
    """Return the local variables of the innermost running call of `function_name` in `module_name`.

    Neither library shows a callback the other callbacks, and XGBoost does not show it the limit or the data.

    Raises:
        RuntimeError: That function is not running, as when a callback is passed to `cv`.
    """
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == function_name and frame.f_globals.get("__name__") == module_name:
            return frame.f_locals  # type: ignore[no-any-return]
        frame = frame.f_back
    raise RuntimeError(f"This callback works only in {module_name.partition('.')[0]}.{function_name}.")
