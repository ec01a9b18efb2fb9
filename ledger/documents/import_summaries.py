"""What documents say about an imported run, and the receipt of an import."""

from collections import Counter

from ledger.documents.json_struct import IsoDate, IsoTimestamp, JsonStruct, to_iso_timestamp
from ledger.state.ledger_state import LedgerState
from ledger.state.run_state import RunState


class ImportedRun(JsonStruct, frozen=True, kw_only=True):
    """What `system` states about a run. The run's own `started_at` and `trained_by` are those of the import."""

    system: str
    store: str
    run_id: str
    experiment: str
    run_name: str | None
    user: str | None
    status: str | None
    started_at: IsoTimestamp | None
    started_on: IsoDate | None
    ended_at: IsoTimestamp | None


class ImportReceipt(JsonStruct, frozen=True, kw_only=True):
    """The runs of `store`: new, ended since an earlier import, already in the ledger, and deleted in the source."""

    store: str
    imported_count: int
    updated_count: int
    skipped_count: int
    deleted_count: int


def build_imported_run(state: LedgerState, run: RunState) -> ImportedRun | None:
    """Return None unless `run` was imported."""
    if (start := run.started.body.imported) is None:
        return None
    stop = run.stop.imported if run.stop else None
    return ImportedRun(
        system=start.system,
        store=start.store,
        run_id=start.run_id,
        experiment=start.experiment,
        run_name=start.run_name,
        user=start.user,
        status=stop.status if stop else None,
        started_at=to_iso_timestamp(start.started_at) if start.started_at else None,
        started_on=state.to_local_date(start.started_at).isoformat() if start.started_at else None,
        ended_at=to_iso_timestamp(stop.ended_at) if stop and stop.ended_at else None,
    )


def build_import_receipt(store: str, counts: Counter[str]) -> ImportReceipt:
    """Return the receipt of `counts`, which has the number of runs by `ImportOutcome`."""
    return ImportReceipt(
        store=store,
        imported_count=counts["imported"],
        updated_count=counts["updated"],
        skipped_count=counts["skipped"],
        deleted_count=counts["deleted"],
    )
