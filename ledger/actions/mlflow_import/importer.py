"""Pages through a tracking store, and appends what the ledger lacks. It reads no artifact, and so no pickle."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any, Literal

from ledger.actions.mlflow_import.conversion import build_start, build_stop, encode_histories
from ledger.actions.mlflow_import.tracking_store import TrackingStore, open_tracking_store
from ledger.actions.run_lifecycle import build_blobs
from ledger.actions.session import Session
from ledger.core.arguments import to_list
from ledger.errors import InputError, Parameter
from ledger.options import Address, Texts
from ledger.schema.imported_runs import UNFINISHED_STATUSES
from ledger.state.run_state import RunState
from ledger.store.blobs import Blob
from ledger.store.writer import LogWriter

PAGE_SIZE = 1000
RUNS_PER_TRANSACTION = 100
_ALL_LIFECYCLE_STAGES = 3  # mlflow.entities.ViewType.ALL. A deletion during the import then shifts no page.

type ImportOutcome = Literal["imported", "updated", "skipped", "deleted"]


@dataclass
class _ImportedRuns:
    """The imported runs among the ledger's runs 1 to `highest_run`, by MLflow's run ID."""

    runs: dict[str, RunState] = field(default_factory=dict)
    highest_run: int = 0

    def add_run(self, run: RunState) -> None:
        self.highest_run = max(self.highest_run, run.number)
        if imported := run.started.body.imported:
            self.runs[imported.run_id] = run

    def get_outcome(self, mlflow_run: Any) -> ImportOutcome:
        """Return what importing `mlflow_run` would do."""
        if (run := self.runs.get(mlflow_run.info.run_id)) is None:
            return "deleted" if mlflow_run.info.lifecycle_stage == "deleted" else "imported"
        was_unfinished = run.stop and run.stop.imported and run.stop.imported.is_unfinished
        return "updated" if was_unfinished and mlflow_run.info.status not in UNFINISHED_STATUSES else "skipped"


def import_mlflow_runs(
    session: Session, tracking_uri: Address, experiments: Texts, on_progress: Callable[[int], None] | None
) -> tuple[str, Counter[str]]:
    """Import the runs of `experiments`, oldest first, and return the store's name and the number of runs by outcome.

    The arguments are those of `Ledger.import_mlflow`. Each transaction holds whole runs, so an interruption loses none.
    """
    if on_progress is not None and not callable(on_progress):
        raise InputError(t"{Parameter('on_progress')} must be a function, got {on_progress!r:.40}.")
    with open_tracking_store(tracking_uri) as store:
        experiment_names = _select_experiments(store, to_list(experiments))
        with session.open_writer(create=True):
            imported_runs, counts = _ImportedRuns(), Counter[str]()
        for run in session.read_full_view().state.runs.values():
            imported_runs.add_run(run)
        search = partial(
            store.client.search_runs,
            list(experiment_names),
            run_view_type=_ALL_LIFECYCLE_STAGES,
            order_by=["attributes.start_time ASC"],
        )
        for batch in batched(_iter_pages(search) if experiment_names else (), RUNS_PER_TRANSACTION, strict=False):
            pending_runs = []
            for mlflow_run in batch:  # The source is read before the write lock is taken.
                if (outcome := imported_runs.get_outcome(mlflow_run)) in ("imported", "updated"):
                    pending_runs.append((mlflow_run, _fetch_histories(store, mlflow_run)))
                else:
                    counts[outcome] += 1
            if pending_runs:
                with session.open_writer() as writer:
                    for number in range(imported_runs.highest_run + 1, writer.log.find_highest_run() + 1):
                        imported_runs.add_run(RunState(writer.log.read_run_entries(number)))  # By another process.
                    for mlflow_run, blobs in pending_runs:
                        experiment_name = experiment_names[mlflow_run.info.experiment_id]
                        counts[_append_run(writer, imported_runs, mlflow_run, blobs, experiment_name, store.name)] += 1
            if on_progress:
                on_progress(counts.total())
        return store.name, counts


def _iter_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield the items of every page of the client's method `search`."""
    yield from (page := search(max_results=PAGE_SIZE))
    while page.token:
        yield from (page := search(max_results=PAGE_SIZE, page_token=page.token))


def _select_experiments(store: TrackingStore, requested_names: list[Any]) -> dict[str, str]:
    """Return the name of each experiment in `requested_names`, or else of each that is not deleted, by its ID."""
    names = {experiment.experiment_id: experiment.name for experiment in _iter_pages(store.client.search_experiments)}
    for name in requested_names:
        if name not in names.values():
            known_names = ", ".join(f'"{known_name}"' for known_name in sorted(names.values())[:20])
            raise InputError(
                t'{Parameter("experiments")} must name an experiment of {store.name}, got "{name!s:.80}". '
                t"It has {len(names):,}: {known_names}{', …' * (len(names) > 20)}."
            )
    return {key: name for key, name in names.items() if not requested_names or name in requested_names}


def _fetch_histories(store: TrackingStore, mlflow_run: Any) -> dict[str, Blob]:
    names, run_id = sorted(mlflow_run.data.metrics), mlflow_run.info.run_id
    return build_blobs(encode_histories({name: store.client.get_metric_history(run_id, name) for name in names}))


def _append_run(
    writer: LogWriter,
    imported_runs: _ImportedRuns,
    mlflow_run: Any,
    blobs: dict[str, Blob],
    experiment_name: str,
    store_name: str,
) -> ImportOutcome:
    """Append the entries of `mlflow_run` that the log lacks, now that no other import can add any."""
    if run := imported_runs.runs.get(mlflow_run.info.run_id):
        imported_runs.add_run(run := RunState(writer.log.read_run_entries(run.number)))
    else:
        started = build_start(mlflow_run, experiment_name, store_name)
        run = RunState([writer.append(started, imported_runs.highest_run + 1)])
    if (outcome := imported_runs.get_outcome(mlflow_run)) != "skipped":
        run.entries.append(writer.append(build_stop(mlflow_run, run.started.body), run.number, blobs))
        imported_runs.add_run(run)
    return outcome
