"""Spreads replays over a Dask cluster. Only this process reads the ledger."""

import operator
import pkgutil
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

lazy import dask
lazy import distributed
lazy from dask.task_spec import Task

from ledger.actions.session import Session
from ledger.audit import remote_replay
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_name
from ledger.core.logger import logger
from ledger.core.redaction import redact_secrets
from ledger.errors import EvidenceError, InputError, Parameter, UnavailableError
from ledger.schema.run_entries import RunReplayed
from ledger.schema.training_metadata import Comparison

CONNECT_TIMEOUT_SECONDS = 10.0
NO_WORKER_TIMEOUT_SECONDS = 60.0
MAX_BYTES_IN_FLIGHT = 2**30
RUNS_PER_THREAD = 2
_POLL_SECONDS = 0.01
_WORKER_POLL_SECONDS = 1.0
_ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")
# Each worker resolves this name, so the scheduler needs no trainledger and a failed import is a task's error.
_WORKER_FUNCTION = f"{remote_replay.__name__}:replay_request"
_INSTALL_REMEDY = "Install this release of trainledger on every worker."


class _Submission(NamedTuple):
    """Run `number`, whose blobs have `size` bytes. With `is_isolated`, no other run is in flight beside it."""

    number: int
    size: int
    is_isolated: bool = False


def validate_scheduler(scheduler: object) -> str:
    """Return the address `scheduler`. Raise InputError if it is not one, or if the dask extra is not installed."""
    match = _ADDRESS.fullmatch(address := validate_name(scheduler, "scheduler"))
    if not match or not 0 < int(match["port"]) < 2**16:
        raise InputError(
            t"{Parameter('scheduler')} must be an address such as tcp://HOST:8786 or tls://HOST:8786, "
            t'got "{redact_secrets(address)}".'
        )
    try:
        distributed.Client  # noqa: B018
    except ImportError:
        raise InputError(
            t'{Parameter("scheduler")} requires the dask extra: pip install ".[dask]" in a clone.'
        ) from None
    return address


class ClusterReplayer:
    """Replays runs of `view` on the workers of the scheduler at `address`, with `recorded_environment`."""

    def __init__(self, session: Session, view: VerifiedView, address: str, recorded_environment: bool) -> None:
        self._session, self._view, self._address = session, view, address
        self._recorded_environment = recorded_environment
        self._client: Any = None
        self._queue: deque[_Submission] = deque()
        self._in_flight: dict[Any, _Submission] = {}  # By future.
        self._thread_count, self._polled_at, self._worker_seen_at = 0, float("-inf"), time.monotonic()

    def replay_runs(self, numbers: Iterable[int]) -> Iterator[tuple[int, RunReplayed]]:
        """Yield each of `numbers` once, with its verdict, in order of completion. Closing it cancels the rest.

        Raises:
            UnavailableError: The scheduler is unreachable or has no worker, or a worker is not usable.
        """
        for number in numbers:
            refs = remote_replay.list_request_blobs(self._view.state.get_run(number))
            self._queue.append(_Submission(number, sum(ref.size for ref in refs)))
        with self._connect() as self._client:
            while self._queue or self._in_flight:
                self._poll_workers()
                while self._can_submit():
                    self._submit(self._queue.popleft())
                if not (futures := [future for future in self._in_flight if future.done()]):
                    time.sleep(_POLL_SECONDS)
                for future in futures:
                    yield from self._collect_verdict(future)

    def _connect(self) -> Any:
        try:
            return distributed.Client(self._address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except Exception as error:  # Dask has no base class for a failed handshake or a missing TLS setting.
            raise UnavailableError(
                t"No Dask scheduler can be reached at {self._address} ({str(error).rstrip('.')[:200]}). "
                t"Start it, or correct {Parameter('scheduler')}."
            ) from None

    def _build_error(self, cause: str, remedy: str) -> UnavailableError:
        run_count = len(self._queue) + len(self._in_flight)
        return UnavailableError(
            f"{cause} {run_count:,} run{' has' if run_count == 1 else 's have'} no new verdict. {remedy}",
            parameter="scheduler",
        )

    def _build_disconnection_error(self) -> UnavailableError:
        return self._build_error(
            f"The scheduler at {self._address} was lost, or cancelled a replay.", "Run the command again."
        )

    def _poll_workers(self) -> None:
        """Update the thread count of the cluster, which may grow or shrink during a sweep."""
        if (now := time.monotonic()) - self._polled_at < _WORKER_POLL_SECONDS:
            return
        if self._client.status != "running":
            raise self._build_disconnection_error()
        had_threads = self._thread_count > 0 or self._polled_at < 0
        try:
            self._thread_count, self._polled_at = sum(self._client.nthreads().values()), now
        except OSError, CancelledError, AttributeError:  # A client that closes sets its `scheduler` to None.
            raise self._build_disconnection_error() from None
        if self._thread_count or had_threads:
            self._worker_seen_at = now
        if not self._thread_count and had_threads:
            logger.warning("The scheduler has no worker. Waiting up to %g s for one.", NO_WORKER_TIMEOUT_SECONDS)
        if now - self._worker_seen_at > NO_WORKER_TIMEOUT_SECONDS:
            raise self._build_error(
                f"The scheduler at {self._address} has had no worker for {NO_WORKER_TIMEOUT_SECONDS:g} s.",
                f"Start one with `dask worker {self._address}`.",
            )

    def _can_submit(self) -> bool:
        """One run is always allowed, whatever its size, and even with no worker: an adaptive cluster then adds one."""
        if not self._queue or not self._in_flight:
            return bool(self._queue)
        submissions = [self._queue[0], *self._in_flight.values()]
        return (
            len(submissions) <= RUNS_PER_THREAD * self._thread_count
            and sum(submission.size for submission in submissions) <= MAX_BYTES_IN_FLIGHT
            and not any(submission.is_isolated for submission in submissions)
        )

    def _submit(self, submission: _Submission) -> None:
        """The bytes are part of the task, not scattered, so that the scheduler can send them again after a loss."""
        state, number = self._view.state, submission.number
        run = state.get_run(number)
        with self._session.store.open_reader() as log:
            entries = [log.read_entry_bytes(entry) for entry in remote_replay.list_request_entries(state, run)]
        contents = map(self._view.load_blob, remote_replay.list_request_blobs(run))
        blobs = [bytes(data) for data in contents if data is not None]
        function = Task(None, pkgutil.resolve_name, _WORKER_FUNCTION)
        arguments = function, number, entries, blobs, self._recorded_environment
        try:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
                self._in_flight[self._client.submit(operator.call, *arguments, pure=False)] = submission
        except distributed.client.ClosedClientError:
            self._queue.appendleft(submission)
            raise self._build_disconnection_error() from None

    def _collect_verdict(self, future: Any) -> Iterator[tuple[int, RunReplayed]]:
        """Yield the verdict of the finished `future`, unless its run has to be replayed again."""
        submission, body = self._in_flight[future], None
        number = submission.number
        if future.status != "error":
            try:
                reply = future.result(CONNECT_TIMEOUT_SECONDS)
            except Exception:
                if future.cancelled():
                    raise self._build_disconnection_error() from None
                return  # The worker was lost with the result, which the scheduler now computes again.
            body = self._decode_reply(number, reply)
        elif isinstance(error := future.exception(), distributed.KilledWorker) and not submission.is_isolated:
            # The scheduler blames every task of a lost worker, so only a run that fails alone is the cause.
            self._queue.append(submission._replace(is_isolated=True))
        else:
            detail = self._describe_failure(number, error)
            body = RunReplayed(comparison=Comparison(verdict="cannot_replay", detail=detail), on_cluster=True)
        del self._in_flight[future]
        future.release()
        if body:
            yield number, body

    def _decode_reply(self, number: int, reply: object) -> RunReplayed:
        started = self._view.state.get_run(number).started.body
        try:
            return remote_replay.decode_reply(reply, started, self._recorded_environment)
        except InputError as error:
            raise self._build_error(f"A worker's reply for run {number} is invalid. {error}", _INSTALL_REMEDY) from None

    def _describe_failure(self, number: int, error: BaseException) -> str:
        """Return why run `number` has no verdict, or raise if `error` is not a failure of that replay alone."""
        message = redact_secrets(str(error))[:300]
        if isinstance(error, ImportError):
            raise self._build_error(f"A worker cannot import trainledger ({message}).", _INSTALL_REMEDY)
        if isinstance(error, EvidenceError):
            raise EvidenceError(f"Run {number}: {message}")
        if isinstance(error, distributed.KilledWorker):
            logger.warning("Run %d: every worker that started to replay it was lost.", number)
            return "Every worker that started to replay it was lost, possibly for lack of memory."
        logger.warning("Run %d: the worker raised %s: %s", number, type(error).__name__, message)
        return f"The worker raised {type(error).__name__[:100]}."  # Its message may quote a cell.
