"""Access to results by attribute and by key, at run time and under mypy."""

import copy
import json
import pickle
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import ledger
from tests.support.data import INITIAL_PARAMETERS, build_claims, build_gate
from tests.support.histories import record_year
from tests.support.scenario import open_scenario

READERS = frozendict(
    record=lambda analyst: analyst.record(1),
    estimator_record=lambda analyst: analyst.record(3),
    report=lambda analyst: analyst.report("2027Q2"),
    notice=lambda analyst: analyst.explain("C-03001"),
    check=lambda analyst: analyst.check(),
    verification=lambda analyst: analyst.verify(),
    model=lambda analyst: analyst.model("claims", as_of="2027-03-15"),
    runs=lambda analyst: analyst.list_runs(),
    entries=lambda analyst: analyst.list_entries(),
    findings=lambda analyst: analyst.list_findings(),
    policy=lambda analyst: analyst.policy(),
    worksheet=lambda analyst: analyst.worksheet(2, 1),
    comparison=lambda analyst: analyst.compare(1, 3),
    thresholds=lambda analyst: analyst.choose_threshold(1, build_claims(), cost_fp=1, cost_fn=100),
)

# Each line that ends with an error code must fail with that code, and no other line may fail.
USER_PROGRAM = """\
from decimal import Decimal
from typing import assert_type

import ledger

analyst = ledger.Ledger()
run = analyst.train("claims.csv", label="fraud")
record: ledger.Run = run
analyst.record(1).stop.reason  # union-attr
reason: str = run.stop.reason
assert_type(run.threshold, Decimal | None)
run.stpo  # attr-defined
run.stop.raeson  # attr-defined
run.threshold = None  # misc
evaluation = analyst.evaluate(run, "later.csv")
evaluation.rae  # union-attr
if evaluation.task == "regression":
    assert_type(evaluation.rae, float | None)
report: ledger.Report = analyst.report("2027Q1")
if not report.withheld and (headline := report.performance[0].current) and headline.task == "regression":
    assert_type(headline.rmse, float | None)
    headline.rae  # attr-defined
analyst.verify().problems[0].mesage  # attr-defined
print(run["stop"]["reason"], run.to_dict(), list(run))
"""


@pytest.fixture(scope="module")
def year_directory(tmp_path_factory):
    record_year(directory := tmp_path_factory.mktemp("year"))
    return directory


def assert_matches_json(value, expected):
    """Assert that `value` has every key of the JSON value `expected`, as an item and as an attribute, at any depth."""
    if isinstance(expected, dict) and not isinstance(value, dict):
        assert list(value) == list(expected)
        assert value == expected
        assert value.to_dict() == expected
        for key, item in expected.items():
            assert value[key] == item
            assert_matches_json(getattr(value, key), item)
    elif isinstance(expected, list):
        assert type(value) is list
        for item, expected_item in zip(value, expected, strict=True):
            assert_matches_json(item, expected_item)
    elif isinstance(value, Decimal):
        assert f"{value:f}" == expected
    else:
        assert (type(value), value) == (type(expected), expected)


@pytest.mark.parametrize("name", READERS)
def test_attributes_and_items_match_json(year_directory, name):
    with open_scenario(year_directory, "2028-01-10") as scenario:
        result = READERS[name](scenario.analyst)
    assert isinstance(result, ledger.Result)
    assert_matches_json(result, json.loads(result.to_json()))


def test_decimal_attribute_is_string_without_exponent_in_json(analyst_ledger):
    analyst_ledger.train(build_gate("and"), "fraud", **INITIAL_PARAMETERS)
    small, large = (analyst_ledger.shift(1, threshold=threshold, reason="capacity") for threshold in ("1e-7", "1e2"))
    assert (small.threshold, small["threshold"]) == (Decimal("1e-7"), "0.0000001")
    assert (str(large.threshold), large["threshold"]) == ("100", "100")


def test_unknown_key_raises(analyst_ledger):
    run = analyst_ledger.declare("vendor", supplier="vendor", threshold="0.5")
    assert not hasattr(run, "stpo")
    assert not hasattr(run.software, "missing_package")
    with pytest.raises(KeyError):
        run["stpo"]


def test_json_is_ascii(analyst_ledger):
    run = analyst_ledger.declare("vendor", supplier="Şirket 中文", threshold="0.5")
    assert run.to_json().isascii()
    assert json.loads(run.to_json())["supplier"] == "Şirket 中文"


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_copy_keeps_values_and_language(analyst_ledger, clone):
    run = analyst_ledger.record(analyst_ledger.declare("vendor", supplier="vendor", threshold="0.5"), lang="tr")
    assert clone(run) == run
    assert clone(run).to_markdown() == run.to_markdown()


def test_mypy_checks_attributes_of_results(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(USER_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--no-pretty", str(program)]  # It shares its cache with `make lint`.
    output = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2]).stdout
    errors = {(int(line), code) for line, code in re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]", output)}
    lines = enumerate(USER_PROGRAM.splitlines(), 1)
    assert errors == {(number, line.split("# ")[1]) for number, line in lines if "# " in line}, output
