"""The methods of `Ledger` that measure a run and shift its threshold."""

from typing import Unpack

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import Column, Day, LabelOptions, Number, RunNumber, TableSource, ThresholdOptions
lazy from ledger.actions.diagnose import diagnose_run
lazy from ledger.actions.evaluate import evaluate_run
lazy from ledger.actions.scoped_reads import read_scoped_view
lazy from ledger.actions.shift import shift_threshold
lazy from ledger.actions.thresholds import search_thresholds
lazy from ledger.api.conversion import build_data_request, parse_optional_date, parse_run_number
lazy from ledger.api.results.evaluation_results import EvaluationResult, to_evaluation_result
lazy from ledger.api.results.perceptron_results import DiagnosisResult
lazy from ledger.api.results.threshold_results import ShiftResult, ThresholdChoiceResult
lazy from ledger.core.arguments import validate_bool
lazy from ledger.documents.diagnosis_summary import build_diagnosis
lazy from ledger.documents.evaluation import build_evaluation
lazy from ledger.documents.threshold_choice import build_threshold_choice
lazy from ledger.documents.threshold_shifts import build_shift


class EvaluationMethods(BaseMethods):
    def evaluate(
        self,
        run: RunNumber,
        data: TableSource,
        *,
        group: Column | None = None,
        id: Column | None = None,
        as_of: Day | None = None,
        weight: Column | None = None,
        exposure: Column | None = None,
        variance_power: Number | None = None,
        **options: Unpack[LabelOptions],
    ) -> EvaluationResult:
        """Measure a run's errors on a labelled table, and record them.

        Args:
            run: The run.
            data: A file, a DataFrame or (X, y).
            group: Also measure the error rates for each value of this column.
            id: The column that identifies a case. Default: as in training.
            as_of: Use the threshold in force on this date. Default: today.
            weight: For a regression, the column with each row's weight. Default: as in training.
            exposure: For a regression, the column with each row's exposure. Default: as in training.
            variance_power: For a regression, the Tweedie power of the deviance: 0 is squared error, 1 Poisson and
                2 Gamma. Default: that of the model's loss, or else 0.
            **options: See `ledger.options.LabelOptions`.

        Returns:
            The metrics of the run's task, with the table's overlap with the training rows and its drift from them.

        Raises:
            RuleError: The run has no model or no label.
            TableError: The table is malformed, or lacks a column of the run.
            UnavailableError: The model was erased or cannot be loaded.
        """
        run_number = parse_run_number(run)
        request = build_data_request(data, options, LabelOptions, group=group, id=id, weight=weight, exposure=exposure)
        entry = evaluate_run(self._session, run_number, request, parse_optional_date(as_of, "as_of"), variance_power)
        return to_evaluation_result(build_evaluation(read_scoped_view(self._session, run_number), entry))

    def diagnose(self, run: RunNumber, *, time_limit: float = 30.0) -> DiagnosisResult:
        """Check a perceptron's separability, margin and stop.

        Args:
            run: A run of the built-in perceptron.
            time_limit: The timeout in seconds. Default: 30.

        Returns:
            The diagnosis. On a read-only ledger it is not recorded.

        Raises:
            RuleError: The run is not the built-in perceptron's.
            UnavailableError: Its rows were erased.
        """
        entry = diagnose_run(self._session, parse_run_number(run), time_limit)
        return DiagnosisResult.from_document(build_diagnosis(entry))

    def choose_threshold(
        self, run: RunNumber, data: TableSource, **options: Unpack[ThresholdOptions]
    ) -> ThresholdChoiceResult:
        """List candidate thresholds and select the best; records nothing.

        Args:
            run: A binary classifier's run.
            data: A labelled file, DataFrame or (X, y).
            **options: See `ledger.options.ThresholdOptions`.

        Returns:
            The candidates, the best one for the costs or the capacity, and the command that shifts to it.

        Raises:
            RuleError: The run has no threshold.
            TableError: The table is malformed, or lacks a column of the run.
        """
        view = read_scoped_view(self._session, run_number := parse_run_number(run))
        cost_fp, cost_fn, capacity = options.get("cost_fp"), options.get("cost_fn"), options.get("capacity")
        request = build_data_request(data, options, ThresholdOptions)
        search = search_thresholds(view, run_number, request, cost_fp, cost_fn, capacity)
        return ThresholdChoiceResult.from_document(build_threshold_choice(view.state.get_run(run_number), *search))

    def thresholds(self, run: RunNumber, data: TableSource, **options: Unpack[ThresholdOptions]) -> pd.DataFrame:
        """Return the candidates of `choose_threshold` for `run`, `data` and `options` as a DataFrame."""
        return self.choose_threshold(run, data, **options).to_frame()

    def shift(
        self,
        run: RunNumber,
        *,
        threshold: Number | None = None,
        bias: Number | None = None,
        reason: str,
        effective: Day | None = None,
        propose: bool = False,
        without_approval: bool = False,
    ) -> ShiftResult:
        """Shift a run's threshold, with a date and a reason.

        Args:
            run: A binary classifier's run.
            threshold: The new threshold. A case whose score is above it is predicted positive.
            bias: A new bias, in place of `threshold`. The threshold is the learned bias minus this one.
            reason: Why the threshold is shifted.
            effective: The date on which it takes effect. Default: today.
            propose: Let the shift take effect on the next approval, and not before.
            without_approval: Declare that a run in use is shifted unapproved. It is critical until reviewed.

        Returns:
            The shift, with its effect on the training rows and on those of the latest evaluation.

        Raises:
            RuleError: The run has no threshold, `effective` is before its stop, or the run is in use under an
                approval and neither `propose` nor `without_approval` is True.
        """
        run_number, effective_on = parse_run_number(run), parse_optional_date(effective, "effective")
        entry = shift_threshold(
            self._session,
            run_number,
            threshold,
            bias,
            reason,
            effective_on,
            propose=validate_bool(propose, "propose"),
            without_approval=validate_bool(without_approval, "without_approval"),
        )
        view = read_scoped_view(self._session, run_number)
        return ShiftResult.from_document(build_shift(view.state, entry, view.today))
