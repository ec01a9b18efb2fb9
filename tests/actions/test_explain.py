"""`explain`: past decisions and their contributions."""

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import pandas as pd
import pytest
import time_machine

from ledger import InputError
from tests.support.data import INITIAL_PARAMETERS, write_gate_csv


def test_contributions_sum_exactly_to_written_score(analyst_ledger, claims_run, inference_csv):
    analyst_ledger.score_to_file(claims_run, inference_csv, "out.csv")
    written = pd.read_csv("out.csv", dtype=str).set_index("id")
    for identifier in ("C-00388", "C-00400"):  # The first has a blank cell.
        (decision,) = analyst_ledger.explain(identifier).decisions
        assert sum(Fraction(contribution.amount) for contribution in decision.contributions) == Fraction(decision.score)
        assert written.loc[identifier].tolist() == [decision["score"], "0", str(decision.decision)]


def test_backdated_shift_does_not_change_past_decision(analyst_ledger, working_directory):
    cases = pd.DataFrame({"id": ["007"], "a": [1], "b": [1]})
    with time_machine.travel(datetime(2027, 1, 10, 12, tzinfo=UTC)) as clock:
        analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
        clock.shift(86400 * 5)
        analyst_ledger.score(1, cases, id="id")
        analyst_ledger.shift(1, threshold="0.1", reason="capacity fell", effective="2027-01-12")
        analyst_ledger.score(1, cases, id="id")
    before, after = analyst_ledger.explain("007").decisions
    assert (before.threshold, before.decision, before.shift) == (0, 1, None)
    assert (after.threshold, after.decision, after.shift_changed_outcome) == (Decimal("0.1"), 0, True)
    assert after.shift.effective_on == "2027-01-12"
    with pytest.raises(InputError, match="No scored case"):
        analyst_ledger.explain("7")
