"""The work of a command, counted in decoded entries, loaded blobs or calls, does not grow with unrelated history."""

import cProfile
import pstats
import shutil
from unittest.mock import patch

import pytest

from ledger import Ledger
from ledger.store import blobs, reader
from ledger.store.entry_index import UPDATE_INTERVAL_ENTRIES
from tests.support.unrelated_history import GROWERS, OPERATIONS, record_multiclass_run, record_template_history

ITEM_COUNT = 20
# Without `model`, `explain` must read every model's deciding runs, to reject an identifier that several have scored.
DECISION_HISTORIES = ("monitoring results", "outcome tables", "batches", "single decisions")


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    with Ledger(directory / "ledger.db", actor="analyst", home=directory / "home") as ledger:
        record_template_history(ledger)
    return directory


@pytest.fixture
def open_copy(template_directory, tmp_path):
    def open_named_copy(name):
        directory = shutil.copytree(template_directory, tmp_path / name)
        return Ledger(directory / "ledger.db", actor="analyst", home=directory / "home")

    return open_named_copy


def count_reads(operation, ledger):
    """Return the number of entries that `operation` decodes, and the number of blobs that it loads."""
    with (
        patch.object(reader, "decode_entry", wraps=reader.decode_entry) as decode_entry,
        patch.object(blobs, "load_blob", wraps=blobs.load_blob) as load_blob,
    ):
        OPERATIONS[operation](ledger)
    return decode_entry.call_count, load_blob.call_count


@pytest.mark.parametrize("history", GROWERS)
def test_reads_do_not_grow_with_ten_times_the_history(open_copy, history):
    operations = [name for name in OPERATIONS if name != "explain_any_model" or history not in DECISION_HISTORIES]
    counts = []
    for item_count in (ITEM_COUNT, 10 * ITEM_COUNT):
        with open_copy(str(item_count)) as ledger:
            GROWERS[history](ledger, item_count)
            OPERATIONS["explain"](ledger)  # Indexes the new entries.
            counts.append({operation: count_reads(operation, ledger) for operation in operations})
    for operation in operations:
        (small_entry_count, small_blob_count), (entry_count, blob_count) = (count[operation] for count in counts)
        assert 0 < entry_count <= 1.25 * small_entry_count, operation
        assert blob_count == small_blob_count, operation


def test_writers_keep_the_index_current_for_the_first_lookup(open_copy):
    with open_copy("long") as ledger:
        GROWERS["runs"](ledger, 2 * UPDATE_INTERVAL_ENTRIES)
        entry_count, _ = count_reads("explain", ledger)
    assert entry_count < 50


def test_record_makes_calls_per_class_and_not_per_matrix_cell(tmp_path):
    call_counts = []
    for class_count in (20, 200):
        with Ledger(tmp_path / f"{class_count}.db") as ledger:
            record_multiclass_run(ledger, class_count)
            ledger.record(1).to_html()  # Imports the renderers.
            with cProfile.Profile() as profile:
                record = ledger.record(1)
                record.to_text(), record.to_json(), record.to_html(), record.to_dict()
        call_counts.append(pstats.Stats(profile).total_calls)
    assert call_counts[1] <= 10 * call_counts[0]
