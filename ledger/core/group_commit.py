"""Group commit: concurrent callers share one call of a commit function, which runs in one of their threads."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from ledger.errors import StorageError

# How long a commit waits for the callers that took part in the previous one.
_COMMIT_DELAY_SECONDS = 0.001


@dataclass(eq=False)
class _Submission[Request, Result]:
    request: Request
    result: Result | Exception | None = None


class GroupCommitter[Request, Result]:
    """Passes at most `max_size` requests to one commit. It owns no thread, so an idle one costs nothing."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        lock = threading.Lock()
        self._commit_ended, self._queue_filled = threading.Condition(lock), threading.Condition(lock)
        self._queue: list[_Submission[Request, Result]] = []
        self._is_committing = False
        self._expected_size = 1

    def submit(self, request: Request, commit: Callable[[list[Request]], Sequence[Result | Exception]]) -> Result:
        """Return the result of `request`, after the `commit` of this caller or of another has returned it.

        `commit` returns, for each request, a result that is not None or the exception for its caller. If it raises,
        every caller in its group does.
        """
        submission = _Submission[Request, Result](request)
        try:
            with self._commit_ended:
                self._queue.append(submission)
                if len(self._queue) >= self._expected_size:
                    self._queue_filled.notify()
            while submission.result is None:
                self._wait_or_commit(submission, commit)
        except BaseException:
            with self._commit_ended:
                self._queue = [queued for queued in self._queue if queued is not submission]
            raise
        if isinstance(submission.result, Exception):
            raise submission.result
        return submission.result

    def _wait_or_commit(
        self, submission: _Submission[Request, Result], commit: Callable[[list[Request]], Sequence[Result | Exception]]
    ) -> None:
        is_leader, group, results = False, [], cast("Sequence[Result | Exception]", ())
        try:
            with self._commit_ended:
                self._commit_ended.wait_for(lambda: submission.result is not None or not self._is_committing)
                if submission.result is not None:
                    return
                is_leader = self._is_committing = True
                self._queue_filled.wait_for(lambda: len(self._queue) >= self._expected_size, _COMMIT_DELAY_SECONDS)
                group, self._queue = self._queue[: self._max_size], self._queue[self._max_size :]
            results = commit([member.request for member in group])
        except Exception as error:
            results = [error] * len(group)
        finally:
            if is_leader:
                self._finish_commit(group, results)

    def _finish_commit(self, group: list[_Submission[Request, Result]], results: Sequence[Result | Exception]) -> None:
        """`results` is empty if the leader was interrupted, as by KeyboardInterrupt."""
        with self._commit_ended:
            for index, member in enumerate(group):
                member.result = results[index] if results else _build_interruption_error()
            self._is_committing = False
            self._expected_size = min(len(group) + len(self._queue), self._max_size)
            self._commit_ended.notify_all()


def _build_interruption_error() -> StorageError:
    return StorageError(
        "The thread that was committing this decision was interrupted, so it may not be recorded. Call `decide` again."
    )
