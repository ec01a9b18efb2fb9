"""The error for a database whose tables cannot be read."""

from typing import Any

from ledger.errors import EvidenceError


class CorruptionError(EvidenceError):
    """The message is `problem` followed by the advice to run `verify`, which itself reports only `problem`."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Run `trainledger verify`.")
        self.problem = problem

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem,)
