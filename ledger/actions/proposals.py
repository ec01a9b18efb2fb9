"""Turns the pending proposals of a run into shifts, as part of an approving review."""

from copy import replace
from typing import cast

from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.actions.shift import measure_shift
from ledger.actions.validation import require_no_new_erasure, require_threshold
from ledger.errors import RuleError
from ledger.schema.entry import AnyEntry
from ledger.schema.run_entries import ThresholdShifted
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState
from ledger.store.writer import LogWriter
lazy from ledger.actions.recounts import RecountCollector
lazy from ledger.backends.stored_run import StoredRun


class ProposalAdoption:
    """The shifts that an approval of run `run_number` records.

    Their impact is measured again, outside the write transaction: the threshold or the latest evaluation may have
    changed since the proposal.
    """

    def __init__(self, session: Session, run_number: int) -> None:
        view = read_scoped_view(session, run_number)
        self._run, self._today = view.state.get_run(run_number), view.today
        self._shifts: list[tuple[ThresholdShifted, RecountCollector]] = []
        run = replace(self._run, entries=list(self._run.entries))
        for proposal in self._run.list_pending_proposals():
            body, effective_on = proposal.body, proposal.body.get_effective_date(view.today)
            previous = require_threshold(run, effective_on)
            impacts, collector = measure_shift(StoredRun(view, run_number), previous, body.threshold)
            shift = ThresholdShifted(
                threshold=body.threshold,
                previous=previous,
                effective_on=effective_on,
                reason=body.reason,
                bias=body.bias,
                impacts=impacts,
                recounts=tuple(collector.recounts),
                proposal=proposal.number,
                proposed_by=proposal.actor,
            )
            self._shifts.append((shift, collector))
            # The `previous` of the next proposal must include this shift, which will follow every existing entry.
            run.entries.append(
                replace(cast("AnyEntry", proposal), number=view.checkpoint.size + len(self._shifts), body=shift)
            )

    def append_shifts(self, writer: LogWriter, state: LedgerState) -> int:
        """Append the shifts and return their count. Raises RuleError if `state` differs from what was measured."""
        run = state.get_run(self._run.number)
        if self._shifts:
            require_no_new_erasure(run, self._run)
        is_same_day = state.to_local_date(writer.now) == self._today
        if _list_schedule(run) != _list_schedule(self._run) or (self._shifts and not is_same_day):
            raise RuleError(
                f"The shifts of run {run.number} changed during the review. Check its record, then try again.",
                code="concurrent_shift",
            )
        for shift, collector in self._shifts:
            writer.append(shift, run.number, collector.build_blobs())
        return len(self._shifts)


def _list_schedule(run: RunState) -> list[int]:
    return [entry.number for entry in (*run.list_entries(ThresholdShifted), *run.list_pending_proposals())]
