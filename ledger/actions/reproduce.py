"""`reproduce`: replays runs, and records each verdict unless the ledger is read-only."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from operator import itemgetter

lazy from joblib import Parallel, delayed

from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.audit.replay import get_replay_blocker, replay_run
from ledger.backends.base import ReplayCallback
from ledger.core.arguments import resolve_seed, validate_bool, validate_int
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter, ReadOnlyError
from ledger.options import TableSource
from ledger.schema.run_entries import RunReplayed
from ledger.schema.table_metadata import ReadOptions
lazy from ledger.actions.cluster_replay import ClusterReplayer, validate_scheduler
lazy from ledger.core.rng import RandomStream, generate_permutation

MAX_JOBS = 1024


def reproduce_run(
    session: Session,
    number: int,
    data: TableSource,
    options: ReadOptions,
    on_epoch: ReplayCallback | None,
    recorded_environment: bool = False,
) -> tuple[RunReplayed, int | None]:
    """Replay run `number` as `replay_run` does with the other arguments, and record the verdict.

    Returns:
        The verdict and its entry number, which is None if the ledger is read-only or the run has not stopped.
    """
    recorded_environment = validate_bool(recorded_environment, "recorded_environment")
    view = read_scoped_view(session, number)
    body = replay_run(
        view,
        number,
        data,
        options,
        on_epoch,
        recorded_environment=recorded_environment,
        home_directory=session.store.home,
    )
    return body, _try_record(session, number, body) if view.state.get_run(number).stop else None


def reproduce_runs(
    session: Session,
    jobs: int,
    sample: int | None,
    seed: int | None,
    on_progress: Callable[[int, int], None] | None,
    recorded_environment: bool = False,
    scheduler: str | None = None,
) -> tuple[list[tuple[int, RunReplayed]], int | None]:
    """Replay the runs that `ReplaySweep` selects for `sample` and `seed`, in `jobs` processes or on `scheduler`.

    `on_progress` receives the number of completed replays and their total.
    `recorded_environment` is as in `replay_run`.

    Returns:
        Each run's number and verdict, and the seed of the sample.
    """
    recorded_environment = validate_bool(recorded_environment, "recorded_environment")
    if scheduler is not None:
        scheduler = validate_scheduler(scheduler)
        if validate_int(jobs, "jobs", 1, MAX_JOBS) > 1:
            raise InputError(t"Pass either {Parameter('scheduler')} or {Parameter('jobs')}, not both.")
    sweep, replays = ReplaySweep(session, sample, seed), []
    with closing(sweep.replay_runs(jobs, recorded_environment, scheduler)) as verdicts:
        for replay in verdicts:
            replays.append(replay)
            if on_progress:
                on_progress(len(replays), len(sweep.run_numbers))
    return sorted(replays, key=itemgetter(0)), sweep.seed


class ReplaySweep:
    """Replays all runs, or a random sample of `sample` replayable runs that the same `seed` draws again.

    Attributes:
        run_numbers: The selected runs, ascending.
        seed: The seed of the sample, generated if none was passed. None without a sample.
    """

    def __init__(self, session: Session, sample: int | None, seed: int | None) -> None:
        self._session, self._view = session, session.read_full_view()
        runs = self._view.state.runs
        self._replayable = [number for number, run in runs.items() if get_replay_blocker(run) is None]
        self.run_numbers, self.seed = list(runs), None
        if sample is not None:
            self.seed, sample_size = resolve_seed(seed), validate_int(sample, "sample")
            candidates = [number for number in self._replayable if not runs[number].has_erased_training_rows()]
            indices = generate_permutation(self.seed, RandomStream.SAMPLE, len(candidates))[:sample_size]
            self.run_numbers = self._replayable = sorted(candidates[index] for index in indices)

    def replay_runs(
        self, jobs: int, recorded_environment: bool = False, scheduler: str | None = None
    ) -> Generator[tuple[int, RunReplayed]]:
        """Yield each run's number and verdict, using `jobs` processes or the cluster of the address `scheduler`.

        The order is ascending, except on a cluster. A run that is never replayable adds no entry.
        """
        replayable_numbers, is_writable = set(self._replayable), True
        if scheduler is None:
            verdicts = self._replay_locally(self.run_numbers, jobs, recorded_environment)
        else:
            verdicts = self._replay_on_cluster(scheduler, recorded_environment)
        with closing(verdicts):
            for number, body in verdicts:
                if number in replayable_numbers and is_writable:
                    is_writable = _try_record(self._session, number, body) is not None
                yield number, body

    def _replay_locally(
        self, numbers: list[int], jobs: int, recorded_environment: bool
    ) -> Generator[tuple[int, RunReplayed]]:
        session, replayable_numbers = self._session, set(self._replayable).intersection(numbers)
        replay = partial(replay_run, recorded_environment=recorded_environment, home_directory=session.store.home)
        replays: Iterator[RunReplayed] = (replay(self._view, number) for number in sorted(replayable_numbers))
        if validate_int(jobs, "jobs", 1, MAX_JOBS) > 1:
            tasks = (delayed(_replay_in_worker)(replay, session, number) for number in sorted(replayable_numbers))
            replays = Parallel(jobs, return_as="generator")(tasks)
        for number in numbers:
            yield number, next(replays) if number in replayable_numbers else replay_run(self._view, number)

    def _replay_on_cluster(self, scheduler: str, recorded_environment: bool) -> Generator[tuple[int, RunReplayed]]:
        """A run that cannot be replayed needs no worker, so none of its rows are sent."""
        runs = self._view.state.runs
        remote_numbers = {number for number in self._replayable if not runs[number].has_erased_training_rows()}
        replayer = ClusterReplayer(self._session, self._view, scheduler, recorded_environment)
        yield from replayer.replay_runs(sorted(remote_numbers))
        local_numbers = [number for number in self.run_numbers if number not in remote_numbers]
        yield from self._replay_locally(local_numbers, 1, recorded_environment)


def _try_record(session: Session, number: int, body: RunReplayed) -> int | None:
    """Append `body` to run `number`, and return its entry number. If the ledger is read-only, warn and return None."""
    try:
        with session.open_writer() as writer:
            return writer.append(body, number).number
    except ReadOnlyError:
        logger.warning("The ledger is read-only, so verdicts are not recorded.")
        return None


def _replay_in_worker(replay: Callable[..., RunReplayed], session: Session, number: int) -> RunReplayed:
    try:
        return replay(read_scoped_view(session, number), number)
    finally:
        session.store.close()
