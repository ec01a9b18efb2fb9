"""A full disk, a read-only copy, and files that are not ledgers."""

import gc
import resource
import shutil
import stat
import tempfile
import warnings
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

from ledger import Ledger, ReadOnlyError, StorageError
from tests.support.data import INITIAL_PARAMETERS, write_gate_csv
from tests.support.forks import drop_privileges, run_in_fork
from tests.support.helpers import execute_sql


@contextmanager
def set_file_size_limit(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def read_working_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def assert_fails_on_full_disk(action, max_bytes, expected_message=None):
    """Call `action(ledger)` with files limited to `max_bytes`. The limit is per process, so run this in a fork."""
    with (
        Ledger(actor="analyst") as ledger,
        set_file_size_limit(max_bytes),
        pytest.raises(StorageError, match=expected_message),
    ):
        action(ledger)


def assert_large_run_fails_on_full_disk(weight_count, max_bytes):
    def track_run(ledger):
        with ledger.track("large", initial_weights=np.random.default_rng(1).random(weight_count)):
            pass

    assert_fails_on_full_disk(track_run, max_bytes, "disk space")


@pytest.mark.parametrize("weight_count", [20_000, 1_000_000], ids=["at commit", "before commit"])
def test_full_disk_leaves_ledger_unchanged(analyst_ledger, weight_count):
    analyst_ledger.declare("vendor", supplier="someone", threshold=1)
    analyst_ledger.close()
    original_files = read_working_directory()
    run_in_fork(assert_large_run_fails_on_full_disk, weight_count, len(original_files["ledger.db"]) + 8192)
    assert analyst_ledger.verify()["ok"]
    assert read_working_directory() == original_files
    assert analyst_ledger.declare("next", supplier="someone", threshold=1).number == 2


@pytest.mark.parametrize(
    "action",
    [methodcaller("backup", "backup.db"), methodcaller("export", 1, "existing.zip"), methodcaller("copy", "copy.db")],
    ids=["backup", "export", "copy"],
)
def test_full_disk_leaves_no_partial_output(analyst_ledger, working_directory, action):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    analyst_ledger.export(1, "existing.zip")
    analyst_ledger.close()
    original_files = read_working_directory()
    run_in_fork(assert_fails_on_full_disk, action, 4096, "space")
    assert read_working_directory() == original_files


def test_failed_creation_keeps_cached_checkpoint_of_deleted_ledger(analyst_ledger):
    analyst_ledger.init()
    Path("ledger.db").unlink()
    run_in_fork(assert_fails_on_full_disk, methodcaller("init"), 8192)
    analyst_ledger.init()
    assert execute_sql("ledger.db", "SELECT kind FROM entries ORDER BY number")[-1] == ("ledger_restored",)


def assert_auditable_and_read_only(path, home):
    with Ledger(path, actor="auditor", home=home) as ledger:
        assert ledger.record(1)["final_weights"] == ["0.3", "0.2"]
        assert ledger.verify()["ok"]
        assert ledger.reproduce(1)["verdict"] == "identical"
        report = ledger.report(f"{ledger.record(1)['started_on'][:4]}Q1")
        assert report["verification"]["ok"]
        assert report.to_markdown()
        with pytest.raises(ReadOnlyError):
            ledger.declare("vendor", supplier="not allowed", threshold=1)


def assert_auditable_without_privileges(path, file_mode):
    # The first audit resolves the lazy imports: the unprivileged user may be unable to read Python's own files.
    path.chmod(0o444)
    assert_auditable_and_read_only(path, "home")
    path.chmod(file_mode)
    path.parent.chmod(0o555)
    drop_privileges()
    assert_auditable_and_read_only(path, path.parent / "unwritable-home")


@pytest.mark.parametrize("file_mode", [0o444, 0o666], ids=["read-only file", "read-only directory only"])
def test_read_only_copy_supports_record_verify_replay_and_report(analyst_ledger, working_directory, file_mode):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    with tempfile.TemporaryDirectory() as copy_directory:
        copy_path = Path(shutil.copyfile("ledger.db", Path(copy_directory) / "copy.db"))
        run_in_fork(assert_auditable_without_privileges, copy_path, file_mode)
        assert [path.read_bytes() for path in copy_path.parent.iterdir()] == [Path("ledger.db").read_bytes()]


def test_checkpoint_of_read_only_ledger_includes_its_key(analyst_ledger):
    analyst_ledger.init()
    Path("ledger.db").chmod(0o400)
    analyst_ledger.checkpoint("checkpoint.txt")
    result = analyst_ledger.verify(against="checkpoint.txt")
    assert (result["ok"], result["anchored"], result["notes"][0]["code"]) == (True, 1, "unsigned_checkpoint")


def test_ledger_copies_and_home_directory_are_owner_only(working_directory):
    with Ledger(home="new/home") as ledger:
        ledger.declare("vendor", supplier="someone", threshold=1)
        ledger.export(1, "run.zip")
        ledger.backup("backup.db")
        ledger.copy("copy.db")
    modes = {str(path): stat.S_IMODE(path.stat().st_mode) for path in Path().rglob("*")}
    assert {"ledger.db", "run.zip", "backup.db", "copy.db", "new/home/keys"} < modes.keys()
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {}


@pytest.mark.parametrize(
    "create_path",
    [
        lambda path: path.write_text("a,b\n" * 99),
        lambda path: execute_sql(path, "CREATE TABLE entries (x)"),
        Path.mkdir,
    ],
    ids=["csv file", "other database", "directory"],
)
def test_non_ledger_is_rejected_and_unchanged(analyst_ledger, create_path):
    create_path(path := Path("ledger.db"))
    original_content = path.is_file() and path.read_bytes()
    for method in (analyst_ledger.verify, analyst_ledger.init, analyst_ledger.upgrade):
        with pytest.raises(StorageError, match=r"ledger\.db"):
            method()
    assert original_content == (path.is_file() and path.read_bytes())


@pytest.mark.parametrize("name", ["what? 100% #1.db", "kayıt defteri.db", "file:x.db", ":memory:"])
def test_special_characters_in_file_name_are_literal(working_directory, name):
    with Ledger(name) as ledger:
        with ledger.track("loop"):
            pass
        assert ledger.backup(f"{name}.copy")["entries"] == 3
    assert set(read_working_directory()) == {name, f"{name}.copy"}


def test_unclosed_ledger_emits_no_resource_warning(working_directory):
    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as emitted_warnings:
        Ledger().init()
        gc.collect()
        gc.collect()  # The first collection releases the engine, and the second collects it.
    assert emitted_warnings == []
