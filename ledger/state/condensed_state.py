"""The state of a long log without its plain experiments, on which no flag, finding or model status depends."""

from bisect import bisect_right
from collections import defaultdict
from operator import attrgetter
from threading import Lock

from ledger.core.normalization import normalize_text
from ledger.schema.entry import NO_RUN, AnyEntry
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.subject_entries import SubjectErased
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState

_get_number = attrgetter("number")


class StateCondenser:
    """An index of one growing log, which threads may share. Each call reads only the entries that are new to it.

    A run is omitted if it has only a start, an ordinary stop and evaluations, no other entry names it, and it is
    neither an author's first nor among the latest of its model. A flag rule that reads such a run must extend
    `_index_entry`. Runs on a test set must be counted in the complete state.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._last_entry: AnyEntry | None = None
        self._retained_runs: set[int] = set()
        self._unstopped_runs: set[int] = set()
        self._author_keys: set[tuple[object, ...]] = set()
        self._runs_by_model = defaultdict[str, list[int]](list)
        self._author_entries: tuple[AnyEntry, ...] = ()  # The first entry with each of `_author_keys`.
        self._has_clock_stepped_back = False

    def list_run_numbers(self, state: LedgerState) -> dict[str, list[int]]:
        """Return the runs of `state` in order, by normalized model name."""
        with self._lock:
            self._index_state(state)
            last_run = next(reversed(state.runs), NO_RUN)
            return {
                model: numbers[:count]
                for model, numbers in self._runs_by_model.items()
                if (count := bisect_right(numbers, last_run))
            }

    def condense(self, state: LedgerState) -> LedgerState:
        """Return `state`, which must have every run, without the plain experiments."""
        numbers: set[int] = set()
        for model_runs in self.list_run_numbers(state).values():
            finished_runs = (number for number in reversed(model_runs) if has_model(state.runs[number]))
            numbers |= {model_runs[-1], next(finished_runs, NO_RUN)}
        with self._lock:
            # The dates of flags then depend on every entry, and `state` may predate the stops that were indexed.
            if self._has_clock_stepped_back or self._last_entry is not state.entries[-1]:
                return state
            numbers |= self._retained_runs | self._unstopped_runs
        runs = [state.runs[number] for number in sorted(numbers) if number in state.runs]
        # A run's own entries have the blobs that a subject erasure substituted, so the stored ones are looked up.
        run_entries = filter(None, (state.find_entry(entry.number) for run in runs for entry in run.entries))
        entries = {entry.number: entry for entry in (*state.ledger_entries, *run_entries, *self._author_entries)}
        condensed_state = LedgerState(sorted(entries.values(), key=_get_number))
        condensed_state.runs = {run.number: run for run in runs}
        return condensed_state

    def _index_state(self, state: LedgerState) -> None:
        size = self._last_entry.number if self._last_entry else 0
        for entry in state.entries[bisect_right(state.entries, size, key=_get_number) :]:
            self._index_entry(entry)

    def _index_entry(self, entry: AnyEntry) -> None:
        body = entry.body
        if self._last_entry and entry.timestamp < self._last_entry.timestamp:
            self._has_clock_stepped_back = True
        self._last_entry = entry
        if (author_key := (entry.actor, entry.account, entry.host, type(body))) not in self._author_keys:
            self._author_keys.add(author_key)
            self._author_entries += (entry,)
            self._retained_runs.add(entry.run)
        if type(body) is RunStarted:
            self._runs_by_model[normalize_text(body.model)].append(entry.run)
            self._unstopped_runs.add(entry.run)
        elif type(body) is RunStopped and body.result.reason != "abandoned":
            self._unstopped_runs.discard(entry.run)
        elif type(body) is SubjectErased:
            self._retained_runs.update(change.run for change in body.changes)
        elif type(body) is not RunEvaluated:
            self._retained_runs.add(entry.run or getattr(body, "run", None) or NO_RUN)


def has_model(run: RunState) -> bool:
    """Return whether `run` has ended with something to review."""
    return run.stopped is not None and run.stopped.body.has_model
