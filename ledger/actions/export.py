"""`export`: one run as a bundle that verifies and replays without the ledger."""

import json
import zipfile
from collections.abc import Callable, Mapping
from copy import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from ledger.actions.session import Session, read_record_state
from ledger.actions.withheld_data import check_entries_for_unique_values, is_free_of_cells
from ledger.audit import bundle
from ledger.audit.timestamps import select_bounding_tokens
from ledger.audit.verified_view import VerifiedView
from ledger.core.atomic_write import validate_suffix
from ledger.core.normalization import normalize_text
from ledger.errors import ReadOnlyError, RuleError
from ledger.options import FilePath
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.governance_entries import KeyPublished
from ledger.schema.role_entries import RoleGranted, RoleRevoked
from ledger.schema.timestamp_entries import TOKEN_ROLE, CheckpointTimestamped
from ledger.state.attachments import list_run_attachments
from ledger.state.ledger_state import LedgerState
from ledger.state.related_entries import list_related_entries
from ledger.state.run_state import RunState, filter_entries
from ledger.state.use import list_batch_uses
from ledger.store import blobs
from ledger.store.temporary_files import write_registered_file
from ledger.tlog.signed_notes import Checkpoint

# Packed numbers compress poorly, and deflating a large table would dominate the time of an export.
MAX_DEFLATED_BYTES = 16 << 20

type RecordRenderer = Callable[[VerifiedView], Mapping[str, bytes]]


def export_run(
    session: Session, run_number: int, output: FilePath, *, with_data: bool, render_record: RecordRenderer
) -> Checkpoint:
    """Write the bundle of `run_number` to `output`, and return the checkpoint that it is signed at.

    Args:
        with_data: Include the blobs that may contain cell values.
        render_record: Returns the human-readable files of the bundle by name, from a view of what the bundle contains.
    """
    validate_suffix(output, [".zip"])
    session.read_view(run_number).state.get_run(run_number)  # No key is published for an unknown run.
    database = session.store.database
    with write_registered_file(database, session.store.home, output) as temporary_path:
        write = partial(_write_bundle, session, run_number, temporary_path, with_data, render_record)
        return blobs.retry_after_erasure(database, write)


def _write_bundle(
    session: Session, run_number: int, path: Path, with_data: bool, render_record: RecordRenderer
) -> Checkpoint:
    try:
        signer = session.publish_key()
    except ReadOnlyError:
        raise RuleError(
            "A bundle is signed with a key that the ledger lists, and yours cannot be added to a read-only one. "
            "Export from a ledger that you may write to."
        ) from None
    with session.store.open_reader() as log:
        view = session.wrap_state(log, read_record_state(log, run_number), is_complete_log=False)
        run = view.state.get_run(run_number)
        entries = _select_entries(view.state, run, session.author.actor)
        entry_numbers = sorted({entry.number for entry in entries})
        token_entries = filter_entries(entries, CheckpointTimestamped)
        proofs = {number: [node.hex() for node in log.prove_inclusion(number)] for number in entry_numbers}
        files = {
            bundle.CHECKPOINT_FILE: signer.sign_note(view.checkpoint.to_text()).encode(),
            bundle.ENTRIES_FILE: b"".join(log.read_entry_bytes(number) + b"\n" for number in entry_numbers),
            bundle.PROOFS_FILE: json.dumps(proofs).encode(),
        }
        if token_entries:
            sizes = [entry.body.size for entry in token_entries]
            prefixes = {size: [node.hex() for node in log.prove_prefix(size)] for size in sizes}
            files[bundle.PREFIXES_FILE] = json.dumps(prefixes).encode()
    if not with_data:
        check_entries_for_unique_values(view, run)
    refs = {ref.sha256: ref for _, role, ref in run.iter_retained_blobs() if with_data or is_free_of_cells(role, ref)}
    attachments = list_run_attachments(view.state, run) if with_data else []
    refs |= {attachment.blob.sha256: attachment.blob for attachment in attachments if not attachment.erasure}

    def require_blob(ref: BlobRef) -> bytes:
        if (data := view.load_blob(ref)) is None:
            raise blobs.build_missing_error(ref.sha256)
        return data

    files |= render_record(replace(view, load_blob=lambda ref: require_blob(ref) if ref.sha256 in refs else None))
    refs |= {entry.blobs[TOKEN_ROLE].sha256: entry.blobs[TOKEN_ROLE] for entry in token_entries}
    digests = {name: sha256(data).hexdigest() for name, data in files.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        for digest, ref in refs.items():
            method = zipfile.ZIP_STORED if ref.size > MAX_DEFLATED_BYTES else zipfile.ZIP_DEFLATED
            archive.writestr(bundle.BLOB_PREFIX + digest, data := require_blob(ref), method)
            digests[bundle.BLOB_PREFIX + digest] = sha256(data).hexdigest() if ref.chain else digest
        contents = bundle.format_contents(run_number, entry_numbers, digests)
        archive.writestr(bundle.CONTENTS_FILE, signer.sign_note(contents))
    return view.checkpoint


def _select_entries(state: LedgerState, run: RunState, exporter: str) -> list[AnyEntry]:
    """Return the entries of `run`, the ledger-scoped entries about it, and the keys and roles that they need."""
    model = state.get_model(run.started.body.model)
    entries: list[AnyEntry] = [state.ledger_entries[0], *run.entries, *model.registrations]
    entries += (entry for use in list_batch_uses(state, run) for entry in use.author_entries)
    entries += list_related_entries(state, run)
    entries += select_bounding_tokens(state.ledger_entries, [entry.number for entry in entries])
    return entries + _select_authority_entries(state, entries, exporter)


def _select_authority_entries(state: LedgerState, entries: list[AnyEntry], exporter: str) -> list[AnyEntry]:
    """Return every role change, and the keys of `exporter` and of those who signed one or any of `entries`."""
    role_changes = [entry for entry in state.ledger_entries if isinstance(entry.body, RoleGranted | RoleRevoked)]
    signers = {normalize_text(entry.actor) for entry in entries + role_changes if entry.signature}
    signers.add(normalize_text(exporter))
    return [*role_changes, *(key for key in state.list_entries(KeyPublished) if normalize_text(key.actor) in signers)]
