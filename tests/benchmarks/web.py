"""`ui` beside `mlflow ui` at 10,000 runs."""

import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from statistics import median

import psutil
from playwright.sync_api import sync_playwright

from tests.benchmarks.importing import copy_mlflow_run
from tests.benchmarks.long_log import open_long_ledger
from tests.benchmarks.processes import LEDGER_COMMAND, PEER_PYTHON, call_peer
from tests.benchmarks.timing import BenchmarkResult, scale_size
from tests.support.web import WIDE_VIEWPORT, Site, send_request

TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.02
RUN_COUNT = scale_size(10_000, 100)
REPEATS = 3
MLFLOW_RUN_NAME = "benchmark-run"
# Chromium resolves no name, so neither interface can reach another host.
CHROMIUM_ARGUMENTS = ("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",)


def build_mlflow_store(directory, run_count):
    """Log one run through MLflow, with 10 parameters and 5 metrics, and copy it until there are `run_count`."""
    call_peer("create_experiment", directory)
    call_peer("measure_log_batch", directory, 1, 0)
    copy_mlflow_run(f"{directory}/mlflow.db", run_count)
    with closing(sqlite3.connect(f"{directory}/mlflow.db")) as connection, connection:
        connection.execute("UPDATE runs SET name = ?", [MLFLOW_RUN_NAME])
        connection.execute("UPDATE tags SET value = ? WHERE key = 'mlflow.runName'", [MLFLOW_RUN_NAME])


@contextmanager
def start_process(*command):
    """Yield the process of `command`. On exit, end it and its descendants."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            for member in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def wait_for_success(send):
    """Call `send` until it returns a response with the status 200."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if send().status == 200:
                return
        time.sleep(POLL_INTERVAL_SECONDS)
    raise TimeoutError(f"The server was not ready within {TIMEOUT_SECONDS} s.")


@contextmanager
def start_ledger_ui(path):
    """Yield the site of `trainledger ui`, once it has verified the ledger at `path` and serves the run list."""
    with start_process(*LEDGER_COMMAND, "--db", path, "--actor", "reviewer", "ui", "--no-browser") as process:
        site = Site(process.stdout.readline().strip())
        wait_for_success(partial(site.get, "/runs"))
        yield site


@contextmanager
def start_mlflow_ui(directory):
    """Yield the origin of `mlflow ui`, once it serves its static start page."""
    with socket.create_server(("127.0.0.1", 0)) as reservation:
        port = reservation.getsockname()[1]
    options = "--backend-store-uri", f"sqlite:///{directory}/mlflow.db", "--host", "127.0.0.1", "--port", str(port)
    with start_process(PEER_PYTHON, "-m", "mlflow", "ui", *options):
        wait_for_success(partial(send_request, port, "/"))
        yield f"http://127.0.0.1:{port}"


def measure_list_seconds(browser, url, row_selector, cookies=()):
    """Return the median seconds until a new tab shows `row_selector`, after one visit has filled the cache."""
    timings = []
    with browser.new_context(viewport=WIDE_VIEWPORT) as context:
        context.add_cookies(list(cookies))
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        for _ in range(REPEATS + 1):
            with context.new_page() as page:
                # MLflow's assistant panel is for a language model's server. A route would disable the cache.
                session = context.new_cdp_session(page)
                session.send("Network.enable")
                session.send("Network.setBlockedURLs", {"urls": ["*/mlflow/assistant/*"]})
                start = time.perf_counter()
                page.goto(url, wait_until="commit")
                page.locator(row_selector).first.wait_for()
                timings.append(time.perf_counter() - start)
    return median(timings[1:])


def measure_ledger_ui(browser, path):
    """Return the seconds until `trainledger ui` is ready, and those until a browser shows its run list."""
    start = time.perf_counter()
    with start_ledger_ui(path) as site:
        ready_seconds, (name, _, value) = time.perf_counter() - start, site.cookie.partition("=")
        cookie = {"name": name, "value": value, "url": site.build_url("/")}
        return ready_seconds, measure_list_seconds(browser, site.build_url("/runs"), ".run-table tbody tr", [cookie])


def measure_mlflow_ui(browser, directory):
    """Return what `measure_ledger_ui` does, for `mlflow ui`."""
    start = time.perf_counter()
    with start_mlflow_ui(directory) as origin:
        ready_seconds = time.perf_counter() - start
        url = f"{origin}/#/experiments/1/runs?workflowType=machine_learning"
        return ready_seconds, measure_list_seconds(browser, url, f"text={MLFLOW_RUN_NAME}")


def run_benchmarks():
    """Each server is started once. Its list is timed `REPEATS` times."""
    open_long_ledger(RUN_COUNT, "ledger.db")[0].close()
    build_mlflow_store(".", RUN_COUNT)
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("chromium-browser")
        with playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS) as browser:
            ready_seconds, list_seconds = measure_ledger_ui(browser, "ledger.db")
            peer_ready_seconds, peer_list_seconds = measure_mlflow_ui(browser, ".")
    title = f"`ui` at {RUN_COUNT:,} runs"
    yield BenchmarkResult(f"{title}: verified and ready", ready_seconds, "`mlflow ui`", peer_ready_seconds, 4)
    yield BenchmarkResult(f"{title}: the run list in Chromium", list_seconds, "`mlflow ui`", peer_list_seconds, 2)
