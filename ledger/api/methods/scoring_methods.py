"""The methods of `Ledger` that decide on cases and monitor the decisions."""

from typing import Unpack

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import (
    CaseValues,
    Column,
    DecideOptions,
    FilePath,
    Name,
    OutcomeOptions,
    RunNumber,
    ScoreOptions,
    TableSource,
)
lazy from ledger.actions.decisions.decider import decide_case
lazy from ledger.actions.explain import explain_case
lazy from ledger.actions.scoped_reads import read_decision_view
lazy from ledger.api.monitoring import add_outcomes, get_monitoring
lazy from ledger.api.results.decision_results import DecisionResult
lazy from ledger.api.results.monitoring_results import MonitoringResult, OutcomesResult
lazy from ledger.api.results.notice_results import NoticeDocument
lazy from ledger.api.results.operation_results import ScoreResult
lazy from ledger.api.score_output import score_into_file, score_into_frame
lazy from ledger.api.single_decisions import build_case_request
lazy from ledger.core.arguments import validate_name
lazy from ledger.documents.notice import build_notice
lazy from ledger.documents.operation_summaries import build_score_summary
lazy from ledger.documents.single_decision import build_single_decision


class ScoringMethods(BaseMethods):
    def score(self, run: RunNumber | str, data: TableSource, **options: Unpack[ScoreOptions]) -> pd.DataFrame:
        """Decide on cases at today's threshold, and record the batch.

        Args:
            run: A run, or the name of a model for its deployed run.
            data: A file or a DataFrame with one case in each row.
            **options: See `ledger.options.ScoreOptions`.

        Returns:
            The columns id, score, threshold and decision. Scores are rounded to floats; decisions use the exact ones.
            For a regression or multi-class run, the columns are id and prediction.

        Raises:
            RuleError: The run cannot score, the model has no deployed run, or the run is rejected and neither
                `trial` nor `without_approval` is True.
            TableError: The table is malformed, lacks a column of the run, or has a blank identifier.
        """
        return score_into_frame(self._session, run, data, options)

    def score_to_file(
        self, run: RunNumber | str, data: TableSource, output: FilePath, **options: Unpack[ScoreOptions]
    ) -> ScoreResult:
        """Decide on cases at today's threshold, and record the batch.

        Args:
            run: A run, or the name of a model for its deployed run.
            data: A file or a DataFrame with one case in each row.
            output: The file of decisions to write: .csv, .tsv, .xlsx or .parquet.
            **options: See `ledger.options.ScoreOptions`.

        Returns:
            A summary of the batch.

        Raises:
            RuleError: The run cannot score, the model has no deployed run, or the run is rejected and neither
                `trial` nor `without_approval` is True.
            TableError: The table is malformed, lacks a column of the run, or has a blank identifier.
        """
        uses, scale = score_into_file(self._session, run, data, output, options)
        return ScoreResult.from_document(build_score_summary(uses, scale, output))

    def decide(
        self, model: RunNumber | str, values: CaseValues, *, id: str | int, **options: Unpack[DecideOptions]
    ) -> DecisionResult:
        """Decide on one case, and return once the decision is durable. Concurrent calls share commits.

        Args:
            model: The name of a model, for its run in use at the commit, or a run.
            values: The inputs of the case, by column name or in the order of the columns. Other keys are ignored.
            id: The identifier of the case.
            **options: See `ledger.options.DecideOptions`.

        Returns:
            The score, the threshold in force and the decision, or the prediction of a run that has no threshold.

        Raises:
            RuleError: The model has no deployed run, the run cannot score, or it is rejected and neither `trial` nor
                `without_approval` is True.
            TableError: `values` lacks a column of the run, or has a value that does not suit it.
        """
        recorded = decide_case(self._session, build_case_request(model, values, id, options))
        return DecisionResult.from_document(build_single_decision(recorded), protected_path=self._session.path)

    def explain(self, id: str | int, *, model: Name | None = None, lang: str = "en") -> NoticeDocument:
        """Write the decision notice for a scored case.

        Args:
            id: The identifier of the case.
            model: The model that scored it. Required if several models have scored that identifier.
            lang: The language: en (the default) or tr.

        Returns:
            Every recorded decision on the case, with the contribution of each input.

        Raises:
            InputError: No scored case has that identifier, or cases of several models have it.
        """
        model = None if model is None else validate_name(model, "model")
        view, identifier = read_decision_view(self._session, model), str(id).strip()
        notice = build_notice(view.state, identifier, explain_case(view, identifier, model))
        return NoticeDocument.from_document(notice, lang, self._session.path)

    def outcomes(self, model: Name, data: TableSource, **options: Unpack[OutcomeOptions]) -> OutcomesResult:
        """Record the true labels of decided cases.

        Args:
            model: The name of the model.
            data: A file or a DataFrame with an identifier and an outcome in each row, in any order.
            **options: See `ledger.options.OutcomeOptions`.

        Returns:
            How many cases matched a decision, had none, were repeated, or superseded an earlier outcome.

        Raises:
            InputError: There is no such model, or the table is malformed or has a blank identifier.
        """
        return add_outcomes(self._session, model, data, options)

    def monitor(
        self,
        model: Name,
        *,
        by: str = "month",
        group: Column | None = None,
        lang: str = "en",
        record: bool | None = None,
    ) -> MonitoringResult:
        """Measure a model's decisions by period.

        Args:
            model: The name of the model.
            by: The period: month (the default) or quarter.
            group: An input, or the group column of the outcomes, to measure errors by. Default: the latest one used.
            lang: The language: en (the default) or tr.
            record: Whether to record the results that have changed. Default: yes, unless the ledger is read-only.

        Returns:
            The volume, the drift and the errors of each period in which the model made decisions.

        Raises:
            InputError: There is no such model or group column.
        """
        return get_monitoring(self._session, model, by, group, lang, record=record)
