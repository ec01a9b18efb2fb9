"""The cost of a command at ten times the history that does not concern it, and of `record` at ten times the classes."""

from functools import partial

from ledger import Ledger
from tests.benchmarks.timing import BenchmarkResult, measure_alternately, scale_size
from tests.support.unrelated_history import GROWERS, OPERATIONS, record_multiclass_run, record_template_history

CONSTANT_TIME_TARGET = 1 / 1.5
REPEAT_COUNT = 15
# Each history, its smaller size, and the operations that are timed on it.
CASES = (
    ("findings", 200, ["shift"]),
    ("models", 200, ["shift"]),
    ("issued reports", 200, ["shift"]),
    ("monitoring results", 200, ["shift"]),
    ("outcome tables", 200, ["shift"]),
    ("single decisions", 100, ["shift"]),
    ("batches", 200, ["explain"]),
    ("runs", 500, ["explain", "explain_any_model", "score", "outcomes"]),
)
TITLES = frozendict(explain="`explain --model`", explain_any_model="`explain`")


def build_ledger(history, item_count):
    record_template_history(ledger := Ledger(f"{history}-{item_count}.db"))
    GROWERS[history](ledger, item_count)
    return ledger


def measure_record(class_count):
    """The target is the growth of the record's JSON, which has the confusion matrix."""
    with Ledger("many-classes.db") as large_ledger, Ledger("few-classes.db") as small_ledger:
        record_multiclass_run(large_ledger, 10 * class_count)
        record_multiclass_run(small_ledger, class_count)
        calls = [lambda ledger=ledger: ledger.record(1).to_json() for ledger in (large_ledger, small_ledger)]
        large_size, small_size = (len(call()) for call in calls)
        large_seconds, small_seconds = measure_alternately(*calls, repeats=5)
    growth = round(large_size / small_size)
    title = f"`record` of {10 * class_count:,} classes, as JSON of {growth} times the size, Python API"
    return BenchmarkResult(title, large_seconds, f"the same of {class_count:,}", small_seconds, 1 / growth)


def run_benchmarks():
    for history, full_item_count, operations in CASES:
        item_count = scale_size(full_item_count)
        with build_ledger(history, 10 * item_count) as large_ledger, build_ledger(history, item_count) as small_ledger:
            for operation in operations:
                calls = (partial(OPERATIONS[operation], ledger) for ledger in (large_ledger, small_ledger))
                large_seconds, small_seconds = measure_alternately(*calls, repeats=REPEAT_COUNT)
                title = f"{TITLES.get(operation, f'`{operation}`')} at {10 * item_count:,} unrelated {history}"
                peer = f"the same at {item_count:,}"
                yield BenchmarkResult(f"{title}, Python API", large_seconds, peer, small_seconds, CONSTANT_TIME_TARGET)
    yield measure_record(scale_size(100, 5))
