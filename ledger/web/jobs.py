"""Background jobs with progress. They give way to requests, with which they share the interpreter lock."""

import secrets
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import Condition, Event, Lock, Thread

from ledger.core.logger import logger
from ledger.errors import LedgerError
from ledger.options import StageCallback

MAX_FINISHED_JOBS = 32
_MAX_PAUSE_SECONDS = 0.2


class RequestCounter:
    """The number of requests that are being computed."""

    def __init__(self) -> None:
        self._condition, self._count = Condition(), 0

    @contextmanager
    def count_request(self, increment: int = 1) -> Iterator[None]:
        """Add `increment` for the duration of the block. A request that waits for a job passes -1."""
        self._add(increment)
        try:
            yield
        finally:
            self._add(-increment)

    def _add(self, increment: int) -> None:
        with self._condition:
            self._count += increment
            self._condition.notify_all()

    def wait_until_idle(self) -> None:
        """Wait until no request is being computed, but at most `_MAX_PAUSE_SECONDS`."""
        with self._condition:
            self._condition.wait_for(lambda: self._count <= 0, _MAX_PAUSE_SECONDS)


class Job[T]:
    """One call of `function` in a daemon thread. Once `is_finished`, it has a `result` or an `error`."""

    def __init__(self, function: Callable[[StageCallback], T], requests: RequestCounter) -> None:
        self.id = secrets.token_hex(8)
        self.completed = 0
        self.total: int | None = None
        self.result: T | None = None
        self.error: Exception | None = None
        self.version: object = None
        self.is_consumed = False
        self._requests, self._finished = requests, Event()
        Thread(target=self._run, args=(function,), name="trainledger-job", daemon=True).start()

    @property
    def is_finished(self) -> bool:
        return self._finished.is_set()

    def wait(self, timeout_seconds: float) -> bool:
        """Return whether the job finished within `timeout_seconds`."""
        with self._requests.count_request(-1):
            return self._finished.wait(timeout_seconds)

    def get_result(self) -> T:
        """Return the result of the finished job, or raise its error."""
        self.is_consumed = True
        if self.error:
            raise self.error
        return self.result  # type: ignore[return-value]

    def _report_progress(self, _stage: str, completed: int, total: int | None) -> None:
        self.completed, self.total = completed, total
        self._requests.wait_until_idle()

    def _run(self, function: Callable[[StageCallback], T]) -> None:
        try:
            self.result = function(self._report_progress)
        except Exception as error:
            self.error = error
            if not isinstance(error, LedgerError):
                logger.exception("A background job failed: %r", error)
        finally:
            self._finished.set()


class JobRunner:
    """The running jobs and the latest `MAX_FINISHED_JOBS` finished ones, by key."""

    def __init__(self) -> None:
        self.requests = RequestCounter()
        self._jobs: dict[Hashable, Job[object]] = {}
        self._lock = Lock()

    def start[T](self, key: Hashable, function: Callable[[StageCallback], T], *, restart: bool = False) -> Job[T]:
        """Return the job with `key`. Start `function` if there is none, or with `restart` if it has finished."""
        with self._lock:
            job = self._jobs.pop(key, None)
            if job is None or (restart and job.is_finished):
                job = Job(function, self.requests)
            finished_keys = [other_key for other_key, other in self._jobs.items() if other.is_finished]
            for other_key in finished_keys[:-MAX_FINISHED_JOBS]:
                del self._jobs[other_key]
            self._jobs[key] = job
            return job  # type: ignore[return-value]

    def start_for_version[T](self, key: Hashable, version: object, function: Callable[[StageCallback], T]) -> Job[T]:
        """Return the job with `key`, restarted if it failed or was for another `version`, such as a log size.

        A result is first consumed once, so that a page which waits for it opens even if the log grows all the time.
        """
        previous = self.find_by_key(key)
        is_outdated = previous and previous.is_consumed and (previous.error or previous.version != version)
        job = self.start(key, function, restart=bool(is_outdated))
        if job is not previous:
            job.version = version
        return job

    def find_by_key(self, key: Hashable) -> Job[object] | None:
        return self._jobs.get(key)

    def find_by_id(self, job_id: str) -> Job[object] | None:
        with self._lock:
            return next((job for job in self._jobs.values() if job.id == job_id), None)
