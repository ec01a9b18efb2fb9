"""The state of a ledger as a function of its entries."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from itertools import pairwise
from math import inf
from operator import attrgetter
from typing import cast
from zoneinfo import ZoneInfo

from ledger.core.normalization import normalize_text
from ledger.errors import InputError
from ledger.schema.body import Body
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.decision_segments import continues_segment, drop_intermediate_decisions
from ledger.schema.entry import NO_RUN, AnyEntry, BlobRef, Entry
from ledger.schema.governance_entries import (
    FindingOpened,
    KeyPublished,
    LedgerCreated,
    ModelDeployed,
    ModelRegistered,
    ModelRetired,
    Policy,
    PolicySet,
)
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.run_entries import BatchScored, CasesDecided, RunEvaluated
from ledger.schema.subject_entries import SubjectErased
from ledger.state.findings import Finding, build_findings
from ledger.state.independence import is_same_person
from ledger.state.run_state import EffectiveDatedBody, RunState, filter_entries, find_effective_entry, get_precedence
from ledger.tlog.run_links import get_link

type ModelChange = Entry[ModelDeployed | ModelRetired]

_EFFECTIVE_DATED_TYPES = EffectiveDatedBody.__value__


@dataclass
class ModelState:
    """The entries about one model. `changes` are its deployments and retirements, in log order."""

    name: str
    registrations: list[Entry[ModelRegistered]] = field(default_factory=list)
    changes: list[ModelChange] = field(default_factory=list)

    @property
    def registration(self) -> ModelRegistered | None:
        return self.registrations[-1].body if self.registrations else None

    def list_ordered_changes(self) -> list[ModelChange]:
        return sorted(self.changes, key=get_precedence)

    def get_effective_change(self, as_of: date) -> ModelChange | None:
        return find_effective_entry(self.changes, as_of)

    def get_effective_deployment(self, as_of: date) -> Entry[ModelDeployed] | None:
        change = self.get_effective_change(as_of)
        return cast("Entry[ModelDeployed]", change) if change and isinstance(change.body, ModelDeployed) else None

    def list_superseding_changes(self, run: int, as_of: date) -> list[ModelChange]:
        """Return the changes, effective by `as_of`, that ended a deployment of `run`."""
        changes = (change for change in self.list_ordered_changes() if change.body.effective_on <= as_of)
        return [
            successor
            for change, successor in pairwise(changes)
            if isinstance(change.body, ModelDeployed) and change.body.run == run
        ]


def _index_test_keys(entries: Iterable[AnyEntry]) -> dict[str, set[int]]:
    """Return the runs that `entries` evaluate, by test set and by fingerprint."""
    runs: dict[str, set[int]] = {}
    for entry in entries:
        if isinstance(entry.body, RunEvaluated):
            for key in (entry.body.test_set, *entry.body.fingerprints):
                runs.setdefault(key, set()).add(entry.run)
    return runs


class LedgerState:
    """An index of `entries`, which must include every ledger-scoped entry but may include only some runs.

    `entries` and `ledger_entries` include the voided ones. The lookups skip them, except `find_entry` and
    `count_runs_on_test_set`. `voids` maps the number of each voided entry to its void. Of the single decisions, a
    run's `entries` have only the last entry of each segment, which has its totals.
    """

    def __init__(self, entries: Iterable[AnyEntry]) -> None:
        self.entries = list(entries)
        self.unfiltered_state: LedgerState | None = None  # Set by `build_state_as_of`.
        self.ledger_entries: list[AnyEntry] = []
        self.runs: dict[int, RunState] = {}
        self.voids: dict[int, Entry[EntryVoided]] = {}
        self._index_entries(self.entries)

    def _index_entries(self, entries: list[AnyEntry]) -> None:
        for entry in entries:
            if type(entry.body) is EntryVoided:
                self.voids[entry.body.target] = cast("Entry[EntryVoided]", entry)
            if entry.run == NO_RUN:
                self.ledger_entries.append(entry)
                if type(entry.body) is SubjectErased:
                    for number in {change.run for change in entry.body.changes} & self.runs.keys():
                        self.runs[number].apply_subject_erasure(cast("Entry[SubjectErased]", entry))
            elif entry.run in self.runs:
                run_entries = self.runs[entry.run].entries
                if type(entry.body) is CasesDecided and run_entries[-1].number >= min(
                    entry.body.authors, default=entry.number
                ):
                    run_entries.pop()  # An earlier entry of the same segment.
                run_entries.append(entry)
            elif isinstance(entry.body, RunStarted):
                self.runs[entry.run] = RunState([entry], None, self.voids)

    def build_extended_state(self, new_entries: list[AnyEntry]) -> LedgerState:
        """Return the state of `entries` followed by `new_entries`, without intermediate decisions.

        This state is not changed. The new one shares the runs that have no new entry.
        """
        first_number = min((get_link(entry.links, 0) for entry in new_entries if continues_segment(entry)), default=inf)
        index = bisect_left(self.entries, first_number, key=attrgetter("number"))
        entries = self.entries[:index] + drop_intermediate_decisions(self.entries[index:] + new_entries)
        if any(isinstance(entry.body, EntryVoided | SubjectErased) for entry in new_entries):
            return LedgerState(entries)  # These change runs other than their own.
        state = LedgerState(())
        state.entries, state.ledger_entries = entries, self.ledger_entries.copy()
        state.runs, state.voids = self.runs.copy(), self.voids
        for number in {entry.run for entry in new_entries} & self.runs.keys():
            state.runs[number] = replace(self.runs[number], entries=self.runs[number].entries.copy(), progress=None)
        state._index_entries(new_entries)
        if (runs := vars(self).get("_runs_by_test_key")) is not None:
            new_runs = _index_test_keys(new_entries)
            state._runs_by_test_key = runs | {key: runs.get(key, set()) | new_runs[key] for key in new_runs}
        return state

    def list_entries[B: Body](self, body_type: type[B]) -> list[Entry[B]]:
        """Return the ledger-scoped entries of `body_type`."""
        return filter_entries(self.ledger_entries, body_type, self.voids)

    def list_all_entries[B: Body](self, body_type: type[B]) -> list[Entry[B]]:
        """Return the entries of `body_type`, of every scope."""
        return filter_entries(self.entries, body_type, self.voids)

    def find_entry(self, number: int) -> AnyEntry | None:
        """Return entry `number`, even if it is voided, or None if this state does not have it."""
        index = bisect_left(self.entries, number, key=attrgetter("number"))
        return next((entry for entry in self.entries[index : index + 1] if entry.number == number), None)

    def iter_retained_ledger_blobs(self) -> Iterator[tuple[AnyEntry, str, BlobRef]]:
        """Yield what `RunState.iter_retained_blobs` does, for the ledger-scoped entries.

        The replacement blobs of a subject erasure are omitted, because their runs retain them.
        """
        entries = [entry for entry in self.ledger_entries if type(entry.body) is not SubjectErased]
        return RunState(entries).iter_retained_blobs()

    def get_run(self, number: int) -> RunState:
        """Return run `number`, or raise InputError if there is none."""
        if number not in self.runs:
            raise InputError(
                f"There is no run {number} in this ledger. `trainledger runs` lists them.",
                parameter="run",
                code="unknown_run",
                details={"run": number},
            )
        return self.runs[number]

    @property
    def settings(self) -> LedgerCreated:
        return cast("LedgerCreated", self.ledger_entries[0].body)

    @cached_property
    def timezone(self) -> ZoneInfo:
        return ZoneInfo(self.settings.timezone)

    def to_local_date(self, timestamp: datetime) -> date:
        """Return the date of `timestamp` in the ledger's time zone, regardless of the system's."""
        return timestamp.astimezone(self.timezone).date()

    def count_backdated_days(self, entry: Entry[EffectiveDatedBody]) -> int:
        return max(0, (self.to_local_date(entry.timestamp) - entry.body.effective_on).days)

    @cached_property
    def policy(self) -> Policy:
        changes = self.list_entries(PolicySet)
        return changes[-1].body.policy if changes else self.settings.policy

    @cached_property
    def models(self) -> dict[str, ModelState]:
        """The registered or deployed models, by normalized name."""
        models: dict[str, ModelState] = {}
        for entry in self.ledger_entries:
            if (
                isinstance(entry.body, ModelRegistered | ModelDeployed | ModelRetired)
                and entry.number not in self.voids
            ):
                model = models.setdefault(normalize_text(entry.body.model), ModelState(entry.body.model))
                if isinstance(entry.body, ModelRegistered):
                    model.registrations.append(cast("Entry[ModelRegistered]", entry))
                else:
                    model.changes.append(cast("ModelChange", entry))
        return models

    def get_model(self, name: str) -> ModelState:
        """Look up `name` case-insensitively. A model that is neither registered nor deployed has an empty state."""
        return self.models.get(normalize_text(name)) or ModelState(name)

    def get_active_deployments(self, as_of: date) -> dict[int, Entry[ModelDeployed]]:
        """Return the deployments in effect on `as_of`, by run number."""
        deployments = (model.get_effective_deployment(as_of) for model in self.models.values())
        return {deployment.body.run: deployment for deployment in deployments if deployment}

    @cached_property
    def findings(self) -> dict[int, Finding]:
        return build_findings(self.ledger_entries, self.list_finding_authors)

    def list_finding_runs(self, finding: FindingOpened, before: int) -> set[int]:
        """Return the run of `finding` or, if it is about a model, the runs deployed before entry `before`."""
        if finding.run is not None or finding.model is None:
            return set(filter(None, [finding.run]))
        changes = self.get_model(finding.model).changes
        return {entry.body.run for entry in changes if isinstance(entry.body, ModelDeployed) and entry.number < before}

    def list_clearance_runs(self, model: str | None = None) -> set[int]:
        """Return the runs whose trainers decide whether the closures and amendments of findings are valid.

        With `model`, only the findings that name that model count.
        """
        return {
            number
            for finding in self.findings.values()
            if model is None or normalize_text(finding.opened.body.model or "") == normalize_text(model)
            for clearance in finding.clearances
            for number in self.list_finding_runs(finding.opened.body, clearance.number)
        }

    def list_finding_authors(self, finding: FindingOpened, before: int) -> list[AnyEntry]:
        """Return the entries before entry `before` that trained or shifted one of the runs of `finding`."""
        runs = (self.runs[number] for number in sorted(self.list_finding_runs(finding, before)) if number in self.runs)
        return [entry for run in runs for entry in run.list_author_entries() if entry.number < before]

    @cached_property
    def first_entries(self) -> list[AnyEntry]:
        """The first entry of each kind by each actor, OS account and host, in log order."""
        entries: dict[tuple[object, ...], AnyEntry] = {}
        for entry in self.entries:
            entries.setdefault((entry.actor, entry.account, entry.host, type(entry.body)), entry)
        return list(entries.values())

    def list_first_entries(self, names: Iterable[str]) -> list[AnyEntry]:
        """Return the `first_entries` of the actors `names`, which show the OS accounts that they used."""
        return [entry for name in names for entry in self.first_entries if is_same_person(entry.actor, name)]

    @cached_property
    def _runs_by_test_key(self) -> dict[str, set[int]]:
        return _index_test_keys(self.entries)

    def count_runs_on_test_set(self, evaluation: RunEvaluated) -> int:
        """Return the number of runs with an evaluation that shares the test set or a fingerprint of `evaluation`."""
        keys = (evaluation.test_set, *evaluation.fingerprints)
        return len({run for key in keys for run in self._runs_by_test_key.get(key, ())})

    def get_published_key(self, actor: str) -> str | None:
        """Return the latest verifier key that `actor` published."""
        name = normalize_text(actor)
        keys = [entry.body.key for entry in self.list_entries(KeyPublished) if normalize_text(entry.actor) == name]
        return keys[-1] if keys else None

    def build_state_as_of(self, as_of: date, *, include_backdated: bool) -> LedgerState:
        """Return the state of the entries recorded by the end of `as_of`.

        With `include_backdated`, it also has the entries that were recorded later but took effect by `as_of`.
        """

        def is_included(entry: AnyEntry) -> bool:
            body = entry.body
            if include_backdated and isinstance(body, _EFFECTIVE_DATED_TYPES) and body.effective_on <= as_of:
                return True
            return entry.number == 1 or self.to_local_date(entry.timestamp) <= as_of

        state = LedgerState(filter(is_included, self.entries))
        # A clock that was set back can date a batch before the start of its run, which must not hide the batch.
        batches = (entry for entry in state.entries if isinstance(entry.body, BatchScored | CasesDecided))
        if missing_runs := {batch.run for batch in batches} - state.runs.keys():
            state = LedgerState(
                entry
                for entry in self.entries
                if is_included(entry) or (entry.run in missing_runs and isinstance(entry.body, RunStarted | RunStopped))
            )
        state.unfiltered_state = self.unfiltered_state or self
        for number, run in state.runs.items():
            if progress := self.runs[number].progress:
                state.runs[number] = replace(run, progress=progress)
        return state
