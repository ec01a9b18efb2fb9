"""`erase`: deletes a run's stored rows, and records who requested it and why."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ledger.actions.erasure_probe import build_probe_blobs
from ledger.actions.session import Session, read_full_state
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import validate_text
from ledger.core.logger import logger
from ledger.errors import LedgerError, RuleError
from ledger.schema.run_entries import DataErased
from ledger.state.attachments import list_run_attachments
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.store import blobs
from ledger.store.purge import purge_deleted_blobs


@dataclass(frozen=True)
class ErasurePlan:
    """The effect of erasing one run's rows.

    Attributes:
        run: The run whose erasure was requested.
        digests: The blobs that each affected run loses.
        shared_with: Other runs that lose the same blobs.
        same_file: Runs that retain their own copies of rows from the same source files.
        losing_model: Runs that can no longer score.
        backups: The backups of earlier upgrades, which may still contain the rows.
        attachments: The numbers of the attachments of the run and its model that stay stored.
    """

    run: int
    digests: dict[int, tuple[str, ...]]
    shared_with: list[int]
    same_file: list[int]
    losing_model: list[int]
    backups: tuple[str, ...] = ()
    attachments: tuple[int, ...] = ()


def erase_run(
    session: Session, run_number: int, reason: str, *, with_model: bool, confirm: Callable[[ErasurePlan], None]
) -> ErasurePlan:
    """Delete the blobs that contain rows of `run_number` and, if `with_model`, those that contain its model.

    `confirm` receives the plan before anything is written, and raises to cancel the erasure. If those blobs are
    erased already, only the purge is repeated, which completes an erasure that failed or was interrupted.

    Raises:
        RuleError: The run never stored such blobs, or a live run uses them.
        StorageError: The erasure is recorded, but a copy of the blobs remains.
    """
    reason = validate_text(reason, "reason")
    view = session.read_full_view()
    state = view.state
    plan = _plan_erasure(state, run_number, with_model=with_model)
    retained_attachments = tuple(
        attachment.entry.body.attachment
        for attachment in list_run_attachments(state, state.get_run(run_number))
        if not attachment.erasure and attachment.blob.sha256 not in plan.digests[run_number]
    )
    plan = replace(plan, attachments=retained_attachments)
    if live_runs := [number for number in plan.digests if plan.digests[number] and not state.get_run(number).stop]:
        raise RuleError(f"Run {live_runs[0]} is still training on these rows. Stop it first.")
    if plan.digests[run_number]:
        confirm(replace(plan, backups=tuple(session.store.database.list_backups())))
        probes = {number: build_probe_blobs(StoredRun(view, number), plan.digests[number]) for number in plan.digests}
        _delete_blobs(session, plan, reason, probes, with_model=with_model)
    return replace(plan, backups=tuple(purge_deleted_blobs(session.store)))


def _delete_blobs(
    session: Session, plan: ErasurePlan, reason: str, probes: dict[int, dict[str, blobs.Blob]], *, with_model: bool
) -> None:
    with delete_new_backups(session), session.open_writer() as writer:
        state = read_full_state(writer.log)
        if _plan_erasure(state, plan.run, with_model=with_model).digests != plan.digests:
            raise RuleError("Another command has just stored or erased the same rows. Nothing was erased; try again.")
        for number, digests in plan.digests.items():
            writer.append(DataErased(reason=reason, digests=digests, shared=number != plan.run), number, probes[number])
        model_attachment_digests = {ref.sha256 for _, _, ref in state.iter_retained_ledger_blobs()}
        # Another run can hold the same bytes as figures, which it never releases.
        retained_digests = {
            ref.sha256
            for run in state.runs.values()
            for _, _, ref in run.iter_retained_blobs()
            if ref.sha256 not in plan.digests.get(run.number, ())
        }
        for digest in plan.digests[plan.run]:
            if digest in model_attachment_digests:
                writer.append(DataErased(reason=reason, digests=(digest,), shared=True))
            if digest not in retained_digests:
                blobs.delete_blob(writer.connection, digest)


@contextmanager
def delete_new_backups(session: Session) -> Iterator[None]:
    """Delete the backup of an upgrade that the block's write triggers, which would be a new copy of the erased rows."""
    database = session.store.database
    earlier_backups = set(database.list_backups())
    yield
    for backup in set(database.list_backups()) - earlier_backups:
        with suppress(OSError, LedgerError):  # The purge reports a backup that remains.
            database.delete_backup(backup)
            logger.warning("Deleted the backup %s, because it held the erased rows.", backup)


def _plan_erasure(state: LedgerState, run_number: int, *, with_model: bool) -> ErasurePlan:
    target = state.get_run(run_number)
    contents = ("rows", "model") if with_model else ("rows",)
    digests_to_erase = {ref.sha256 for _, _, ref in target.iter_retained_blobs() if ref.content in contents}
    digests_to_erase -= _list_figure_digests(target)
    if not digests_to_erase:
        if any(ref.content in contents for entry in target.entries for ref in entry.blobs.values()):
            return ErasurePlan(run_number, {run_number: ()}, [], [], [])
        raise RuleError(f"Run {run_number} has no stored rows{' or model' * with_model} left to erase.")
    source_digests, digests, same_file, losing_model = _list_source_digests(target), {}, [], []
    for run in state.runs.values():
        refs = [(role, ref) for _, role, ref in run.iter_retained_blobs()]
        released_digests = digests_to_erase - _list_figure_digests(run)
        erased_refs = [(role, ref) for role, ref in refs if ref.sha256 in released_digests]
        if erased_refs:
            digests[run.number] = tuple(sorted({ref.sha256 for _, ref in erased_refs}))
        if any(role in ("model", "encoding") for role, _ in erased_refs):
            losing_model.append(run.number)
        retains_rows = any(ref.content == "rows" and ref.sha256 not in digests_to_erase for _, ref in refs)
        if retains_rows and source_digests & _list_source_digests(run):
            same_file.append(run.number)
    shared_with = [number for number in digests if number != run_number]
    return ErasurePlan(run_number, digests, shared_with, same_file, losing_model)


def _list_figure_digests(run: RunState) -> set[str]:
    """Return the digests that no erasure of `run` may list, even if it also has those bytes as an attachment."""
    return {ref.sha256 for entry in run.entries for ref in entry.blobs.values() if ref.content == "figures"}


def _list_source_digests(run: RunState) -> set[str]:
    """Return the SHA-256 of each source file from which `run` retains rows."""
    tables = (getattr(entry.body, "data", None) for entry, _, ref in run.iter_retained_blobs() if ref.content == "rows")
    return {table.reading.file_sha256 for table in tables if table and table.reading.file_sha256}
