"""The decisions that have an outcome, and their errors."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, fields
from datetime import date
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ledger.actions.decisions.stored_decisions import DecisionSet
from ledger.actions.monitoring.drift_reference import MIN_RECORDED_ROWS
from ledger.actions.monitoring.outcome_index import NO_MATCH, OutcomeIndex
from ledger.backends.model import get_classes
from ledger.core.vectors import Floats, Mask
from ledger.metrics import decision_metrics
from ledger.metrics.performance import compute_confusion_matrix, compute_multiclass_metrics, compute_rate
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.monitoring_entries import PerformanceResult, PeriodResult
from ledger.schema.table_metadata import LabelSpec
from ledger.tables.parsing.labels import find_class_index, to_class_key
from ledger.tables.table import NumberColumn


@dataclass(frozen=True, eq=False)
class JoinedDecisions:
    """Decisions with their outcomes, as arrays of equal length.

    Attributes:
        rows: The index of each in its `DecisionSet`.
        cases: Its case in the `OutcomeIndex`, which the last four attributes come from.
        y_true: Its outcome: a number, or a class index.
        outputs: Its score or prediction, or the index of its predicted class.
        predictions: What was decided: 0 or 1 for a binary classifier, and otherwise `outputs`.
    """

    rows: NDArray[Any]
    cases: NDArray[Any]
    y_true: Floats
    outputs: Floats
    predictions: Floats
    entry_numbers: NDArray[Any]
    first_days: NDArray[Any]
    revised_mask: Mask
    weights: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self | None:
        """Return all of `parts` as one, or None if they have no decision."""
        if not any(len(part.rows) for part in parts):
            return None
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def measure_performance(self, started: RunStarted, volume: PeriodResult) -> PerformanceResult:
        """Return the errors of these decisions of the run `started`, which are among those that `volume` counts."""
        y_true, predictions = self.y_true, self.predictions
        result = PerformanceResult(
            outcome_count=len(y_true),
            latest_on=date.fromordinal(int(self.first_days.max())),
            revised_count=int(np.count_nonzero(self.revised_mask)),
        )
        if started.task == "binary":
            confusion = compute_confusion_matrix(y_true, predictions == 1)
            is_selective = decision_metrics.is_selective(
                confusion, volume.decision_count, volume.predicted_positives or 0
            )
            metrics = decision_metrics.compute_decision_rates(confusion, is_selective=is_selective)
            metrics |= decision_metrics.compute_ranking_metrics(y_true, self.outputs)
            return replace(result, metrics=metrics, confusion=confusion, is_selective=is_selective)
        if started.task == "multiclass":
            classes, correct_count = get_classes(started), int(np.count_nonzero(y_true == predictions))
            has_matrix = bool(classes) and predictions.min() >= 0
            return replace(
                result,
                metrics={"accuracy": compute_rate(correct_count, len(y_true), "no_rows")},
                matrix=compute_multiclass_metrics(y_true, predictions, classes).matrix if has_matrix else (),
            )
        if np.count_nonzero(self.weights) < MIN_RECORDED_ROWS:
            return result
        weights = None if (self.weights == 1).all() else self.weights
        return replace(
            result,
            metrics=decision_metrics.compute_prediction_errors(y_true, predictions, weights),
            actual=float((y_true * self.weights).sum()),
            expected=float((predictions * self.weights).sum()),
            total_weight=None if weights is None else float(weights.sum()),
        )


class OutcomeJoin:
    """Joins decisions of the run `started` to `outcomes`, in the terms of that run's label."""

    def __init__(self, started: RunStarted, outcomes: OutcomeIndex) -> None:
        self._started, self._outcomes = started, outcomes

    @cached_property
    def _label(self) -> LabelSpec | None:
        """A multi-class run that was trained elsewhere has the classes that its model's outcomes name."""
        classes = get_classes(self._started)
        if not classes and self._started.task == "multiclass":
            labels = filter(None, (entry.body.data.label for entry, _ in self._outcomes.tables))
            classes = tuple({to_class_key(name): name for label in labels for name in label.classes}.values())
        return LabelSpec(column="", classes=classes) if classes else None

    @cached_property
    def _labels(self) -> tuple[Floats, Mask]:
        return self._outcomes.get_labels(self._label, is_regression=self._started.task == "regression")

    def join_set(self, decision_set: DecisionSet, cases: NDArray[Any]) -> JoinedDecisions:
        """Return those decisions of `decision_set` whose entry in `cases` has an outcome that suits the run."""
        labels, revised_mask = self._labels
        rows = np.flatnonzero(cases != NO_MATCH)
        rows = rows[~np.isnan(labels[cases[rows]])]
        cases, column = cases[rows], decision_set.outputs
        if isinstance(column, NumberColumn):
            outputs = column.values.take(rows).to_floats()
        else:
            indices = [self._label and find_class_index(name, self._label) for name in column.texts.to_pylist()]
            outputs = np.array([NO_MATCH if index is None else index for index in indices], np.float64)[
                column.codes[rows]
            ]
        return JoinedDecisions(
            rows,
            cases,
            labels[cases],
            outputs,
            outputs if decision_set.decisions is None else decision_set.decisions[rows].astype(np.float64),
            self._outcomes.entry_numbers[cases],
            self._outcomes.first_days[cases],
            revised_mask[cases],
            self._outcomes.weights[cases],
        )
