"""An erasure by another process, at the worst moment of each command that reads blobs."""

import itertools
from pathlib import Path

import pytest

from ledger import InputError, Ledger, verify_bundle
from ledger.store import blobs
from tests.support.data import write_claims_csv
from tests.support.forks import FORK, start_fork, wait_for_exit_code
from tests.support.helpers import wait_until


def erase_on_request(address, request):
    ledger = Ledger(address, actor="officer")
    request.wait()
    ledger.erase(1, reason="retention", with_model=True)


def export_run(ledger, _):
    ledger.export(1, "run.zip")
    assert verify_bundle("run.zip").ok


def back_up(ledger, _):
    ledger.backup("copy.db")
    with Ledger("copy.db") as backup:
        assert backup.verify().ok


def copy_to_server(ledger, server):
    with server.create_database() as name:
        ledger.copy(server.build_url(name))
        with Ledger(server.build_url(name)) as copy:
            assert copy.verify().ok


def read_record(ledger, _):
    assert ledger.record(1).to_markdown()


def reproduce_run(ledger, _):
    [replay] = ledger.reproduce(1).results
    assert (replay.verdict, "erasure" in replay.detail) == ("cannot_replay", True)


def explain_case(ledger, _):
    with pytest.raises(InputError, match="rased"):
        ledger.explain("C-00007")


def verify_ledger(ledger, _):
    assert ledger.verify().problems == []


@pytest.mark.parametrize(
    ("read", "scan_index"),
    [
        *itertools.product([export_run, read_record, reproduce_run, explain_case, verify_ledger], [0]),
        *itertools.product([back_up, copy_to_server], [0, 1]),
    ],
)
def test_concurrent_erasure_is_not_reported_as_damage(connect, address, server, monkeypatch, read, scan_index):
    """The erasure is committed between the first two pages of the scan of `blobs` with index `scan_index`."""
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 256)
    ledger, observer, table = connect(address), connect(address), write_claims_csv(Path(), rows=40)
    ledger.train(table, "fraud", id="claim_id", max_epochs=2)
    ledger.score(1, table)
    request, scan_indices, iter_stored_chunks = FORK.Event(), itertools.count(), blobs.iter_stored_chunks

    def iter_chunks_across_erasure(*arguments):
        is_selected, rows = next(scan_indices) == scan_index, iter_stored_chunks(*arguments)
        yield from itertools.islice(rows, 1)
        if is_selected:
            request.set()
            wait_until(lambda: "erased" in {entry.kind for entry in observer.list_entries().entries})
        yield from rows

    monkeypatch.setattr(blobs, "PAGE_CHUNKS", 1)
    monkeypatch.setattr(blobs, "iter_stored_chunks", iter_chunks_across_erasure)
    with start_fork(erase_on_request, address, request) as child:
        read(ledger, server)
        request.set()  # SQLite's backup is one statement, and scans only its copy.
        assert wait_for_exit_code(child) == 0
