"""The state of one run as a function of its entries."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal, cast

from ledger.core.normalization import normalize_text
from ledger.schema.body import Body
from ledger.schema.correction_entries import EntryVoided
from ledger.schema.entry import AnyEntry, BlobRef, Entry
from ledger.schema.governance_entries import ModelDeployed, ModelRetired
from ledger.schema.lifecycle_entries import RunProgress, RunStarted, RunStopped
from ledger.schema.metrics import BinaryMetrics, ConfusionMatrix, Disparity
from ledger.schema.run_entries import DataErased, Recount, RunEvaluated, RunReviewed, ShiftProposed, ThresholdShifted
from ledger.schema.subject_entries import SubjectErased, format_replacement_role
from ledger.schema.training_metadata import InitialState, TrainingResult
from ledger.state.independence import is_independent

type ApprovalStatus = Literal["none", "approved", "stale", "rejected"]
type EffectiveDatedBody = ThresholdShifted | ModelDeployed | ModelRetired
type Voids = Mapping[int, Entry[EntryVoided]]  # By the number of the voided entry.

NO_VOIDS: Voids = frozendict()


def filter_entries[B: Body](entries: Iterable[AnyEntry], body_type: type[B], voids: Voids = NO_VOIDS) -> list[Entry[B]]:
    """Return those of `entries` that have a `body_type` and are not in `voids`."""
    matches = [entry for entry in entries if isinstance(entry.body, body_type) and entry.number not in voids]
    return cast("list[Entry[B]]", matches)


def get_precedence(entry: Entry[EffectiveDatedBody]) -> tuple[date, int]:
    """Return the sort key of `entry`: the latest `effective_on` wins, then the highest entry number."""
    return entry.body.effective_on, entry.number


def find_effective_entry[B: EffectiveDatedBody](entries: Iterable[Entry[B]], as_of: date) -> Entry[B] | None:
    """Return the one of `entries` that is in effect on `as_of`, or None if none has taken effect."""
    return max((entry for entry in entries if entry.body.effective_on <= as_of), key=get_precedence, default=None)


def build_abandoned_stop(last_epoch: int | None) -> RunStopped:
    return RunStopped(result=TrainingResult(reason="abandoned", basis="observed", epoch=last_epoch))


@dataclass(frozen=True)
class GroupMeasurement:
    """The group metrics of the rows of `evaluation` at `threshold`, which is None for a model that has no threshold.

    Attributes:
        entry: The entry that recorded them: `evaluation`, or a later shift.
        recount_index: Their index in the blob "recounted_groups" of `entry`, or None if they are its blob "groups".
        is_at_effective_threshold: False if the groups were never measured at the threshold in effect.
    """

    evaluation: Entry[RunEvaluated]
    entry: AnyEntry
    recount_index: int | None
    threshold: Decimal | None
    disparity: Disparity | None
    is_at_effective_threshold: bool


@dataclass(slots=True)
class RunState:
    """`entries` are in log order and begin with the start entry. `progress` is set while no stop is recorded.

    `entries` include the voided ones, which every lookup skips. Their `blobs` are those that `subject_erasures` put
    in place of the recorded ones; `LedgerState.entries` has the entries as they are stored.
    """

    entries: list[AnyEntry]
    progress: RunProgress | None = None
    voids: Voids = NO_VOIDS
    subject_erasures: tuple[Entry[SubjectErased], ...] = field(default=(), kw_only=True)
    _erasure_cache: tuple[int, Sequence[Entry[DataErased]]] = field(default=(0, ()), init=False, compare=False)

    @property
    def number(self) -> int:
        return self.entries[0].run

    @property
    def started(self) -> Entry[RunStarted]:
        """The start entry, completed by what a callback observed in `track`. `entries` has it as it is stored."""
        entry = cast("Entry[RunStarted]", self.entries[0])
        if entry.body.source == "track" and (stopped := self.stopped) and stopped.body.observed_model:
            return copy.replace(entry, body=stopped.body.observed_model.complete_start(entry.body))
        return entry

    @property
    def stopped(self) -> Entry[RunStopped] | None:
        """The latest stop entry. A run that was wrongly recorded as abandoned may still record its real stop."""
        return self.get_latest(RunStopped)

    @property
    def stop(self) -> RunStopped | None:
        """The recorded stop, or an "abandoned" one if the process died and no later write has recorded that."""
        if stopped := self.stopped:
            return stopped.body
        return build_abandoned_stop(self.progress.epoch) if self.progress and self.progress.dead else None

    def list_entries[B: Body](self, body_type: type[B]) -> list[Entry[B]]:
        return filter_entries(self.entries, body_type, self.voids)

    def get_latest[B: Body](self, body_type: type[B]) -> Entry[B] | None:
        for entry in reversed(self.entries):
            if isinstance(entry.body, body_type) and entry.number not in self.voids:
                return cast("Entry[B]", entry)
        return None

    @property
    def initial_state(self) -> InitialState:
        """The learning rate and the initial weights: as observed during training, or else as in the start entry."""
        return (self.stop and self.stop.observed_start) or self.started.body.start

    @property
    def seed(self) -> int | None:
        """The seed: as observed during training, or else as in the start entry."""
        return self.started.body.seed if not self.stop or self.stop.observed_seed is None else self.stop.observed_seed

    @property
    def initial_threshold(self) -> Decimal | None:
        """The threshold before any shift, or None if the run has no model that decides by a threshold."""
        stop = self.stop
        if stop and (stop.has_custom_decision_rule or not stop.has_model):
            return None
        return stop.threshold if stop and stop.threshold is not None else self.started.body.threshold

    def get_effective_shift(self, as_of: date) -> Entry[ThresholdShifted] | None:
        return find_effective_entry(self.list_entries(ThresholdShifted), as_of)

    def get_effective_threshold(self, as_of: date) -> Decimal | None:
        shift = self.get_effective_shift(as_of)
        return shift.body.threshold if shift else self.initial_threshold

    def list_thresholds_from(self, first_day: date) -> list[Decimal]:
        """Return the distinct thresholds in effect on `first_day` or scheduled after it, in ascending order."""
        days = {first_day, *(max(first_day, shift.body.effective_on) for shift in self.list_entries(ThresholdShifted))}
        return sorted({threshold for day in days if (threshold := self.get_effective_threshold(day)) is not None})

    def get_test_confusion(self, threshold: Decimal | None) -> ConfusionMatrix | None:
        """Return the latest evaluation's confusion matrix at `threshold`, if it or a later shift counted one."""
        evaluation = self.get_latest(RunEvaluated)
        if evaluation is None or not isinstance(metrics := evaluation.body.metrics, BinaryMetrics):
            return None
        matrices = {recount.threshold: recount.confusion for _, _, recount in self._iter_recounts(evaluation)}
        matrices[metrics.threshold] = metrics.confusion
        for shift in self.list_entries(ThresholdShifted):
            for impact in shift.body.impacts:
                if impact.evaluation == evaluation.number and not impact.is_partial:
                    matrices |= {shift.body.previous: impact.before, shift.body.threshold: impact.after}
        return None if threshold is None else matrices.get(threshold)

    def _iter_recounts(self, evaluation: Entry[RunEvaluated]) -> Iterator[tuple[AnyEntry, int, Recount]]:
        """Yield each recount of `evaluation`, after the entry that has it and its index there."""
        for index, recount in enumerate(evaluation.body.recounts):
            yield evaluation, index, recount
        for shift in self.list_entries(ThresholdShifted):
            for index, recount in enumerate(shift.body.recounts):
                if recount.evaluation == evaluation.number:
                    yield shift, index, recount

    def list_group_evaluations(self) -> list[Entry[RunEvaluated]]:
        """Return the latest evaluation by each group column."""
        evaluations = self.list_entries(RunEvaluated)
        by_column = {normalize_text(entry.body.group_column): entry for entry in evaluations if entry.body.group_column}
        return list(by_column.values())

    def get_group_measurement(self, evaluation: Entry[RunEvaluated], as_of: date) -> GroupMeasurement:
        """Return the groups of `evaluation` at the threshold of `as_of`, or at its own if never measured there."""
        body, threshold = evaluation.body, self.get_effective_threshold(as_of)
        own_threshold = body.metrics.threshold if isinstance(body.metrics, BinaryMetrics) else None
        if own_threshold != threshold:
            for entry, index, recount in self._iter_recounts(evaluation):
                if recount.threshold == threshold:
                    return GroupMeasurement(evaluation, entry, index, threshold, recount.disparity, True)
        return GroupMeasurement(evaluation, evaluation, None, own_threshold, body.disparity, own_threshold == threshold)

    def get_approval_status(self, as_of: date = date.max) -> ApprovalStatus:
        """Return the latest review's status. A change that it does not cover makes it stale if effective by `as_of`."""
        review = self.get_latest(RunReviewed)
        if review is None:
            return "none"
        if not review.body.approved:
            return "rejected"
        return "stale" if self.list_unreviewed_changes(review, as_of) else "approved"

    def list_unreviewed_changes(self, review: Entry[RunReviewed], as_of: date = date.max) -> list[AnyEntry]:
        """Return the shifts that `review` does not bind and the voids of those it binds, if effective by `as_of`."""
        shifts = (shift for shift in self.list_entries(ThresholdShifted) if shift.number not in review.body.shifts)
        changes: list[AnyEntry] = [shift for shift in shifts if shift.body.effective_on <= as_of]
        changes += [
            self.voids[shift.number]
            for shift in self.list_bound_shifts(review)
            if shift.number in self.voids and shift.body.effective_on <= as_of
        ]
        return sorted(changes, key=lambda entry: entry.number)

    def list_bound_shifts(self, review: Entry[RunReviewed]) -> list[Entry[ThresholdShifted]]:
        """Return the shifts that `review` binds.

        A void removes one from them if it is independent, or if it leaves the reviewed threshold in force.
        """
        return [
            shift
            for shift in filter_entries(self.entries, ThresholdShifted)
            if shift.number in review.body.shifts
            and not (
                (void := self.voids.get(shift.number))
                and (
                    self.get_effective_threshold(shift.body.effective_on) == review.body.threshold
                    or is_independent(void, [self.get_shift_author(shift), *self.list_author_entries()])
                )
            )
        ]

    def list_pending_proposals(self) -> list[Entry[ShiftProposed]]:
        """Return the proposals that are neither adopted nor voided."""
        adopted_numbers = {shift.body.proposal for shift in filter_entries(self.entries, ThresholdShifted)}
        return [proposal for proposal in self.list_entries(ShiftProposed) if proposal.number not in adopted_numbers]

    def get_shift_author(self, shift: Entry[ThresholdShifted]) -> AnyEntry:
        """Return the entry of whoever made `shift`: the proposal that it adopts, or else `shift` itself."""
        if shift.body.proposal is None:
            return shift
        return next((entry for entry in self.entries if entry.number == shift.body.proposal), shift)

    def list_author_entries(self) -> list[AnyEntry]:
        """Return the entries whose actors may not approve this run."""
        shifts = (shift for shift in self.list_entries(ThresholdShifted) if shift.body.proposal is None)
        return [self.started, *shifts, *self.list_entries(ShiftProposed)]

    def get_blob_ref(self, role: str) -> BlobRef | None:
        """Return the blob with `role` in the start entry or the stop entry."""
        stopped = self.stopped
        return self.started.blobs.get(role) or (stopped.blobs.get(role) if stopped else None)

    def apply_subject_erasure(self, erasure: Entry[SubjectErased]) -> None:
        """Make `entries` reference the replacement blobs of `erasure`, which changes this run."""
        self.subject_erasures += (erasure,)
        for index, entry in enumerate(self.entries):
            replacements = {
                change.role: erasure.blobs[change.replacement_role]
                for change in erasure.body.changes
                if change.entry == entry.number and change.replacement_role in erasure.blobs
            }
            if replacements:
                self.entries[index] = copy.replace(entry, blobs=entry.blobs | replacements)

    def count_erased_rows(self, entry: AnyEntry) -> int:
        """Return how many rows `subject erase` has removed from the table of `entry`."""
        changes = (change for erasure in self.subject_erasures for change in erasure.body.changes)
        return sum(change.row_count for change in changes if change.entry == entry.number)

    def has_erased_training_rows(self) -> bool:
        """Return whether `erase` or `subject erase` has removed any of the rows that a replay needs."""
        refs = (self.started.blobs.get(role) for role in ("table", "inputs"))
        return self.count_erased_rows(self.started) > 0 or any(ref and self.find_erasure(ref) for ref in refs)

    def is_blob_replaced(self, entry: AnyEntry, role: str) -> bool:
        """Return whether `subject erase` has replaced the blob with `role` of `entry`."""
        return any(format_replacement_role(entry.number, role) in erasure.blobs for erasure in self.subject_erasures)

    def find_erasure(self, blob: BlobRef, after: int = 0) -> Entry[DataErased | SubjectErased] | None:
        """Return the first erasure that deleted `blob`, with no replacement, after the entry number `after`."""
        for erasure in self.subject_erasures:
            if erasure.number > after and any(
                (change.run, change.sha256) == (self.number, blob.sha256)
                and change.replacement_role not in erasure.blobs
                for change in erasure.body.changes
            ):
                return erasure
        entry_count, erasures = self._erasure_cache  # A scan for each blob would be quadratic in the run's entries.
        if entry_count != len(self.entries):
            erasures = self.list_entries(DataErased)
            self._erasure_cache = len(self.entries), erasures
        return next((entry for entry in erasures if entry.number > after and blob.sha256 in entry.body.digests), None)

    def iter_retained_blobs(self) -> Iterator[tuple[AnyEntry, str, BlobRef]]:
        """Yield the entry, the role and the reference of each blob that no later entry erased."""
        for entry in self.entries:
            for role, blob in entry.blobs.items():
                if not self.find_erasure(blob, after=entry.number):
                    yield entry, role, blob
