"""A fit that is inside native code stops on request, and one that ends normally equals a plain fit."""

import hashlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ledger import InputError, Ledger
from ledger.actions import backend_runner
from ledger.backends import workers
from ledger.backends.sklearn import isolation
from ledger.backends.sklearn.determinism import use_single_thread
from ledger.backends.sklearn.fingerprint import compute_fingerprint
from tests.actions.test_run_lifecycle import find_first_record, get_verified_stop_fields
from tests.support.forks import start_fork, wait_for_exit_code
from tests.support.helpers import COMMAND, wait_until

pytestmark = pytest.mark.skipif(not workers.CAN_FORK, reason="the tests observe forked workers")


def build_noise(row_count):
    rng = np.random.default_rng(0)
    return rng.normal(size=(row_count, 3)).round(3), rng.integers(0, 2, row_count)


def build_noise_frame(row_count):
    X, y = build_noise(row_count)
    return pd.DataFrame(X, columns=list("abc")).assign(label=y)


class NativeEstimator(BaseEstimator):
    """Spends `iteration_count` rounds of hashing in one native call."""

    def __init__(self, iteration_count=2**31 - 1):
        self.iteration_count = iteration_count

    def fit(self, X, y=None):
        self.digest_ = hashlib.pbkdf2_hmac("sha512", b"", b"", self.iteration_count)
        return self


def fit_until_stopped(estimator):
    try:
        Ledger(actor="trainer").fit(estimator, *build_noise(100_000))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        assert not [name for name in vars(estimator) if name.endswith("_")]
        assert not psutil.Process().children()


def wait_for_computation(ledger, pid):
    """Wait until run 1 has started, and the process `pid` or its worker has then computed for a while."""

    def measure_cpu_seconds():
        return sum(process.cpu_times().user for process in (parent, *parent.children()))

    parent = psutil.Process(pid)
    wait_until(lambda: find_first_record(ledger))
    initial_seconds = measure_cpu_seconds()
    wait_until(lambda: measure_cpu_seconds() > initial_seconds + 0.2)


@pytest.mark.parametrize(
    ("estimator", "signal_number", "exit_code"),
    [
        (SVC(), signal.SIGINT, 130),
        (SVC(), None, 0),
        (AgglomerativeClustering(linkage="single"), signal.SIGTERM, 143),  # It holds the GIL.
        (NativeEstimator(), signal.SIGTERM, 143),
        (NativeEstimator(), None, 0),
    ],
    ids=str,
)
def test_fit_stops_inside_native_code(analyst_ledger, estimator, signal_number, exit_code):
    with start_fork(fit_until_stopped, estimator) as child:
        wait_for_computation(analyst_ledger, child.pid)
        if signal_number:
            os.kill(child.pid, signal_number)
        else:
            assert analyst_ledger.stop(1, reason="too slow")["stop"]
        assert wait_for_exit_code(child) == exit_code
    expected_fields = ("manual_stop", "interrupt" if signal_number else "request", False)
    assert get_verified_stop_fields(analyst_ledger, "reason", "trigger", "has_model") == expected_fields


def test_ctrl_c_stops_svm_command_and_its_worker(analyst_ledger):
    build_noise_frame(200_000).to_parquet("noise.parquet")
    command = [*COMMAND, "train", "noise.parquet", "--label=label", "--algorithm=svm"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, process_group=0) as child:
        try:
            (worker,) = wait_until(lambda: find_first_record(analyst_ledger) and psutil.Process(child.pid).children())
            os.killpg(child.pid, signal.SIGINT)  # A terminal signals the whole group.
            assert (child.communicate(timeout=60)[1], child.returncode) == (b"", 130)
        finally:
            child.kill()
    assert not worker.is_running()
    assert get_verified_stop_fields(analyst_ledger, "reason", "trigger") == ("manual_stop", "interrupt")


def test_worker_dies_with_killed_parent(analyst_ledger):
    with start_fork(fit_until_stopped, SVC()) as child:
        (worker,) = wait_until(lambda: find_first_record(analyst_ledger) and psutil.Process(child.pid).children())
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert get_verified_stop_fields(analyst_ledger, "reason") == ("abandoned",)


def test_stop_command_reaches_train_on_another_thread(analyst_ledger):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(analyst_ledger.train, build_noise_frame(50_000), "label", algorithm="svm")
        wait_until(lambda: find_first_record(analyst_ledger))
        analyst_ledger.stop(1, reason="too slow")
        assert future.result()["stop"]["reason"] == "manual_stop"


def test_killed_worker_is_recorded_as_failure(analyst_ledger, monkeypatch):
    monkeypatch.setattr(SVC, "fit", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    monkeypatch.setattr(isolation, "call_in_thread", None)
    with pytest.raises(InputError, match="was killed"):
        analyst_ledger.train(build_noise_frame(isolation.MIN_LIBSVM_FORK_ROWS), "label", algorithm="svm")
    assert get_verified_stop_fields(analyst_ledger, "reason") == ("failed",)


def test_stop_during_slow_holdout_evaluation_keeps_model(analyst_ledger, monkeypatch):
    release = threading.Event()

    def evaluate_slowly(*_):
        os.kill(os.getpid(), signal.SIGINT)
        release.wait()

    monkeypatch.setattr(backend_runner, "evaluate_holdout", evaluate_slowly)
    monkeypatch.setattr(workers, "GRACE_SECONDS", 0)
    monkeypatch.setattr(workers, "UNWIND_TIMEOUT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        analyst_ledger.train(build_noise_frame(50), "label", algorithm="logistic-regression", holdout=0.2)
    release.set()
    assert get_verified_stop_fields(analyst_ledger, "reason", "has_model") == ("converged", True)


def test_aborted_thread_does_not_change_estimator_later(monkeypatch):
    monkeypatch.setattr(workers, "UNWIND_TIMEOUT_SECONDS", 0)
    estimator, threads = NativeEstimator(1_000_000), []
    with pytest.raises(workers.FitAborted):
        workers.call_in_thread(lambda: (threads.append(threading.current_thread()), estimator.fit(None)), threads.copy)
    threads[0].join()
    assert not hasattr(estimator, "digest_")


@pytest.fixture(params=["thread", "process"])
def worker_kind(request, monkeypatch):
    monkeypatch.setattr(isolation, "_is_worth_forking", lambda *_: request.param == "process")


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), SVC(random_state=1)),
        RandomForestClassifier(3, random_state=1),
        MLPClassifier((3,), tol=1, random_state=1),
        KMeans(2, random_state=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fit_is_in_place_and_equals_plain_fit(analyst_ledger, worker_kind, estimator):
    X, y = build_noise(200)
    estimator = clone(estimator)
    with use_single_thread():
        expected = clone(estimator).fit(X, y)
    parameters = {name: value for name, value in estimator.get_params().items() if name != "steps"}
    run = analyst_ledger.fit(estimator, X, y)
    assert compute_fingerprint(estimator, {}) == compute_fingerprint(expected, {})
    assert all(estimator.get_params()[name] is value for name, value in parameters.items())
    assert analyst_ledger.reproduce(run)["verdict"] == "identical"


def test_exceptions_warnings_and_settings_cross_worker(analyst_ledger, worker_kind):
    X, y = build_noise(50)
    with pytest.warns(sklearn.exceptions.DataConversionWarning), sklearn.config_context(transform_output="pandas"):
        analyst_ledger.fit(pipeline := make_pipeline(StandardScaler(), LogisticRegression()), X, y[:, None])
    assert list(pipeline[-1].feature_names_in_) == ["x0", "x1", "x2"]
    with pytest.raises(ValueError, match="NaN"):
        analyst_ledger.fit(LogisticRegression(), X * np.nan, y)
    assert analyst_ledger.record(2)["stop"]["reason"] == "failed"


def test_user_code_runs_in_this_process_with_its_joblib_settings(analyst_ledger, worker_kind):
    job_counts = []
    analyst_ledger.fit(
        GradientBoostingClassifier(n_estimators=1), *build_noise(50), monitor=lambda *_: job_counts.append(0)
    )
    with joblib.parallel_config("threading", n_jobs=3):
        analyst_ledger.fit(
            GradientBoostingClassifier(n_estimators=1),
            *build_noise(50),
            monitor=lambda *_: job_counts.append(joblib.effective_n_jobs(None)),
        )
    assert job_counts == [0, 3]


def test_fit_beside_abandoned_thread_records_true_stop(analyst_ledger, monkeypatch):
    release = threading.Event()

    class BlockedEstimator(BaseEstimator):
        def fit(self, X, y):
            os.kill(os.getpid(), signal.SIGINT)
            release.wait()

    monkeypatch.setattr(workers, "UNWIND_TIMEOUT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        analyst_ledger.fit(BlockedEstimator(), *build_noise(50))
    (abandoned_thread,) = (thread for thread in workers._abandoned_threads if thread.is_alive())
    fit = LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *arguments: release.set() or fit(*arguments))
    run = analyst_ledger.fit(LogisticRegression(max_iter=1, tol=0), *build_noise(50))
    abandoned_thread.join()
    assert run["stop"]["reason"] == "epoch_limit"
