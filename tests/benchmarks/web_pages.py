"""Every page, download and form of `ui`, at 100,000 runs and at 1,000."""

import json
import re
import time
from html import unescape
from statistics import median
from typing import NamedTuple

from ledger import Ledger
from tests.benchmarks.timing import BenchmarkResult, measure_seconds, scale_size
from tests.support.data import build_claims, write_claims_csv
from tests.support.web_forms import read_hidden_fields
lazy from tests.benchmarks.long_log import copy_long_ledger
lazy from tests.benchmarks.web import POLL_INTERVAL_SECONDS, start_ledger_ui

RUN_COUNTS = (scale_size(100_000, 1000), 1000)
MAX_PAGE_SECONDS = 0.2
PAGE_REPEATS = 7
FAR_DATE = "2999-01-01"


class Request(NamedTuple):
    """One row of the table. `path` and the values of `fields` may have the placeholders of `prepare_ledger`.

    Attributes:
        fields: The values that a POST submits, besides the hidden fields of the page at `form_path` or else `path`.
        is_page: It is repeated, and has a target. A download or a form is timed once.
        capture: A placeholder, and a pattern whose group is its value in the response.
    """

    path: str
    method: str = "GET"
    fields: frozendict = frozendict()
    form_path: str | None = None
    is_page: bool = False
    capture: tuple[str, str] | None = None


def build_pages(*paths):
    return (Request(path, is_page=True) for path in paths)


def build_submission(path, form_path=None, capture=None, **fields):
    return Request(path, "POST", frozendict(fields), form_path, capture=capture)


REQUESTS = (
    *build_pages("/", "/reviews", "/models", "/model?name=claims", "/model/timeline?name=model-7"),
    *build_pages("/model/monitoring?name=claims", "/runs", "/runs?search=model-1+and&page=100"),
    *build_pages("/runs?sort=metrics.accuracy", "/runs?model=model-7&sort=started&order=asc", "/run-progress"),
    *build_pages("/runs/{run}", "/runs/{run}/thresholds?cost_fp=1&cost_fn=5", "/runs/777", "/runs/777/worksheet"),
    *build_pages("/compare?first=777&second=778", "/cases"),
    build_submission("/cases", capture=("case_key", r"/cases/(\w+)/notice"), id="{case}"),
    Request("/flags", is_page=True, capture=("flag", r'/flags/waive\?(code=\w+&amp;run=\d+)"')),
    *build_pages("/cases/{case_key}", "/findings", "/findings/1", "/log", "/log/777", "/verification"),
    *build_pages("/reports", "/reports/{quarter}", "/reports/{quarter}/issue", "/runs/{run}/review"),
    *build_pages("/runs/{run}/shift", "/runs/{run}/proposals/{proposal}/reject", "/runs/{run}/replay"),
    *build_pages("/findings/new", "/findings/1/close", "/flags/waive?{flag}"),
    Request("/runs/{run}/record.pdf"),
    Request("/runs/777/worksheet.xlsx"),
    Request("/cases/{case_key}/notice.pdf"),
    Request("/attachments/1"),
    Request("/reports/{quarter}?format=pdf"),
    Request("/reports/{quarter}?format=xlsx"),
    # Each write starts a verification in the background, with which the next form shares the process.
    build_submission("/flags/waive?{flag}", reason="r", expires=FAR_DATE),
    build_submission("/runs/{run}/proposals/{proposal}/reject", reason="r"),
    build_submission("/runs/{run}/review", approve="true", comment="c"),
    build_submission("/runs/{run}/shift", threshold="0.4", reason="r"),
    build_submission("/runs/{run}/replay"),
    build_submission("/findings/new", title="f", severity="low", owner="o", due=FAR_DATE),
    build_submission("/findings/2/close", reason="r"),
    build_submission("/runs/{run}/bundle", "/runs/{run}", contents="with_data"),
    build_submission("/reports/{quarter}/issue", capture=("size", r"/issued/(\d+)")),
    build_submission("/verification"),
    *build_pages("/reports/{quarter}/issued/{size}"),
)


def prepare_ledger(path, run_count):
    """Add a deployed model with 500 scored cases to `run_count` runs. Return the values of the placeholders."""
    quarter, later_claims = copy_long_ledger(run_count, path), build_claims(500, first=2001)
    options = {"id": "claim_id", "model": "claims", "algorithm": "logistic-regression", "standardize": True}
    with Ledger(path, actor="analyst") as ledger:
        run = ledger.train(build_claims(2000), "fraud", **options).number
        ledger.evaluate(run, later_claims, group="region")
        ledger.register("claims", owner="Claims unit", purpose="Select claims for review")
        ledger.deploy(run, without_approval=True, reason="benchmark")
        ledger.score(run, later_claims)
        ledger.attach(run, write_claims_csv("."))
        ledger.open_finding("f", severity="low", owner="o", due=FAR_DATE, run=run)
        proposal = ledger.shift(run, threshold="0.3", reason="r", propose=True).entry
    return {"run": run, "case": later_claims["claim_id"][0], "quarter": quarter, "proposal": proposal}


def wait_for_result(site, path, response):
    """Follow `response` to `path` as a browser does, through redirects and progress pages, and return the body."""
    while True:
        if response.status == 303:
            path = response.headers["location"].removeprefix(site.prefix)
        elif job := re.search(rb'data-job-url="[^"]*(/job-status/\w+)"', response.body):
            while not json.loads(site.get(job[1].decode()).body)["is_finished"]:
                time.sleep(POLL_INTERVAL_SECONDS)
        elif response.status == 200 and b"form-error" not in response.body:
            return response.body
        else:
            raise RuntimeError(f"{path} failed with the status {response.status}: {response.text[-3000:]}")
        response = site.get(path)


def measure_request(site, request, placeholders):
    """Return the seconds of the first `request`, which may import a library, then those of its repetitions."""
    path, bodies = request.path.format_map(placeholders), []
    if request.method == "POST":
        fields = read_hidden_fields(site, (request.form_path or request.path).format_map(placeholders))
        fields |= {name: value.format_map(placeholders) for name, value in request.fields.items()}

    def send_request():
        response = site.get(path) if request.method == "GET" else site.post(path.partition("?")[0], fields)
        bodies.append(wait_for_result(site, path, response))

    timings = [measure_seconds(send_request) for _ in range(1 + PAGE_REPEATS * request.is_page)]
    if request.capture:
        placeholders[request.capture[0]] = unescape(re.search(request.capture[1], bodies[0].decode())[1])
    return timings


def measure_site(name, run_count):
    """Yield the seconds until the server is ready, then the result of `measure_request` for each of REQUESTS."""
    placeholders, start = prepare_ledger(f"{name}.db", run_count), time.perf_counter()
    with start_ledger_ui(f"{name}.db") as site:
        yield time.perf_counter() - start
        for request in REQUESTS:
            yield measure_request(site, request, placeholders)


def run_benchmarks():
    large_count, small_count = RUN_COUNTS
    size, peer = f"at {large_count:,} runs", f"the same at {small_count:,}"
    (small_ready_seconds, *small_timings), large_timings = (
        measure_site("small", small_count),
        measure_site("large", large_count),
    )
    yield BenchmarkResult(f"`ui` {size}: verified and ready", next(large_timings), peer, small_ready_seconds)
    for request, large, small in zip(REQUESTS, large_timings, small_timings, strict=True):
        if request.is_page:
            title = f"The page `{request.path}` {size} (first request: {large[0] * 1000:,.0f} ms)"
            yield BenchmarkResult(title, median(large[1:]), peer, median(small[1:]), max_seconds=MAX_PAGE_SECONDS)
        else:
            kind = "form" if request.method == "POST" else "download"
            yield BenchmarkResult(f"The {kind} `{request.path}` {size}", large[0], peer, small[0])
