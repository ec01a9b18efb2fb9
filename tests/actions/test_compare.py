"""`compare`: the rows that two runs decide differently."""

from tests.support.data import write_gate_csv


def test_compare_lists_rows_with_different_decisions(analyst_ledger, working_directory):
    analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth")
    analyst_ledger.train(write_gate_csv(working_directory, "or"), "truth", learning_rate="0.2")
    comparison = analyst_ledger.compare(1, 2)
    assert (comparison.decisions.differing, comparison.decisions.first_rows) == (2, [2, 3])
    assert not comparison.to_frame().set_index("fact")["same"]["learning_rate"]
    assert analyst_ledger.compare(1, 2, working_directory / "or.csv").decisions.differing == 2
