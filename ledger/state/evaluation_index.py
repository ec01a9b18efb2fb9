"""Which runs were evaluated on the same test rows, and when, without the bodies of those evaluations."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated

type _TestKeys = tuple[str, ...]  # The test set of an evaluation, then its fingerprints.


class FirstEvaluations(NamedTuple):
    """The lowest entry number and the earliest timestamp of each run's evaluations. Both lists ascend."""

    numbers: list[int]
    timestamps: list[datetime]


class EvaluationIndex:
    """An index of every evaluation of a log, voided or not. It is complete before the first lookup."""

    def __init__(self) -> None:
        self._evaluations = defaultdict[_TestKeys, list[tuple[int, int, datetime]]](list)
        self._first_evaluations: dict[_TestKeys, FirstEvaluations] = {}

    def add_entry(self, entry: Entry[RunEvaluated]) -> None:
        self._evaluations[_get_test_keys(entry.body)].append((entry.run, entry.number, entry.timestamp))

    def find_first_evaluations(self, evaluation: RunEvaluated) -> FirstEvaluations:
        """Return when each run was first evaluated on the test set, or on a fingerprint, of `evaluation`."""
        if (keys := _get_test_keys(evaluation)) not in self._first_evaluations:
            key_set, numbers, timestamps = set(keys), dict[int, int](), dict[int, datetime]()
            for other_keys, evaluations in self._evaluations.items():
                for run, number, timestamp in () if key_set.isdisjoint(other_keys) else evaluations:
                    numbers[run] = min(number, numbers.get(run, number))
                    timestamps[run] = min(timestamp, timestamps.get(run, timestamp))
            self._first_evaluations[keys] = FirstEvaluations(sorted(numbers.values()), sorted(timestamps.values()))
        return self._first_evaluations[keys]

    def count_runs(self, evaluation: RunEvaluated) -> int:
        return len(self.find_first_evaluations(evaluation).numbers)


def _get_test_keys(evaluation: RunEvaluated) -> _TestKeys:
    return evaluation.test_set, *evaluation.fingerprints
