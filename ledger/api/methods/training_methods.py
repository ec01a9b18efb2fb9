"""The methods of `Ledger` that create runs and stop them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Unpack

lazy from msgspec.structs import asdict

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import (
    Address,
    Column,
    EpochCallback,
    Name,
    Number,
    Params,
    RunNumber,
    TableSource,
    Tags,
    Texts,
    TrainKeywords,
    TrainOptions,
)
lazy from ledger.actions.declare import declare_run
lazy from ledger.actions.fit import fit_estimator
lazy from ledger.actions.mlflow_import.importer import import_mlflow_runs
lazy from ledger.actions.retrain import load_parent_run, merge_train_options, parse_unset_names, refit_estimator
lazy from ledger.actions.stop import request_stop
lazy from ledger.actions.track import LiveRun, track_run
lazy from ledger.actions.train import train_model
lazy from ledger.api.conversion import check_option_names, parse_read_options, parse_run_number
lazy from ledger.api.results.import_results import ImportResult
lazy from ledger.api.results.record_results import Run, StoppedRun
lazy from ledger.api.results.reuse_results import RetrainedRun
lazy from ledger.core.arguments import validate_callback
lazy from ledger.documents.import_summaries import build_import_receipt
lazy from ledger.documents.record import build_record
lazy from ledger.documents.run_changes import RetrainingRecord, build_run_changes


class TrainingMethods(BaseMethods):
    def train(
        self,
        data: TableSource,
        label: Column | None = None,
        *,
        on_progress: EpochCallback | None = None,
        **options: Unpack[TrainKeywords],
    ) -> StoppedRun:
        """Train a model on a table, and record the run.

        Args:
            data: A file or a DataFrame.
            label: The column to predict.
            on_progress: Called as a perceptron or a booster trains, with the epoch, the last epoch allowed and the
                error count, which is None for a booster.
            **options: See `ledger.options.TrainKeywords`.

        Returns:
            The run's record.

        Raises:
            TableError: The table is ambiguous or malformed.
            KeyboardInterrupt: Ctrl-C was pressed. The stop is recorded first.
        """
        read_options = parse_read_options(options, TrainKeywords)
        validate_callback(on_progress, "on_progress")
        run_number = train_model(self._session, data, {**options, "label": label}, read_options, on_progress)
        return self._read_stopped_run(run_number)

    def retrain(
        self,
        run: RunNumber,
        data: TableSource,
        *,
        unset: Texts = (),
        on_progress: EpochCallback | None = None,
        **options: Unpack[TrainOptions],
    ) -> RetrainedRun:
        """Repeat a run's settings on new data, and show what changed.

        Args:
            run: The parent run. Its input columns, its seed and every option but its note are repeated.
            data: A file or a DataFrame. For a run of `fit`, the tuple (X, y).
            unset: An option of the parent to return to its default, such as holdout.
            on_progress: As in `train`.
            **options: Options of `train` that replace the parent's. `params` and `tags` are merged by key.

        Returns:
            The new run's record, with `parent_run` and `changes`.

        Raises:
            RuleError: The run was tracked or declared, or its fit had arguments with a value for each row.
            UnavailableError: Its settings were erased, or could not be stored.
        """
        session, unset_names = self._session, parse_unset_names(unset)
        check_option_names(options, TrainOptions)
        validate_callback(on_progress, "on_progress")
        parent = load_parent_run(session, parse_run_number(run))
        if parent.started.source == "fit":
            run_number = refit_estimator(session, parent, data, options, unset_names)
        else:
            merged_options = merge_train_options(parent, data, options, unset_names)
            run_number = train_model(
                session,
                data,
                merged_options,
                parse_read_options(merged_options, TrainOptions),
                on_progress,
                parent_run=parent.number,
                parent_data=None if unset_names & {"features", "ignore"} else parent.started.data,
            )
        view = session.read_record_view(run_number)
        changes = build_run_changes(parent.state, view.state.get_run(run_number), view.today)
        record = build_record(view, run_number, None)
        return RetrainedRun.from_document(RetrainingRecord(**asdict(record), changes=changes), "en", session.path)

    def fit(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        model: Name | None = None,
        note: str | None = None,
        seed: int | None = None,
        positive: object = None,
        tags: Tags | None = None,
        id: object = None,
        **fit_params: object,
    ) -> StoppedRun:
        """Fit a scikit-learn, XGBoost or LightGBM estimator, or a Pipeline, in place, and record the run.

        Args:
            estimator: The estimator to fit.
            X: The training features.
            y: The training labels, if the estimator takes any.
            model: The model that the run belongs to. Default: unnamed.
            note: Free text, kept in the record.
            tags: A key with a value, by which runs can be filtered.
            seed: The value of every `random_state` that is unset. Default: generated and recorded.
            positive: The positive one of two classes in `y`. Default: that of a pair such as no and yes, else the
                class that sorts last.
            id: The identifier of each row, by which `erase_subject` finds it. The estimator does not receive it.
            **fit_params: Passed to the estimator's own `fit`.

        Returns:
            The run's record.

        Raises:
            Exception: Whatever the estimator's `fit` raises, after the run is recorded as failed.
        """
        run_number = fit_estimator(
            self._session,
            estimator,
            X,
            y,
            fit_params,
            model=model,
            note=note,
            seed=seed,
            positive=positive,
            tags=tags,
            ids=id,
        )
        return self._read_stopped_run(run_number)

    def track(
        self,
        model: Name,
        *,
        learning_rate: Number | None = None,
        initial_weights: object = None,
        params: Params | None = None,
        algorithm: Name = "own-loop",
        task: Name | None = None,
        threshold: Number | None = "default",
        seed: int | None = None,
        note: str | None = None,
        tags: Tags | None = None,
    ) -> AbstractContextManager[LiveRun]:
        """Record a custom training loop. What it states is marked as declared, and it cannot be replayed.

        Args:
            model: The model that the run belongs to.
            learning_rate: The loop's learning rate.
            initial_weights: A list, an array, a tensor or a `state_dict`.
            params: Other hyperparameters, by name.
            algorithm: The name of the algorithm.
            task: binary, multiclass or regression. Default: binary, unless `threshold` is None.
            threshold: The decision threshold, or None if the model is not a binary classifier. Default: 0.5.
            seed: The seed that the loop uses.
            note: Free text, kept in the record.
            tags: A key with a value, by which runs can be filtered.

        Returns:
            A context manager that records the start on entry, yields the live run, and records the stop on exit.
        """
        return track_run(
            self._session,
            model,
            learning_rate=learning_rate,
            initial_weights=initial_weights,
            params=params,
            algorithm=algorithm,
            task=task,
            threshold=threshold,
            seed=seed,
            note=note,
            tags=tags,
        )

    def declare(
        self,
        model: Name,
        *,
        supplier: Name,
        threshold: Number | None = None,
        task: Name | None = None,
        claims: Texts = (),
        note: str | None = None,
        tags: Tags | None = None,
    ) -> StoppedRun:
        """Record a model that was trained elsewhere.

        Args:
            model: The name of the model.
            supplier: Who trained it.
            threshold: A case whose score is above it is predicted positive. Required for a binary classifier.
            task: binary (the default), multiclass or regression.
            claims: A statement by the supplier about the model.
            note: Free text, kept in the record.
            tags: A key with a value, by which runs can be filtered.

        Returns:
            The run's record, in which all training metadata is unknown.
        """
        return self._read_stopped_run(
            declare_run(self._session, model, supplier, threshold, claims, note, task, tags=tags)
        )

    def import_mlflow(
        self, tracking_uri: Address, *, experiments: Texts = (), on_progress: Callable[[int], None] | None = None
    ) -> ImportResult:
        """Import the runs of an MLflow tracking store, as declared.

        Args:
            tracking_uri: An SQLite file, an mlruns directory, or a sqlite, file, postgresql, http or https URL.
            experiments: The name of an experiment to import. Default: all.
            on_progress: Receives the number of runs that have been processed.

        Returns:
            The number of runs that were imported, and of those that the ledger already had.
        """
        receipt = build_import_receipt(*import_mlflow_runs(self._session, tracking_uri, experiments, on_progress))
        return ImportResult.from_document(receipt, protected_path=self._session.path)

    def stop(self, run: RunNumber, *, reason: str) -> Run:
        """Stop a live run at the end of its epoch.

        Args:
            run: The run to stop.
            reason: Why it is stopped.

        Returns:
            The run's record. Its `stop` is None if the epoch outlasts the timeout; the request then remains pending.

        Raises:
            RuleError: The run has stopped already.
        """
        request_stop(self._session, run_number := parse_run_number(run), reason)
        return self._read_record(run_number)

    def _read_stopped_run(self, run_number: int) -> StoppedRun:
        record = build_record(self._session.read_record_view(run_number), run_number, None)
        return StoppedRun.from_document(record, protected_path=self._session.path)
