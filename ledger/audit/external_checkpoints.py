"""Checkpoints that are stored outside the ledger, and the check that a log extends them."""

import json
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from typing import Any, Self

from ledger.audit.verification import Anchor, Problem, Verification
from ledger.audit.verified_view import BlobLoader
from ledger.audit.verify import describe_mismatch
from ledger.errors import EvidenceError, InputError
from ledger.schema.body import get_kind
from ledger.schema.entry import AnyEntry, AnyHeader, Entry
from ledger.schema.governance_entries import KeyPublished, ReportIssued
from ledger.schema.role_entries import RoleGranted, RoleRevoked
from ledger.schema.run_entries import CasesDecided
from ledger.state.run_state import filter_entries
from ledger.tlog.signed_notes import Checkpoint, SignedNote, Verifier

# The extension line with the signer's key, in a checkpoint of a read-only ledger, where it cannot be published.
KEY_LINE_PREFIX = "key "


@dataclass(frozen=True)
class ExternalCheckpoint:
    """A checkpoint from a checkpoint file, a report or a bundle.

    Attributes:
        source: The file name, for messages.
        note: The signed note, or None for a report that was never issued.
        report: The JSON of an issued report.
        run: The run of a bundle.
        entry_numbers: The entries in a bundle.
        problems: The problems of the file itself.
        page_digest: The digest of an HTML report that differs from this version's rendering of its embedded JSON.
    """

    source: str
    checkpoint: Checkpoint
    note: SignedNote | None
    report: dict[str, Any] | None = None
    run: int | None = None
    entry_numbers: frozenset[int] = frozenset()
    problems: tuple[Problem, ...] = ()
    page_digest: str | None = None

    @classmethod
    def parse(cls, source: str, text: str) -> Self:
        """Parse `text`: a signed note, or the JSON of a checkpoint or a report. Raise InputError for anything else."""
        try:
            if not text.lstrip().startswith("{"):
                note = SignedNote.parse(text.strip() + "\n")
                return cls(source, Checkpoint.parse(note.text), note)
            data = json.loads(text, object_pairs_hook=_reject_duplicate_keys)
            if "note" in data and "document" not in data:
                return cls.parse(source, data["note"])
            if data["issued"]:
                note = SignedNote.parse(data["issued"]["note"])
                return cls(source, Checkpoint.parse(note.text), note, data)
            fields = data["checkpoint"]
            return cls(source, Checkpoint(str(fields["origin"]), int(fields["size"]), b64decode(fields["root"])), None)
        except InputError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError:
            raise InputError(
                f"{source} contains no checkpoint. Pass a file from `trainledger checkpoint`, a bundle, or an issued "
                "report as HTML or JSON.",
                parameter="against",
            ) from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from `pairs`. A duplicate key is ambiguous: a person reads its first value, and Python its last."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def find_signing_key(note: SignedNote, entries: list[AnyEntry]) -> Entry[KeyPublished] | None:
    """Return the one of `entries` that published the key that signed `note`."""
    publications = filter_entries(entries, KeyPublished)
    return next((entry for entry in publications if _is_signed_by_any(note, [entry.body.key])), None)


def _is_signed_by_any(note: SignedNote, keys: Iterable[str]) -> bool:
    try:
        return any(note.is_signed_by(Verifier.parse(key)) for key in keys)
    except InputError:
        return False


def verify_external_checkpoints(
    verification: Verification,
    external_checkpoints: Sequence[ExternalCheckpoint],
    entries: list[AnyEntry],
    headers: Sequence[AnyHeader],
    roots: Mapping[int, bytes],
    load_blob: BlobLoader,
    *,
    is_complete_log: bool = True,
) -> Verification:
    """Return `verification` extended with the problems, notes and anchors of `external_checkpoints`.

    Args:
        verification: The result for the log alone.
        external_checkpoints: The checkpoints that the log must extend.
        entries: The log's entries. Those of runs may be omitted.
        headers: One for each entry, including the omitted ones.
        roots: The log's root at the size of each checkpoint.
        load_blob: Loads the blobs of issued reports.
        is_complete_log: False for a bundle, which contains neither every key nor the issued reports.
    """
    problems, notes, anchors = list(verification.problems), list(verification.notes), list(verification.anchors)
    log_intact = verification.log_intact
    origin = getattr(entries[0].body, "origin", None) if entries else None
    for external in external_checkpoints:
        checkpoint, source = external.checkpoint, external.source
        problems += external.problems
        if problem := _check_page(external, entries):
            problems.append(problem)
        if origin and checkpoint.origin != origin:
            problems.append(Problem("checkpoint_mismatch", f"{source} belongs to another ledger, {checkpoint.origin}."))
            log_intact = False
        elif roots.get(checkpoint.size) != checkpoint.root:
            log_size = verification.entries if is_complete_log else checkpoint.size
            problems.append(Problem("checkpoint_mismatch", describe_mismatch(source, checkpoint.size, log_size)))
            log_intact = False
        elif verification.log_intact:
            key = find_signing_key(external.note, entries) if external.note else None
            problem = _find_omitted_entry(external, headers)
            if not problem and is_complete_log:
                problem = _check_signer(external, key) or _check_report(external, entries, load_blob)
            if problem:
                problems.append(problem)
                continue
            anchors.append(Anchor(source, checkpoint.size, key.actor if key else None))
            if message := _describe_limitation(external, key, is_complete_log):
                notes.append(Problem("unsigned_checkpoint", message))
    return replace(
        verification, problems=tuple(problems), notes=tuple(notes), anchors=tuple(anchors), log_intact=log_intact
    )


def _check_page(external: ExternalCheckpoint, entries: list[AnyEntry]) -> Problem | None:
    digest = external.page_digest
    if not digest or any(digest in entry.body.pages for entry in filter_entries(entries, ReportIssued)):
        return None
    return Problem(
        "page_changed",
        f"The page in {external.source} matches neither the issued page nor this version's rendering of its embedded "
        f"data. Compare it with `trainledger report QUARTER --at {external.checkpoint.size}`.",
    )


def _find_omitted_entry(external: ExternalCheckpoint, headers: Sequence[AnyHeader]) -> Problem | None:
    """Check a bundle against `headers`. Alone, it cannot reveal that it omits last entries or role changes.

    Of the run's single decisions only the last is required, because it proves which others the bundle must have.
    """
    if not external.run:
        return None
    run_headers = [
        header for header in headers if header.run == external.run and header.number <= external.checkpoint.size
    ]
    optional_numbers = set([header.number for header in run_headers if header.kind == get_kind(CasesDecided)][:-1])
    role_kinds = get_kind(RoleGranted), get_kind(RoleRevoked)
    for header in headers:
        number = header.number
        if number > external.checkpoint.size or number in external.entry_numbers or number in optional_numbers:
            continue
        if header.run == external.run:
            return Problem("entry_missing", f"{external.source} omits entry {number} of run {external.run}.", number)
        if header.kind in role_kinds:
            return Problem("entry_missing", f"{external.source} omits entry {number}, which changes a role.", number)
    return None


def _check_signer(external: ExternalCheckpoint, key: Entry[KeyPublished] | None) -> Problem | None:
    """Check that a note is signed by `key`, a published key, or else by the first key that the note embeds."""
    note = external.note
    if note is None or key is not None:
        return None
    extension_lines = note.text.splitlines()[3:]
    embedded_keys = [line.removeprefix(KEY_LINE_PREFIX) for line in extension_lines if line.startswith(KEY_LINE_PREFIX)]
    if _is_signed_by_any(note, embedded_keys[:1]):
        return None
    return Problem("bad_signature", f"{external.source} is not signed by any key in this ledger.")


def _check_report(external: ExternalCheckpoint, entries: list[AnyEntry], load_blob: BlobLoader) -> Problem | None:
    if external.report is None:
        return None
    for entry in filter_entries(entries, ReportIssued):
        with suppress(EvidenceError, ValueError):  # A changed blob is reported as a separate problem.
            data = load_blob(entry.blobs["report"]) if entry.body.size == external.checkpoint.size else None
            # Compared as text, because True == 1 in Python.
            if data and json.dumps(json.loads(data), sort_keys=True) == json.dumps(external.report, sort_keys=True):
                return None
    return Problem("report_changed", f"{external.source} does not match any report issued in this ledger.")


def _describe_limitation(
    external: ExternalCheckpoint, key: Entry[KeyPublished] | None, is_complete_log: bool
) -> str | None:
    """Return what the comparison with `external` does not prove, or None."""
    if external.note is None or (external.report and not is_complete_log):
        reason = "that requires the ledger" if external.report else "it is not an issued report"
        return f"Only the checkpoint in {external.source} was compared, not its content: {reason}."
    if key is None:
        container = "ledger" if is_complete_log else "bundle"
        return f"No key in this {container} signed {external.source}, so it is only as trustworthy as your copy of it."
    return None
