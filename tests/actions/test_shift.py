"""`shift`: effective dates, and the impact on stored rows."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
import time_machine

from ledger import InputError, RuleError
from tests.support.data import INITIAL_PARAMETERS, write_claims_csv, write_gate_csv


@pytest.fixture
def clock():
    with time_machine.travel(datetime(2027, 1, 10, 9, tzinfo=UTC), tick=False) as frozen_clock:
        yield frozen_clock


@pytest.fixture
def run(analyst_ledger, working_directory, clock):
    """An AND gate run whose four rows have the sums -0.4, -0.2, -0.1 and 0.1."""
    analyst_ledger.init(timezone="Europe/Istanbul")
    return analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)


def test_shift_counts_flipped_decisions_and_keeps_weights(analyst_ledger, run):
    impact = analyst_ledger.shift(run, threshold="-0.2", reason="catch more").impact
    assert (impact.flipped, impact.before.fp, impact.after.fp, impact.after.fn) == (1, 0, 1, 0)
    shifted_run = analyst_ledger.record(run)
    assert (shifted_run.threshold, shifted_run.final_weights, shifted_run.final_bias) == (
        Decimal("-0.2"),
        run.final_weights,
        run.final_bias,
    )


def test_new_bias_is_recorded_as_equivalent_threshold(analyst_ledger, run):
    assert analyst_ledger.shift(run, bias="-0.45", reason="capacity")["threshold"] == "0.05"


def test_latest_effective_date_wins_then_latest_entry(analyst_ledger, run, clock):
    clock.move_to(datetime(2027, 3, 1, tzinfo=UTC))
    for threshold, day in [("1", "2027-02-01"), ("2", "2027-01-15"), ("3", "2027-02-01"), ("4", "2027-06-01")]:
        analyst_ledger.shift(run, threshold=threshold, reason="test", effective=day)
    days = ["2027-01-14", "2027-01-15", "2027-02-01", None, "2027-06-01"]
    assert [analyst_ledger.record(run, as_of=day)["threshold"] for day in days] == ["0", "2", "3", "3", "4"]
    shifts = analyst_ledger.record(run).threshold_shifts
    assert [(shift["previous"], shift.backdated) for shift in shifts] == [
        ("0", True),
        ("0", True),
        ("1", True),
        ("3", False),
    ]


def test_default_effective_date_uses_ledger_timezone(analyst_ledger, run, clock):
    clock.move_to(datetime(2027, 1, 20, 22, tzinfo=UTC))
    shift = analyst_ledger.shift(run, threshold=1, reason="test")
    assert (shift.effective_on, shift.recorded_at, shift.backdated) == ("2027-01-21", "2027-01-20T22:00:00Z", False)


@pytest.mark.parametrize(
    ("options", "error_type"),
    [
        ({"threshold": 1, "reason": " "}, InputError),
        ({"reason": "test"}, InputError),
        ({"threshold": 1, "bias": 1, "reason": "test"}, InputError),
        ({"threshold": "inf", "reason": "test"}, InputError),
        ({"threshold": 1, "reason": "test", "effective": "01/02/2027"}, InputError),
        ({"threshold": 1, "reason": "test", "effective": "2027-01-09"}, RuleError),
    ],
)
def test_invalid_shift_is_rejected(analyst_ledger, run, options, error_type):
    with pytest.raises(error_type):
        analyst_ledger.shift(run, **options)
    assert analyst_ledger.record(run).threshold_shifts == []


def test_impact_is_measured_on_latest_test_rows(analyst_ledger, working_directory):
    analyst_ledger.train(write_claims_csv(working_directory), "fraud", standardize=True, stop_at_epoch=5)
    test_csv = write_claims_csv(working_directory, "inference", first=1001)
    before = analyst_ledger.evaluate(1, test_csv).confusion
    impacts = analyst_ledger.shift(1, threshold="0.3", reason="capacity").impacts
    assert [impact.rows_from for impact in impacts] == ["training", "test"]
    assert (impacts[1].before, impacts[1].after) == (before, analyst_ledger.evaluate(1, test_csv).confusion)
    assert impacts[1].flipped > 0
