"""`decide`: its latency and throughput, and a ledger of 100,000 single decisions compared with one of 100."""

from concurrent.futures import ThreadPoolExecutor
from copy import replace
from functools import partial
from itertools import batched, count, cycle
from statistics import median

from ledger import Ledger
from ledger.actions.decisions.case_lines import encode_line
from ledger.actions.decisions.decider import decide_case
from ledger.api.single_decisions import build_case_request
from ledger.store.decision_writer import append_decisions
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, measure_seconds, scale_size
from tests.support.data import build_claims

DECISION_COUNT = scale_size(100_000, 100)
THREAD_COUNT, THREADED_COUNT = 8, scale_size(4000, 400)
CONSTANT_TIME_TARGET = 1 / 1.5
CLAIMS = build_claims(2000)
CASES = CLAIMS.to_dict("records")
_case_numbers = count()


def open_deployed_ledger(name, algorithm):
    ledger = Ledger(f"{name}.db", actor="analyst")
    options = {"max_epochs": 20} if algorithm == "perceptron" else {}
    run = ledger.train(CLAIMS, "fraud", id="claim_id", model="claims", algorithm=algorithm, **options)
    ledger.deploy(run, without_approval=True, reason="benchmark")
    decide_next(ledger)
    return ledger


def decide_next(ledger):
    number = next(_case_numbers)
    return ledger.decide("claims", CASES[number % len(CASES)], id=f"L-{number}")


def decide_in_threads(ledger):
    def decide_share(_):
        for _ in range(THREADED_COUNT // THREAD_COUNT):
            decide_next(ledger)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(decide_share, range(THREAD_COUNT)))


def run_benchmarks():
    for algorithm in ("perceptron", "logistic-regression", "xgboost", "random-forest"):
        with open_deployed_ledger(algorithm, algorithm) as ledger:
            seconds = median(measure_seconds(partial(decide_next, ledger)) for _ in range(300))
            yield BenchmarkResult(f"`decide`, {algorithm}: one durable decision", seconds, max_seconds=0.005)
            seconds = measure_seconds(partial(decide_in_threads, ledger)) * 1000 / THREADED_COUNT
            yield BenchmarkResult(f"`decide`, {algorithm}: 1,000 decisions in 8 threads", seconds, max_seconds=1)
    yield from compare_long_ledger()


def append_single_decisions(ledger, decision_count):
    """Append one entry for each decision, as separate calls do, but in few transactions. Return the identifiers."""
    templates = [
        decide_case(ledger._session, build_case_request("claims", case, "template", {})) for case in CASES[:50]
    ]
    identifiers = [f"L-{next(_case_numbers)}" for _ in range(decision_count - len(templates))]
    for batch in batched(zip(identifiers, cycle(templates)), 1000, strict=False):
        with ledger._session.open_writer() as writer:
            for identifier, template in batch:
                encode_case = partial(encode_line, [replace(template.case, id=identifier)])
                append_decisions(writer, template.run.number, template.entry.body, encode_case)
    assert ledger.verify().ok
    return identifiers


def compare_long_ledger():
    with (
        open_deployed_ledger("long", "logistic-regression") as long_ledger,
        open_deployed_ledger("short", "logistic-regression") as short_ledger,
    ):
        for ledger, decision_count in ((short_ledger, 100), (long_ledger, DECISION_COUNT)):
            identifiers = append_single_decisions(ledger, decision_count - 1)
        operations = {
            "decide": decide_next,
            "record": lambda ledger: ledger.record(1),
            "shift": lambda ledger: ledger.shift(1, threshold=f"0.4{next(_case_numbers)}1", reason="benchmark"),
        }
        for name, operation in operations.items():
            seconds = measure_alternately(partial(operation, long_ledger), partial(operation, short_ledger), 21)
            title = f"`{name}` after {DECISION_COUNT:,} single decisions"
            yield BenchmarkResult(title, seconds[0], "after 100", seconds[1], CONSTANT_TIME_TARGET)
        explain = partial(long_ledger.explain, identifiers[len(identifiers) // 2])
        seconds = median(measure_seconds(explain) for _ in range(3))
        yield BenchmarkResult(f"`explain` among {DECISION_COUNT:,} single decisions", seconds)
