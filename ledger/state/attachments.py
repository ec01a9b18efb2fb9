"""The files that are attached to runs and models."""

from dataclasses import dataclass

from ledger.core.normalization import normalize_text
from ledger.schema.correction_entries import ATTACHMENT_ROLE, EntryVoided, FileAttached
from ledger.schema.entry import AnyEntry, BlobRef, Entry
from ledger.schema.run_entries import DataErased
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState, filter_entries

_ATTACHMENT_KINDS = frozenset({FileAttached, DataErased})


@dataclass(frozen=True)
class Attachment:
    """A file of `model` or of one of its runs. It is stored until its `erasure`, even after a `void`."""

    entry: Entry[FileAttached]
    model: str
    void: Entry[EntryVoided] | None
    erasure: Entry[DataErased] | None

    @property
    def blob(self) -> BlobRef:
        return self.entry.blobs[ATTACHMENT_ROLE]


def _build_attachments(state: LedgerState, entries: list[AnyEntry]) -> list[Attachment]:
    erasures = filter_entries(entries, DataErased)
    attachments = []
    for entry in filter_entries(entries, FileAttached):
        digest = entry.blobs[ATTACHMENT_ROLE].sha256
        later_erasures = (erasure for erasure in erasures if erasure.run == entry.run and erasure.number > entry.number)
        erasure = next((erasure for erasure in later_erasures if digest in erasure.body.digests), None)
        model = entry.body.model or state.get_run(entry.run).started.body.model
        attachments.append(Attachment(entry, model, state.voids.get(entry.number), erasure))
    return attachments


def list_attachments(state: LedgerState) -> list[Attachment]:
    """Return every attachment in `state` in log order, including the voided and the erased ones."""
    entries = [entry for entry in state.entries if type(entry.body) in _ATTACHMENT_KINDS]
    return _build_attachments(state, entries)


def list_run_attachments(state: LedgerState, run: RunState) -> list[Attachment]:
    """Return the attachments of `run` and of its model in log order, including the voided and the erased ones."""
    model = normalize_text(run.started.body.model)
    attachments = _build_attachments(state, state.ledger_entries) + _build_attachments(state, run.entries)
    return sorted(
        (attachment for attachment in attachments if normalize_text(attachment.model) == model),
        key=lambda attachment: attachment.entry.number,
    )


def list_reviewable_numbers(state: LedgerState, run: RunState) -> tuple[int, ...]:
    """Return the entry numbers of the attachments that a review of `run` binds: those neither voided nor erased."""
    attachments = list_run_attachments(state, run)
    return tuple(attachment.entry.number for attachment in attachments if not (attachment.void or attachment.erasure))
