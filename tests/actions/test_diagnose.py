"""`diagnose`: separability and the rows closest to the decision boundary."""

from tests.support.data import INITIAL_PARAMETERS, write_gate_csv


def test_diagnosis_of_logic_gates(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", **INITIAL_PARAMETERS)
    analyst_ledger.train(write_gate_csv(working_directory, "or"), "truth", initial_weights="0,0.2", initial_bias="-0.4")
    analyst_ledger.train(write_gate_csv(working_directory, "xor"), "truth", **INITIAL_PARAMETERS, stop_at_epoch=3)
    first, second, third = map(analyst_ledger.diagnose, (1, 2, 3))
    assert (first.separable, first.closest_rows, second.closest_rows) == (True, [3, 4], [1, 3])
    assert (third.separable, third.witness_rows) == (False, [1, 2, 3, 4])
    assert analyst_ledger.record(3).diagnosis.separable is False
