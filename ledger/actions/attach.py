"""`attach` and `attachment`: store, save and erase files, whose content is never interpreted."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ledger.actions.erase import delete_new_backups
from ledger.actions.scoped_reads import find_model_runs
from ledger.actions.session import Session, read_full_state, read_state
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_int, validate_model_name, validate_optional_text, validate_text
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.core.paths import expand_path
from ledger.core.redaction import redact_secrets
from ledger.errors import InputError, Parameter, RuleError, UnavailableError
from ledger.options import FilePath
from ledger.schema.correction_entries import ATTACHMENT_ROLE, FileAttached
from ledger.schema.entry import NO_RUN
from ledger.schema.run_entries import DataErased
from ledger.state.attachments import Attachment, list_attachments
from ledger.state.index_keys import ATTACHMENT_RUNS_KEY
from ledger.state.ledger_state import LedgerState
from ledger.store import blobs
from ledger.store.entry_index import find_values
from ledger.store.purge import purge_deleted_blobs
from ledger.store.reader import LogReader
from ledger.store.temporary_files import write_registered_file

MAX_ATTACHMENT_BYTES = 2 << 30
_CASE_LINE_PREFIX = re.compile(rb'\{"entry":([1-9][0-9]{0,17}),"salt":')  # Of a `CaseLine`.


def _read_attachment_state(log: LogReader, *run_numbers: int) -> LedgerState:
    """Return a state that has every attachment, and the runs `run_numbers`."""
    return read_state(log, *run_numbers, *find_values(log, ATTACHMENT_RUNS_KEY))


def read_attachment_view(session: Session) -> VerifiedView:
    """Return a view that has every attachment."""
    return session.read_partial_view(_read_attachment_state)


def attach_file(session: Session, target: int | str, file: FilePath, title: str | None) -> Attachment:
    """Store `file` for the run numbered `target`, or for the model named `target`."""
    title, path = validate_optional_text(title, "title"), expand_path(file, "file")
    blob = blobs.Blob.from_content(content := _read_file(session, path), "attachment")
    file_name = redact_secrets(os.fsencode(path.name).decode(errors="replace"))
    with session.open_writer() as writer:
        if _is_segment_key(writer.log, content, blob.ref.sha256):
            raise RuleError(f"{path} is a line of this ledger's single decisions. Attach the bundle that has it.")
        if isinstance(target, int):
            state = _read_attachment_state(writer.log, target)
            run_number, model = target, state.get_run(target).started.body.model
        else:
            name = validate_model_name(target, "target")
            state = _read_attachment_state(writer.log, *find_model_runs(writer.log, name)[:1])
            run_number, model = NO_RUN, _resolve_model_name(state, name)
        number = len(list_attachments(state)) + 1
        body = FileAttached(attachment=number, file_name=file_name, title=title, model=None if run_number else model)
        return Attachment(writer.append(body, run_number, {ATTACHMENT_ROLE: blob}), model, None, None)


def _is_segment_key(log: LogReader, content: bytes, digest: str) -> bool:
    """Return whether `content` is the first line of a segment, whose `digest` is the key of all of its lines."""
    match = _CASE_LINE_PREFIX.match(content)
    if match is None or (number := int(match[1])) > log.size:
        return False
    return any(ref.chain and ref.sha256 == digest for ref in log.read_entry(number).blobs.values())


def _read_file(session: Session, path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(t"{Parameter('file')} must be an existing regular file, got {path}.")
        if session.path and session.path.exists() and path.samefile(session.path):
            raise InputError(t"{Parameter('file')} is the ledger itself: {path}. Name another file.")
        if session.store.home and path.resolve().is_relative_to((session.store.home / "keys").resolve()):
            raise InputError(t"{Parameter('file')} is a private key: {path}. A ledger must not store one.")
        if (size := path.stat().st_size) > MAX_ATTACHMENT_BYTES:
            raise InputError(
                t"{Parameter('file')} has {size:,} bytes; the limit is {MAX_ATTACHMENT_BYTES:,}. Attach it in parts."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", parameter="file") from None


def _resolve_model_name(state: LedgerState, name: str) -> str:
    """Return `name` as the ledger spells it. The model must be registered, be deployed or have a run."""
    key = normalize_text(name)
    if key in state.models:
        return state.models[key].name
    for run in state.runs.values():
        if normalize_text(run.started.body.model) == key:
            return run.started.body.model
    raise InputError(
        t'{Parameter("target")} must be a run number or a model in this ledger, got "{name}". '
        t"`trainledger runs` lists both."
    )


def _get_attachment(state: LedgerState, number: int) -> Attachment:
    attachments = list_attachments(state)
    if validate_int(number, "attachment") > len(attachments):
        raise InputError(
            f"There is no attachment {number}. `trainledger attachment list` lists them.", parameter="attachment"
        )
    return attachments[number - 1]


def load_attachment(view: VerifiedView, number: int) -> tuple[Attachment, bytes]:
    """Return attachment `number` of `view` and its content, after checking its digest.

    Raises:
        UnavailableError: The attachment was erased.
    """
    attachment = _get_attachment(view.state, number)
    if erasure := attachment.erasure:
        raise UnavailableError(f'Attachment {number} was erased by "{erasure.actor}" in entry {erasure.number}.')
    if (content := view.load_blob(attachment.blob)) is None:
        raise blobs.build_missing_error(attachment.blob.sha256)
    return attachment, content


def save_attachment(session: Session, number: int, output: FilePath) -> Attachment:
    """Write attachment `number` to `output`, after checking its digest.

    Raises:
        UnavailableError: The attachment was erased.
    """
    database = session.store.database

    def write_content(path: Path) -> Attachment:
        attachment, content = load_attachment(read_attachment_view(session), number)
        path.write_bytes(content)
        return attachment

    with write_registered_file(database, session.store.home, output) as temporary_path:
        attachment = blobs.retry_after_erasure(database, partial(write_content, temporary_path))
    if void := attachment.void:
        logger.warning('Attachment %d was voided by "%s" in entry %d.', number, void.actor, void.number)
    return attachment


def erase_attachment(
    session: Session, number: int, reason: str, confirm: Callable[[list[Attachment]], None]
) -> list[Attachment]:
    """Delete the content of attachment `number`, and return every attachment that lost it.

    `confirm` receives those attachments before anything is written, and raises to cancel. If the content is erased
    already, only the purge is repeated.

    Raises:
        RuleError: An entry that is not an attachment stores the same bytes.
        StorageError: The erasure is recorded, but a copy of the content remains.
    """
    reason = validate_text(reason, "reason")
    state = session.read_full_view().state
    attachment = _get_attachment(state, number)
    digest = attachment.blob.sha256
    if attachment.erasure is None:
        confirm(copies := _list_erasable_copies(state, digest))
        with delete_new_backups(session), session.open_writer() as writer:
            if _list_erasable_copies(read_full_state(writer.log), digest) != copies:
                raise RuleError("Another command has just changed these attachments. Nothing was erased; try again.")
            for run_number in sorted({copy.entry.run for copy in copies}):
                is_shared = run_number != attachment.entry.run
                writer.append(DataErased(reason=reason, digests=(digest,), shared=is_shared), run_number)
            blobs.delete_blob(writer.connection, digest)
        state = read_attachment_view(session).state
    purge_deleted_blobs(session.store)
    return [copy for copy in list_attachments(state) if copy.blob.sha256 == digest and copy.erasure]


def _list_erasable_copies(state: LedgerState, digest: str) -> list[Attachment]:
    """Return the stored attachments with `digest`, or raise RuleError if another kind of entry retains that blob."""
    references = [(entry, blob) for entry, _, blob in state.iter_retained_ledger_blobs()]
    references += [(entry, blob) for run in state.runs.values() for entry, _, blob in run.iter_retained_blobs()]
    for entry, blob in references:
        if blob.sha256 == digest and blob.content != "attachment":
            remedy = (
                "That blob is never erased."
                if blob.content == "figures"
                else f"`trainledger erase {entry.run}{' --with-model' * (blob.content == 'model')}` erases both."
            )
            raise RuleError(f"Entry {entry.number} ({entry.kind}) stores the same bytes as this attachment. {remedy}")
    return [copy for copy in list_attachments(state) if copy.blob.sha256 == digest and not copy.erasure]
