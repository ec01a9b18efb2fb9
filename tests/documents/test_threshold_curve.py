"""The threshold curve of stored rows, against direct counts and against `choose_threshold`."""

from decimal import Decimal

import pytest

from ledger.documents.threshold_curve import build_threshold_curve, list_row_sets
from ledger.errors import InputError, RuleError, UnavailableError
from tests.support.data import build_separable_claims

TEST_ROWS = build_separable_claims(1, 300, mislabelled_regions=("north",))


def train_evaluated_run(ledger, algorithm="logistic-regression"):
    options = {"stop_at_epoch": 3, "reason": "test"} if algorithm == "perceptron" else {}
    claims = build_separable_claims(0, mislabelled_regions=("north",))
    run = ledger.train(
        claims, "fraud", features=["risk", "amount"], id="id", algorithm=algorithm, holdout=0.25, **options
    )
    ledger.evaluate(run, TEST_ROWS)
    return run.number


def build_curve(ledger, run, **options):
    return build_threshold_curve(ledger._session.read_view(run), run, **options)


@pytest.mark.parametrize("algorithm", ["perceptron", "logistic-regression", "decision-tree", "lightgbm"])
def test_every_candidate_equals_a_direct_count_and_the_best_equals_choose_threshold(analyst_ledger, algorithm):
    run = train_evaluated_run(analyst_ledger, algorithm)
    objective = {"cost_fp": "1.5", "cost_fn": "7", "capacity": 200}
    curve = build_curve(analyst_ledger, run, threshold="0.4321", **objective)
    scores = [Decimal(str(score)) for score in analyst_ledger.score(run, TEST_ROWS, trial=True)["score"]]
    labels = [label in ("yes", 1) for label in TEST_ROWS["fraud"]]
    for candidate in curve.candidates:
        pairs = [(score > candidate.threshold, label) for score, label in zip(scores, labels, strict=True)]
        fp, fn = pairs.count((True, False)), pairs.count((False, True))
        assert (candidate.fp, candidate.fn, candidate.flagged) == (fp, fn, fp + pairs.count((True, True)))
        assert candidate.cost == Decimal("1.5") * fp + 7 * fn
    thresholds = [candidate.threshold for candidate in curve.candidates]
    assert thresholds == sorted(set(thresholds))
    assert (curve.selected.threshold, curve.rows, curve.positives) == (Decimal("0.4321"), 300, sum(labels))
    choice = analyst_ledger.choose_threshold(run, TEST_ROWS, **objective)
    assert (curve.best, curve.current, curve.considered) == (choice.best, choice.current, choice.considered)


def test_each_row_set_gives_the_counts_that_its_entry_recorded(analyst_ledger):
    run = train_evaluated_run(analyst_ledger)
    record, row_sets = analyst_ledger.record(run), list_row_sets(analyst_ledger._session.read_view(run), run)
    assert [(item.source, item.rows) for item in row_sets] == [("test", 300), ("holdout", 50), ("training", 150)]
    for row_set, recorded in zip(row_sets, [*reversed(record.evaluations), record.training_figures], strict=True):
        current = build_curve(analyst_ledger, run, entry=row_set.entry).current
        assert (current.fp, current.fn) == (recorded.confusion.fp, recorded.confusion.fn)


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"threshold": "1.5"}, "threshold"),
        ({"threshold": "high"}, "threshold"),
        ({"cost_fp": 1}, "cost_fn"),
        ({"entry": 999}, "entry"),
        ({"capacity": -1}, "capacity"),
    ],
)
def test_invalid_argument_is_named(analyst_ledger, options, parameter):
    with pytest.raises(InputError) as raised:
        build_curve(analyst_ledger, train_evaluated_run(analyst_ledger), **options)
    assert raised.value.parameter == parameter


def test_run_without_stored_rows_or_without_a_threshold_has_no_curve(analyst_ledger):
    erased_run = train_evaluated_run(analyst_ledger)
    analyst_ledger.erase(erased_run, reason="retention")
    for run in (erased_run, analyst_ledger.declare("vendor", supplier="Supplier", threshold="0.5").number):
        with pytest.raises(UnavailableError):
            build_curve(analyst_ledger, run)
    regression = analyst_ledger.train(TEST_ROWS, "amount", features=["risk"], algorithm="linear-regression")
    with pytest.raises(RuleError):
        build_curve(analyst_ledger, regression.number)
