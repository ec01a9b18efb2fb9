"""Voids, each with a description of the entry that it withdrew."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import ClassVar, Literal, cast

from ledger.audit.verified_view import VerifiedView
from ledger.documents.common import Stamp, get_stamp_fields
from ledger.documents.json_struct import IsoDate, IsoTimestamp, normalize_decimal, to_iso_timestamp
from ledger.errors import EvidenceError
from ledger.schema.correction_entries import EntryVoided, FileAttached
from ledger.schema.entry import AnyEntry, BlobRef, Entry
from ledger.schema.governance_entries import FlagWaived, ReportIssued
from ledger.schema.monitoring_entries import OutcomesRecorded
from ledger.schema.run_entries import RunEvaluated, ShiftProposed, ThresholdShifted
from ledger.state.fiscal_calendar import Quarter
from ledger.state.ledger_state import LedgerState
from ledger.state.related_entries import list_related_entries
from ledger.state.run_state import RunState


class Void(Stamp, frozen=True, kw_only=True, tag_field="kind", tag="voided"):
    """The void of entry `target`. The fields from `run` to `attachment` describe that entry, or are None.

    In a report, `restates` lists the periods whose issued reports showed the target before it was voided.
    """

    kind: ClassVar[Literal["voided"]] = "voided"
    reason: str
    target: int
    target_kind: str
    target_by: str
    target_recorded_at: IsoTimestamp
    run: int | None
    model: str | None
    effective_on: IsoDate | None
    threshold: Decimal | None
    rows: int | None
    code: str | None
    attachment: int | None
    restates: list[str] | None = None


def _get_target(state: LedgerState, void: Entry[EntryVoided]) -> AnyEntry:
    return cast("AnyEntry", state.find_entry(void.body.target))  # An invariant guarantees that it exists.


def build_void(state: LedgerState, void: Entry[EntryVoided], restates: list[str] | None = None) -> Void:
    target = _get_target(state, void)
    body = target.body
    run_number, effective_on = target.run or getattr(body, "run", None), getattr(body, "effective_on", None)
    run = state.runs.get(run_number or 0)
    return Void(
        **get_stamp_fields(void),
        reason=void.body.reason,
        target=target.number,
        target_kind=target.kind,
        target_by=target.actor,
        target_recorded_at=to_iso_timestamp(target.timestamp),
        run=run_number,
        model=getattr(body, "model", None) or (run.started.body.model if run else None),
        effective_on=effective_on.isoformat() if effective_on else None,
        threshold=normalize_decimal(body.threshold) if isinstance(body, ThresholdShifted | ShiftProposed) else None,
        rows=body.rows
        if isinstance(body, RunEvaluated)
        else body.data.rows
        if isinstance(body, OutcomesRecorded)
        else None,
        code=body.code if isinstance(body, FlagWaived) else None,
        attachment=body.attachment if isinstance(body, FileAttached) else None,
        restates=restates,
    )


def build_run_voids(state: LedgerState, run: RunState) -> list[Void]:
    """Return the voids of the entries of `run`, and of the ledger-scoped entries about it."""
    if not state.voids:
        return []
    numbers = {entry.number for entry in (*run.entries, *list_related_entries(state, run))}
    return [build_void(state, void) for void in state.voids.values() if void.number in numbers]


def build_report_voids(view: VerifiedView, quarter: Quarter, is_in_quarter: Callable[[AnyEntry], bool]) -> list[Void]:
    """Return the voids that concern `quarter`.

    Those are the voids that were recorded in it, those whose target was recorded in it or was scheduled for it, and
    those that restate one of its issued reports.
    """
    state, voids = view.state, []
    reports = state.list_entries(ReportIssued)

    @cache
    def load_cited_numbers(blob: BlobRef) -> set[int] | None:
        try:
            return set(_iter_cited_numbers(view.load_json_blob(blob, object)))
        except EvidenceError:  # The verification reports the damaged blob. Assume that it showed every entry.
            return None

    def is_cited(report: Entry[ReportIssued], void: Entry[EntryVoided]) -> bool:
        if not void.body.target <= report.body.size < void.number:
            return False
        cited_numbers = load_cited_numbers(report.blobs["report"])
        return cited_numbers is None or void.body.target in cited_numbers

    for void in state.voids.values():
        target = _get_target(state, void)
        periods = sorted({report.body.period for report in reports if is_cited(report, void)})
        effective_on = getattr(target.body, "effective_on", None)
        was_scheduled = effective_on is not None and quarter.starts_on <= effective_on <= quarter.ends_on
        if is_in_quarter(void) or is_in_quarter(target) or was_scheduled or str(quarter) in periods:
            voids.append(build_void(state, void, periods or None))
    return voids


def _iter_cited_numbers(value: object) -> Iterator[int]:
    """Yield every entry number that the JSON `value` of a report cites."""
    if isinstance(value, dict):
        yield from (number for key in ("entry", "evaluation") if isinstance(number := value.get(key), int))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_cited_numbers(item)
