"""One `Ledger`, and several, in threads and in worker processes."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ledger import Ledger
from tests.support.data import write_claims_csv

THREAD_COUNT = 4

# A new interpreter, so that the threads also race to resolve every lazy import.
FIRST_USE_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
import ledger

sys.setswitchinterval(1e-4)
barrier = Barrier(4)

def verify_ledger(address):
    barrier.wait()
    return ledger.Ledger(address).verify().problems

def create_ledger(address):
    barrier.wait()
    ledger.Ledger(address).declare("vendor", supplier="A supplier", threshold=1)
    return ledger.Ledger(address).verify().problems

with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(globals()[sys.argv[1]], sys.argv[2:])) == [[]] * 4
"""

WORKER_SCRIPT = """
import multiprocessing, os, sys
from ledger import Ledger

def declare_run(ledger):
    os.chdir("elsewhere" if os.path.isdir("elsewhere") else ".")
    assert ledger.verify().problems == []
    return ledger.declare("vendor", supplier="A supplier", threshold=1)

if __name__ == "__main__":
    ledger = Ledger(sys.argv[1], actor="worker", home="home")
    ledger.init(timezone="UTC")
    inheritor = multiprocessing.get_context("fork").Process(target=declare_run, args=[ledger])  # Not pickled.
    inheritor.start()
    inheritor.join()
    os.chdir("elsewhere")
    runs = []
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            runs.append(pool.apply(declare_run, [ledger]))
    from joblib import Parallel, delayed
    runs += Parallel(2)([delayed(declare_run)(ledger)])
    assert [run.run for run in runs] == [2, 3, 4, 5]
"""


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, check=False)
    assert (process.returncode, process.stderr) == (0, "")


def run_in_threads(functions):
    """Call `functions` at the same time, and return their results."""
    barrier = Barrier(len(functions))

    def call_function(function):
        barrier.wait(60)
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call_function, functions))


def test_first_verify_in_threads_finds_no_problem(address, connect):
    connect(address).init(timezone="UTC")
    run_python("-Werror", "-c", FIRST_USE_SCRIPT, "verify_ledger", *[address] * THREAD_COUNT)


def test_threads_create_shared_and_separate_ledgers(address):
    run_python("-Werror", "-c", FIRST_USE_SCRIPT, "create_ledger", address, address, "second.db", "third.db")


def test_threads_share_ledger_for_reads_and_writes(address, connect):
    ledger, reviewer, table = connect(address), connect(address, "reviewer"), write_claims_csv(Path(), rows=40)

    def record_run(index):
        run = ledger.train(table, "fraud", id="claim_id", max_epochs=2).run
        ledger.shift(run, threshold=index + 1, reason="capacity")
        ledger.evaluate(run, table)
        ledger.score(run, table)
        assert ledger.verify().problems == []
        reviewer.review(run, approve=True, comment="acceptable")
        ledger.close()
        ledger.export(run, f"{index}.zip")
        ledger.backup(f"{index}.db")
        ledger.check()
        assert (ledger.reproduce(run).verdict, ledger.record(run).threshold) == ("identical", index + 1)
        return run

    assert sorted(run_in_threads([partial(record_run, index) for index in range(THREAD_COUNT)])) == [1, 2, 3, 4]
    assert ledger.verify(against=sorted(Path().glob("*.zip"))).problems == []


def test_threads_record_true_stop_reasons(analyst_ledger):
    features = np.random.default_rng(0).normal(size=(200, 5))

    def fit_estimator(max_iter):
        runs = [analyst_ledger.fit(LogisticRegression(max_iter=max_iter), features, features[:, 0] > 0) for _ in "123"]
        return {(run.stop.reason, analyst_ledger.reproduce(run.run).verdict) for run in runs}

    outcomes = run_in_threads([partial(fit_estimator, max_iter) for max_iter in (1, 500, 1, 500)])
    assert outcomes == [{("epoch_limit", "identical")}, {("converged", "identical")}] * 2


def test_threads_render_identical_reports(analyst_ledger):
    run = analyst_ledger.train(write_claims_csv(Path(), rows=40), "fraud", id="claim_id", max_epochs=5)
    pages = run_in_threads([run.to_html] * THREAD_COUNT)
    assert "<svg" in pages[0]
    assert pages == [run.to_html()] * THREAD_COUNT


@pytest.mark.skipif(os.name != "posix", reason="requires fork")
def test_workers_in_another_directory_write_to_same_ledger(address, connect, home_directory):
    Path("elsewhere").mkdir()
    Path("script.py").write_text(WORKER_SCRIPT)
    run_python("script.py", address if "://" in address else "ledger.db")
    assert (list(Path("elsewhere").iterdir()), list(home_directory.iterdir())) == ([], [])
    assert list(connect(address).log()["actor"]) == ["worker"] * 11


def test_pickle_holds_no_private_key_and_signs_with_same_key(analyst_ledger, home_directory, monkeypatch):
    analyst_ledger.init(timezone="UTC")
    analyst_ledger.checkpoint()
    [key_path] = (home_directory / "keys").iterdir()
    data = pickle.dumps(analyst_ledger)
    assert key_path.read_bytes() not in data
    monkeypatch.setenv("TRAINLEDGER_HOME", "other-home")
    with pickle.loads(data) as copied_ledger:
        assert isinstance(copied_ledger, Ledger)
        copied_ledger.checkpoint()
        assert list(copied_ledger.log()["kind"]).count("key_published") == 1
