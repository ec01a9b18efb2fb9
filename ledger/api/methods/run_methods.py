"""The methods of `Ledger` that read runs."""

from collections.abc import Iterable
from typing import Any, Unpack

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import Day, RunFilters, RunNumber, TableOptions, TableSource
lazy from ledger.actions.compare import compare_runs
lazy from ledger.actions.list_runs import filter_runs
lazy from ledger.actions.scoped_reads import read_scoped_view
lazy from ledger.actions.trace import trace_run
lazy from ledger.actions.weights import load_weights
lazy from ledger.api.conversion import build_data_request, check_option_names, parse_optional_date, parse_run_number
lazy from ledger.api.loaded_model import LoadedModel
lazy from ledger.api.results.log_results import RunListResult
lazy from ledger.api.results.perceptron_results import WorksheetResult
lazy from ledger.api.results.record_results import ComparisonResult, Run
lazy from ledger.api.score_output import resolve_run_number
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.core.arguments import validate_bool
lazy from ledger.documents.run_comparison import build_comparison
lazy from ledger.documents.run_metrics import build_run_list
lazy from ledger.documents.worksheet import build_worksheet


class RunMethods(BaseMethods):
    def record(self, run: RunNumber, *, as_of: Day | None = None, lang: str = "en") -> Run:
        """Show a run's accountability record.

        Args:
            run: The run.
            as_of: Use the threshold in force on this date. Default: today.
            lang: The language: en (the default) or tr.

        Returns:
            The record as it stands at the time of the call.
        """
        return self._read_record(parse_run_number(run), parse_optional_date(as_of, "as_of"), lang)

    def load_model(self, run: RunNumber | str, *, as_of: Day | None = None) -> LoadedModel:
        """Load a run's model, checked against its recorded digest, with its preprocessing and its threshold.

        Args:
            run: The run, or the name of a model for its run in use.
            as_of: Use the threshold in force on this date. Default: today.

        Returns:
            The model. Its predictions are not recorded; those of `score` are.

        Raises:
            RuleError: The run left no model, or the model has no run in use.
            UnavailableError: The model was not stored, was erased, or scores differently under the installed libraries.
        """
        day = parse_optional_date(as_of, "as_of")
        view = read_scoped_view(self._session, run_number := resolve_run_number(self._session, run))
        return LoadedModel(StoredRun(view, run_number), day or view.today)

    def weights(self, run: RunNumber, *, final: bool = False) -> dict[str, Any]:
        """Load the initial or the final weights that a run recorded.

        Args:
            run: The run.
            final: Load the final weights instead of the initial ones.

        Returns:
            Arrays of float64, by name.

        Raises:
            UnavailableError: The run recorded no such weights, or they were erased.
        """
        view = read_scoped_view(self._session, run_number := parse_run_number(run))
        return load_weights(view, run_number, final=validate_bool(final, "final"))

    def list_runs(self, **filters: Unpack[RunFilters]) -> RunListResult:
        """List the runs.

        Args:
            **filters: See `ledger.options.RunFilters`.

        Returns:
            A summary of each run that matches every filter.
        """
        check_option_names(filters, RunFilters)
        since = parse_optional_date(filters.get("since"), "since")
        until = parse_optional_date(filters.get("until"), "until")
        view = self._session.read_full_view()
        runs = filter_runs(
            view,
            filters.get("model"),
            filters.get("stop_reason"),
            filters.get("quarter"),
            since,
            until,
            filters.get("tags"),
        )
        return RunListResult.from_document(build_run_list(view.state, runs, view.today))

    def runs(self, **filters: Unpack[RunFilters]) -> pd.DataFrame:
        """Return the result of `list_runs` for `filters` as a DataFrame with one row for each run."""
        return self.list_runs(**filters).to_frame()

    def worksheet(self, run: RunNumber, epochs: str | int | Iterable[int] | None = None) -> WorksheetResult:
        """Show a perceptron's training, row by row.

        Args:
            run: A run of the built-in perceptron.
            epochs: The epochs to show, such as 1-3,7. Default: all of a short run, else the first ones.

        Returns:
            Each row's weighted sum, prediction, label and error, and the weights after it.

        Raises:
            RuleError: The run is not the built-in perceptron's.
            UnavailableError: Its rows were erased.
        """
        view = read_scoped_view(self._session, run_number := parse_run_number(run))
        worksheet = build_worksheet(trace_run(view, run_number, epochs))
        return WorksheetResult.from_document(worksheet, protected_path=self._session.path)

    def trace(self, run: RunNumber, epochs: str | int | Iterable[int] | None = None) -> pd.DataFrame:
        """Return the result of `worksheet` for `run` and `epochs` as a DataFrame."""
        return self.worksheet(run, epochs).to_frame()

    def compare(
        self, first: RunNumber, second: RunNumber, data: TableSource = None, **options: Unpack[TableOptions]
    ) -> ComparisonResult:
        """Show two runs side by side.

        Args:
            first: One run.
            second: The other run.
            data: The table on which to compare their decisions. Default: the first run's rows.
            **options: See `ledger.options.TableOptions`.

        Returns:
            Both records, and the rows that the runs decide differently or the reason why they cannot be compared.
        """
        run_numbers = parse_run_number(first, "first"), parse_run_number(second, "second")
        view = self._session.read_record_view(*run_numbers)
        request = None if data is None else build_data_request(data, options)
        decisions, not_compared = compare_runs(view, *run_numbers, request)
        return ComparisonResult.from_document(build_comparison(view, run_numbers, decisions, not_compared))
