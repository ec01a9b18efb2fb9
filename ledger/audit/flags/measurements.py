"""The evaluations that still raise a flag: overlap, baseline, drift and group disparity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from operator import attrgetter

from ledger.audit.flags import sample_size
from ledger.audit.flags.baseline import CountMatrix, has_rare_class_signal
from ledger.audit.flags.sample_size import Evaluation
from ledger.core.normalization import normalize_text
from ledger.schema.metrics import BinaryMetrics, MulticlassMetrics, RegressionMetrics
from ledger.schema.run_entries import BatchScored, RunEvaluated
from ledger.state.run_state import RunState

type _Details = dict[str, object]


@dataclass(frozen=True)
class Measurement:
    """A flag's `cause`, `details` and `since`, as in `FlagMatch`."""

    cause: int
    details: _Details
    since: date = date.min


def _find_uncleared(
    evaluations: list[Evaluation],
    get_details: Callable[[Evaluation], _Details | None],
    has_power: Callable[[Evaluation, Evaluation], bool],
    is_comparable: Callable[[Evaluation, Evaluation], bool] = lambda _later, _earlier: True,
) -> Measurement | None:
    """Return the latest of `evaluations` that has details, which raise the flag, and that no later one cleared."""
    evaluation = sample_size.find_uncleared_evaluation(evaluations, get_details, has_power, is_comparable)
    if evaluation is None:
        return None
    later_rows = {} if evaluation is evaluations[-1] else {"later_rows": evaluations[-1].body.rows}
    return Measurement(evaluation.number, {**(get_details(evaluation) or {}), **later_rows})


def find_overlap(run: RunState, max_share: Decimal) -> Measurement | None:
    """An evaluation that could not measure overlap, as after an erasure, does not clear the flag."""

    def get_details(evaluation: Evaluation) -> _Details | None:
        overlap, row_count = evaluation.body.overlap, evaluation.body.rows
        is_exceeded = overlap and overlap.rows > max_share * row_count
        return {"overlap_rows": overlap.rows, "rows": row_count} if overlap and is_exceeded else None

    evaluations = [entry for entry in run.list_entries(RunEvaluated) if entry.body.overlap is not None]
    return _find_uncleared(evaluations, get_details, sample_size.can_rule_out_overlap)


def find_drift(run: RunState, limit: Decimal) -> Measurement | None:
    """An evaluation that could not measure drift, as after an erasure, does not clear the flag."""

    def get_details(evaluation: Evaluation) -> _Details | None:
        if not (drifted_columns := [drift for drift in evaluation.body.drift or () if drift.psi > float(limit)]):
            return None
        worst = max(drifted_columns, key=attrgetter("psi"))
        return {"column": worst.column, "psi": worst.psi, "columns": len(drifted_columns), "limit": limit}

    evaluations = [entry for entry in run.list_entries(RunEvaluated) if entry.body.drift is not None]
    return _find_uncleared(
        evaluations, get_details, lambda later, _: sample_size.can_rule_out_drift(later.body.rows, float(limit))
    )


def find_baseline_failure(run: RunState, as_of: date) -> Measurement | None:
    """A model that only equals the baseline fails too, unless it makes no error or detects a rare class."""
    evaluations, matrices = _select_matrices(run, run.get_effective_threshold(as_of))

    def get_rse(evaluation: Evaluation) -> float | None:
        metrics = evaluation.body.metrics
        return metrics.rse.value if isinstance(metrics, RegressionMetrics) else None

    def get_details(evaluation: Evaluation) -> _Details | None:
        if not (matrix := matrices.get(evaluation.number)):
            return {"rse": rse} if (rse := get_rse(evaluation)) is not None and rse >= 1 else None
        supports, correct_count = list(map(sum, matrix)), sum(row[index] for index, row in enumerate(matrix))
        row_count = sum(supports)
        if correct_count > max(supports) or correct_count == row_count or has_rare_class_signal(matrix):
            return None
        return {"accuracy": correct_count / row_count, "baseline": max(supports) / row_count}

    def is_above_baseline(evaluation: Evaluation, *, significantly: bool) -> bool:
        if matrix := matrices.get(evaluation.number):
            return sample_size.is_above_baseline(matrix, significantly=significantly)
        rse = get_rse(evaluation)
        return rse is not None and (not significantly or sample_size.is_rse_significant(rse, evaluation.body.rows))

    return _find_uncleared(
        evaluations,
        get_details,
        lambda later, _: is_above_baseline(later, significantly=True),
        lambda later, _: is_above_baseline(later, significantly=False),
    )


def _select_matrices(run: RunState, threshold: Decimal | None) -> tuple[list[Evaluation], dict[int, CountMatrix]]:
    """Return the evaluations that judge `run` at `threshold`, and a classifier's matrices by entry number.

    Another threshold is another classifier. An evaluation that was never counted at `threshold` is therefore left
    out, unless no large enough one was.
    """
    evaluations = run.list_entries(RunEvaluated)
    other_entries = [entry for entry in run.entries if not isinstance(entry.body, RunEvaluated | BatchScored)]
    matrices: dict[int, CountMatrix] = {}
    counted_evaluations = []
    for evaluation in evaluations:
        metrics = evaluation.body.metrics
        if isinstance(metrics, MulticlassMetrics):
            matrices[evaluation.number] = metrics.matrix
        elif isinstance(metrics, BinaryMetrics):
            if counts := RunState([*other_entries, evaluation], voids=run.voids).get_test_confusion(threshold):
                counted_evaluations.append(evaluation)
            counts = counts or metrics.confusion
            matrices[evaluation.number] = ((counts.tn, counts.fp), (counts.fn, counts.tp))
    is_counted = any(evaluation.body.rows >= sample_size.MIN_ROW_COUNT for evaluation in counted_evaluations)
    return counted_evaluations if is_counted else evaluations, matrices


def iter_disparities(run: RunState, limit: Decimal, as_of: date) -> Iterator[Measurement]:
    """Each group column is checked on its own evaluations, so an ungrouped evaluation does not clear the flag.

    Nor does a shift at whose threshold the groups were not measured.
    """
    by_column: dict[str, list[Evaluation]] = {}
    groups = {}
    for evaluation in run.list_entries(RunEvaluated):
        if column := evaluation.body.group_column:
            by_column.setdefault(normalize_text(column), []).append(evaluation)
            groups[evaluation.number] = run.get_group_measurement(evaluation, as_of)
    shift, threshold = run.get_effective_shift(as_of), run.get_effective_threshold(as_of)

    def get_details(evaluation: Evaluation) -> _Details | None:
        measurement = groups[evaluation.number]
        disparity = measurement.disparity
        if not disparity or Decimal(f"{disparity.highest / float(limit):.12g}") <= Decimal(f"{disparity.lowest:.12g}"):
            return None
        return {
            "column": evaluation.body.group_column,
            "rate": disparity.rate,
            "highest": disparity.highest,
            "lowest": disparity.lowest,
            "limit": limit,
            "threshold": measurement.threshold,
            "threshold_in_force": None if measurement.is_at_effective_threshold else threshold,
        }

    def has_power(later: Evaluation, earlier: Evaluation) -> bool:
        return sample_size.can_detect_disparity(later, groups[earlier.number].disparity)

    for evaluations in by_column.values():
        if uncleared := _find_uncleared(evaluations, get_details, has_power, sample_size.has_same_groups):
            measurement = groups[uncleared.cause]
            since = shift.body.effective_on if shift and measurement.recount_index is not None else date.min
            yield Measurement(measurement.entry.number, uncleared.details, since)
