"""The actions of `subject show` and `subject erase`."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral

from ledger.actions.erase import delete_new_backups
from ledger.actions.explain import explain_case, group_runs_by_model
from ledger.actions.session import Session, list_retained_digests, read_full_state
from ledger.actions.subject.derived_blobs import PlannedChange
from ledger.actions.subject.plan import SubjectPlan, build_subject_plan
from ledger.actions.subject.search import MIN_DISTINCTIVE_LENGTH, IdentifierPattern, Mention, RowSearch, find_mentions
from ledger.actions.subject.segment_rows import index_segment_blobs, iter_segment_replacements
from ledger.audit.replay import get_replay_blocker, replay_run
from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_name, validate_text
from ledger.core.formula_escaping import unescape_formula
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.decision_segments import CASES_ROLE
from ledger.schema.run_entries import RunReplayed
from ledger.schema.subject_entries import BlobChange, SubjectErased
from ledger.state.decision import Decision, Prediction
from ledger.state.ledger_state import LedgerState
from ledger.store import blobs
from ledger.store.purge import purge_deleted_blobs
from ledger.store.writer import LogWriter


@dataclass(frozen=True)
class SubjectData:
    """What `state` holds on `identifier`: one plan for each searched model, the decisions, and the typed text."""

    state: LedgerState
    identifier: str
    plans: list[SubjectPlan]
    decisions: list[Decision | Prediction]
    mentions: list[Mention]


@dataclass(frozen=True)
class SubjectErasure:
    """The erasure of `plan` from `state`. `entry` is its entry's number, or None while it is only planned.

    Attributes:
        other_models: The models that keep rows with the same identifier, which may be another person's.
        replays: The replays that were recorded before the erasure, by run.
        backups: The backups of earlier upgrades, which may still contain the rows.
    """

    state: LedgerState
    plan: SubjectPlan
    mentions: list[Mention]
    other_models: list[str]
    backups: list[str]
    entry: int | None = None
    replays: dict[int, RunReplayed] = field(default_factory=dict)


def show_subject(view: VerifiedView, identifier: str | int, model: str | None) -> SubjectData:
    """Return what the runs of `model`, or of every model, hold on `identifier`. `view` must hold every entry."""
    search, plans = _search_models(view, _validate_identifier(identifier), model)
    decisions = []
    for plan in plans:
        if any(row.use == "scored" for row in plan.rows):
            with suppress(InputError):  # The batch may be another model's, or the identifier ambiguous.
                decisions += explain_case(view, search.identifier, plan.model).decisions
    return SubjectData(view.state, search.identifier, plans, decisions, find_mentions(view, search.identifier))


def _validate_identifier(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Integral) or not (identifier := str(value).strip()):
        raise InputError(t"{Parameter('id')} must be a text that is not blank, or an integer, got {value!r:.80}.")
    return validate_text(identifier, "id")


def _search_models(view: VerifiedView, identifier: str, model: str | None) -> tuple[RowSearch, list[SubjectPlan]]:
    """Search for `identifier`, or, if no row has it, for the identifier that a CSV score file escapes that way."""
    groups = group_runs_by_model(view, model)
    results = []
    for spelling in dict.fromkeys((identifier, unescape_formula(identifier))):
        search = RowSearch(view, spelling)
        results.append((search, [build_subject_plan(search, runs) for runs in groups]))
        if any(plan.rows for plan in results[-1][1]):
            return results[-1]
    return results[0]


def erase_subject(
    session: Session,
    identifier: str | int,
    model: str,
    reason: str,
    *,
    with_model: bool,
    confirm: Callable[[SubjectErasure], None],
) -> SubjectErasure:
    """Replay the affected runs, then remove the rows of `identifier` from the blobs of `model`, in one entry.

    `confirm` receives the plan before anything is written, and raises to cancel the erasure.

    Raises:
        InputError: No stored row has `identifier`, or `reason` discloses the person.
        RuleError: A model holds the person and `with_model` is False, a live run uses the rows, or another command
            stored rows in the meantime.
        StorageError: The erasure is recorded, but a copy of the rows remains.
    """
    model, reason = validate_name(model, "model"), validate_text(reason, "reason")
    identifier = _validate_identifier(identifier)
    view = session.read_full_view()
    search, [plan] = _search_models(view, identifier, model)
    if not plan.rows:
        raise _build_no_rows_error(session, view.state, plan, identifier)
    _validate_reason(reason, search.identifier, plan)
    if live_runs := [number for number in plan.list_runs() if not view.state.get_run(number).stop]:
        raise RuleError(f"Run {live_runs[0]} is still training on these rows. Stop it first.")
    if (model_runs := plan.list_model_runs()) and not with_model:
        names = ", ".join(
            f"run {number} ({view.state.get_run(number).started.body.algorithm})" for number in model_runs
        )
        if not any(change.role == "model" for change in plan.changes.values()):
            raise RuleError(
                t"Nothing was erased. The stored fit parameters or weights of {names} may hold data of this person, as "
                t"a validation set does. Pass {Parameter('with_model')} to erase them too. Every stored model is kept, "
                t"but a run without its fit parameters cannot be replayed."
            )
        raise RuleError(
            t"Nothing was erased. The stored model of {names} holds data of this person that cannot be removed from "
            t"it. Pass {Parameter('with_model')} to erase it too. A run without its model cannot score."
        )
    backups = session.store.database.list_backups()
    mentions = find_mentions(view, search.identifier)
    erasure = SubjectErasure(view.state, plan, mentions, _list_other_models(search, plan), backups)
    confirm(erasure)
    replays = {number: replay_run(view, number) for number in plan.list_runs() if _can_replay(search, number)}
    entry_number = _record_erasure(session, view.state, plan, search.identifier, reason, replays)
    backups = purge_deleted_blobs(session.store)
    if plan.remaining:
        logger.warning("The erasure is incomplete: the ledger still holds data of this person.")
    return replace(erasure, entry=entry_number, replays=replays, backups=backups)


def _build_no_rows_error(session: Session, state: LedgerState, plan: SubjectPlan, identifier: str) -> InputError:
    """The ledger cannot know whether `identifier` was erased before, so an interrupted purge is completed first."""
    notes = ""
    if plan.unsearched:
        notes += f" Stored tables and attachments that cannot be searched: {len(plan.unsearched)}."
    if state.list_entries(SubjectErased):
        purge_deleted_blobs(session.store)
        notes += " In case an earlier erasure was interrupted, the ledger's storage was purged again."
    return InputError(
        f'No stored row of "{plan.model}" has the identifier "{identifier[:80]}", so nothing was erased. '
        f"Check its spelling.{notes}",
        parameter="id",
    )


def _validate_reason(reason: str, identifier: str, plan: SubjectPlan) -> None:
    """Raise InputError if `reason` has the identifier, a common digest of it, or a text that only the person had."""
    data = identifier.encode()
    digests = [hashlib.new(name, data, usedforsecurity=False).hexdigest()[:12] for name in ("md5", "sha1", "sha256")]
    texts = [normalize_text(identifier), *digests]
    is_substring = any(len(text) >= MIN_DISTINCTIVE_LENGTH and text in normalize_text(reason) for text in texts)
    words = [identifier, *(text for text in plan.unique_texts if len(text) >= MIN_DISTINCTIVE_LENGTH)]
    if is_substring or any(IdentifierPattern(word).matches_text(reason) for word in words):
        raise InputError(
            t"{Parameter('reason')} is stored permanently, so it must not contain the identifier, a digest of it, or a "
            t"value that only this person has. Cite the request's own reference instead."
        )


def _list_other_models(search: RowSearch, plan: SubjectPlan) -> list[str]:
    tables = [table for table in search.tables if (table.entry.number, table.role) not in plan.changes]
    masks = search.match_tables(tables)
    names = [table.run.started.body.model for table, mask in masks.items() if mask is not None and mask.any()]
    return list({normalize_text(name): name for name in names}.values())


def _can_replay(search: RowSearch, number: int) -> bool:
    """A run that already lacks rows is skipped, so that `cannot_replay` does not follow its last real verdict."""
    run = search.view.state.get_run(number)
    has_rows = any(table.is_training and table.run.number == number for table in search.tables)
    return has_rows and not run.count_erased_rows(run.started) and get_replay_blocker(run) is None


def _list_blob_references(state: LedgerState, plan: SubjectPlan) -> set[tuple[int, str, str]]:
    """Return the references that `plan` depends on: those of its model and its runs, and those to its blobs."""
    digests, run_numbers = {change.ref.sha256 for change in plan.changes.values() if change.ref}, set(plan.list_runs())
    model_key = normalize_text(plan.model)
    run_numbers |= {run.number for run in state.runs.values() if normalize_text(run.started.body.model) == model_key}
    return {
        (entry.number, role, ref.sha256)
        for run in state.runs.values()
        for entry, role, ref in run.iter_retained_blobs()
        if role != CASES_ROLE and (run.number in run_numbers or ref.sha256 in digests)
    }


def _update_segment_changes(
    writer: LogWriter, state: LedgerState, current_state: LedgerState, plan: SubjectPlan, identifier: str
) -> None:
    """Search again the segments that changed since `state`, so that a live service cannot keep an erasure waiting."""
    planned, current = index_segment_blobs(state, plan.model), index_segment_blobs(current_state, plan.model)
    for number, segment in planned.items():
        if current.get(number) != segment:
            plan.changes.pop((number, CASES_ROLE), None)
    segments = [segment for number, segment in current.items() if planned.get(number) != segment]
    load_blob = partial(blobs.load_blob, writer.log.database, writer.connection)
    for entry, ref, replacement, row_count in iter_segment_replacements(segments, identifier, load_blob):
        plan.changes[entry.number, CASES_ROLE] = PlannedChange(entry, CASES_ROLE, ref, replacement, row_count)


def _record_erasure(
    session: Session,
    state: LedgerState,
    plan: SubjectPlan,
    identifier: str,
    reason: str,
    replays: dict[int, RunReplayed],
) -> int:
    """Append `replays` and the erasure, and delete the released blobs, in one transaction."""
    with delete_new_backups(session), session.open_writer() as writer:
        current_state = read_full_state(writer.log)
        _update_segment_changes(writer, state, current_state, plan, identifier)
        if not plan.changes or _list_blob_references(current_state, plan) != _list_blob_references(state, plan):
            raise RuleError(
                "Another command has just stored or erased rows of this model. Nothing was erased; try again."
            )
        changes, replacements = [], {}
        for (number, role), planned in sorted(plan.changes.items()):
            digest = planned.ref.sha256 if planned.ref else None
            change = BlobChange(
                run=planned.entry.run, entry=number, role=role, sha256=digest, row_count=planned.row_count
            )
            changes.append(change)
            if planned.replacement:
                replacements[change.replacement_role] = planned.replacement
        for number, replay in replays.items():
            writer.append(replay, number)
        entry = writer.append(
            SubjectErased(model=plan.model, reason=reason, changes=tuple(changes)), content=replacements
        )
        retained_digests = list_retained_digests(LedgerState([*current_state.entries, entry]))
        for digest in {change.sha256 for change in changes if change.sha256} - retained_digests:
            blobs.delete_blob(writer.connection, digest)
    return entry.number
