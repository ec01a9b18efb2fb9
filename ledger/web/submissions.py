"""The submitted forms of one server. A submission key starts its action at most once."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any

from ledger.errors import RuleError
from ledger.options import StageCallback
from ledger.web.jobs import Job, JobRunner

type FormValues = Mapping[str, str]


def generate_submission_key() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Submission[R]:
    """The `values` that were posted to `path`, and the job that acts on them."""

    key: str
    path: str
    values: FormValues
    job: Job[R]


class SubmissionStore:
    """Keeps every submission until the server stops, so that no key can be used again."""

    def __init__(self, jobs: JobRunner) -> None:
        self._jobs, self._lock = jobs, Lock()
        self._submissions: dict[str, Submission[Any]] = {}

    def find(self, key: str, path: str) -> Submission[Any] | None:
        submission = self._submissions.get(key)
        return submission if submission and submission.path == path else None

    def submit[R](self, key: str, path: str, values: FormValues, action: Callable[[StageCallback], R]) -> Submission[R]:
        """Start `action` for a new `key`, or return the earlier submission if this one repeats it.

        If `key` was used with other `values`, the result has a new key. It then starts `action` only if the earlier
        submission failed, and otherwise fails with the code "already_submitted".
        """
        with self._lock:
            if earlier := self._submissions.get(key):
                if (earlier.path, earlier.values) == (path, values):
                    return earlier
                if earlier.job.error is None:
                    action = _reject_reused_key
                retry_key, key = key, generate_submission_key()
            submission = Submission(key, path, values, self._jobs.start(("submission", key), action))
            self._submissions[key] = submission
            if earlier and action is not _reject_reused_key:
                self._submissions[retry_key] = submission  # So that a repetition of the retry finds it.
            return submission


def _reject_reused_key(_: StageCallback) -> Any:
    raise RuleError("The submission key was already used with other values.", code="already_submitted")
