"""The flags that judge evaluations: test set reuse, rare classes, and groups after a shift."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from ledger import InputError
from ledger.audit.flags.baseline import has_rare_class_signal
from tests.support.data import build_separable_claims
from tests.support.scenario import open_scenario


@pytest.fixture
def scenario(working_directory):
    with open_scenario(working_directory) as scenario:
        yield scenario


def build_rows(seed, row_count=120):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(row_count, 3)).round(5), columns=list("abc"))
    return rows.assign(y=(rows.sum(axis=1) > 0).astype(int))


def save_rows(rows, name):
    rows.to_csv(f"{name}.csv", index=False, sep=";" if name == "a" else ",")
    return f"{name}.csv"


def count_reusing_runs(scenario):
    """Return the run count in the best_of_many caution of run 1."""
    scenario.analyst.policy(runs_per_test_set=1, reason="committee decision")
    cautions = scenario.analyst.record(1)["cautions"]
    return next((flag["evidence"]["runs"] for flag in cautions if flag["code"] == "best_of_many"), 1)


TEST_SOURCES = {
    "frame": lambda rows, column: rows,
    "frame_columns": lambda rows, column: rows[[column, "y"]],
    "pair": lambda rows, column: (rows[[column]], rows["y"]),
    "arrays": lambda rows, column: (rows[[column]].to_numpy(), rows["y"].to_numpy()),
    "files": save_rows,
}


@pytest.mark.parametrize("source", TEST_SOURCES)
def test_runs_on_different_columns_share_test_set(scenario, source):
    training = build_rows(0)
    for column, seed in zip("abca", (1, 1, 1, 2), strict=True):
        run = scenario.analyst.fit(LogisticRegression(), training[[column]], training["y"])
        scenario.analyst.evaluate(run, TEST_SOURCES[source](build_rows(seed), column))
    assert count_reusing_runs(scenario) == 3


def test_shuffled_rows_are_same_test_set(scenario):
    for seed in range(3):
        run = scenario.analyst.train(build_rows(0), "y", stop_at_epoch=2)
        scenario.analyst.evaluate(run, save_rows(build_rows(1).sample(frac=1, random_state=seed), seed))
    assert count_reusing_runs(scenario) == 3


def test_holdouts_of_one_frame_are_same_test_set(scenario):
    for column in "abc":
        scenario.analyst.train(build_rows(0), "y", features=[column], holdout="0.3", stop_at_epoch=2)
    assert count_reusing_runs(scenario) == 3


def test_periodic_labels_do_not_identify_test_set(scenario):
    for feature, seed in (("risk", 1), ("amount", 1), ("risk", 2)):
        run = scenario.analyst.train(build_separable_claims(0), "fraud", features=[feature], stop_at_epoch=2)
        scenario.analyst.evaluate(run, build_separable_claims(seed))
    assert count_reusing_runs(scenario) == 2


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[4550, 350], [7, 93]], True),
        ([[4880, 20], [90, 10]], True),
        ([[4900, 0], [100, 0]], False),
        ([[0, 4900], [0, 100]], False),
        ([[2450, 2450], [45, 55]], False),
        ([[4896, 4], [99, 1]], False),
        ([[49000, 441000], [0, 10000]], False),
        ([[7, 93], [350, 4550]], False),
        ([[90, 10], [0, 0]], False),
        ([[900, 40, 20], [2, 17, 1], [3, 2, 15]], True),
        ([[320, 320, 320], [7, 7, 6], [6, 6, 8]], False),
    ],
)
def test_rare_class_detection_must_be_significant_and_material(matrix, expected):
    assert has_rare_class_signal(matrix) == expected


def test_fraud_model_is_below_baseline_only_at_useless_threshold(scenario):
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.02).astype(int)
    X = (rng.normal(size=6000) + 2.9 * y).reshape(-1, 1)
    run = scenario.analyst.fit(LogisticRegression(class_weight="balanced"), X[:3000], y[:3000])
    scenario.approve(run)
    scenario.shift(run, "1", effective="2027-03-01")
    evaluation = scenario.analyst.evaluate(run, (X[3000:], y[3000:]))
    assert evaluation.auc > 0.97 and evaluation.accuracy < evaluation.baseline
    assert scenario.list_flags("below_baseline") == []
    assert len(scenario.move_to("2027-03-01").list_flags("below_baseline")) == 1


@pytest.fixture
def grouped_rows(scenario):
    """Rows for the approved run 1. No group has errors at the threshold 0.5; at 0.7 every southern positive is one."""
    scenario.approve(scenario.declare_run())
    scores = [0.1] * 100 + [0.9, 0.6] * 50
    return pd.DataFrame({"s": scores, "y": [0] * 100 + [1] * 100, "region": ["north", "south"] * 100})


def list_disparities(scenario):
    evidence = [flag["evidence"] for flag in scenario.list_flags("group_disparity")]
    return [(values["rate"], values["threshold"], values["threshold_in_force"]) for values in evidence]


@pytest.mark.parametrize("is_shifted_first", [False, True])
def test_disparity_follows_effective_threshold(scenario, grouped_rows, is_shifted_first):
    if is_shifted_first:
        scenario.shift(1, "0.7", effective="2027-02-01")
    scenario.analyst.evaluate(1, grouped_rows, scores="s", label="y", group="region")
    scenario.analyst.evaluate(1, grouped_rows[::2], scores="s", label="y")
    if not is_shifted_first:
        scenario.shift(1, "0.7", effective="2027-02-01")
    assert list_disparities(scenario) == []
    assert list_disparities(scenario.move_to("2027-02-01")) == [("fnr", "0.7", None)]
    scenario.shift(1, "0.4")
    assert list_disparities(scenario) == []


def test_unmeasured_threshold_keeps_disparity_and_names_both_thresholds(scenario, grouped_rows):
    scenario.analyst.evaluate(1, grouped_rows, scores="s", label="y", group="region")
    scenario.shift(1, "0.7")
    scenario.analyst.erase(1, reason="retention")
    scenario.shift(1, "0.4")
    assert list_disparities(scenario) == []
    scenario.shift(1, "0.7")
    assert list_disparities(scenario) == [("fnr", "0.7", None)]
    scenario.analyst.evaluate(1, grouped_rows, scores="s", label="y", group="region")
    scenario.analyst.erase(1, reason="retention")
    scenario.shift(1, "0.3")
    assert list_disparities(scenario) == [("fnr", "0.7", "0.3")]
    assert scenario.analyst.verify().ok and b"south" not in (scenario.directory / "ledger.db").read_bytes()


def test_probability_threshold_is_from_0_to_1(scenario):
    rows = build_rows(0)
    run = scenario.analyst.train(rows, "y", algorithm="decision-tree")
    for options in ({"threshold": "-0.5"}, {"threshold": "1.01"}, {"bias": "0.1"}):
        with pytest.raises(InputError):
            scenario.analyst.shift(run, reason="capacity", **options)
    table = scenario.analyst.thresholds(run, build_rows(1), cost_fp=0, cost_fn=1)
    for threshold in table["threshold"]:
        scenario.shift(run, threshold)


def test_clock_set_back_by_years_is_flagged_for_one_year(scenario):
    scenario.move_to("2020-01-01").analyst.policy(drift_psi="0.5", reason="committee decision")
    scenario.move_to("2027-01-11").declare_run()
    assert scenario.list_flag_keys() == [("policy_loosened", None), ("clock_stepped_back", None)]
    assert scenario.move_to("2028-01-13").list_flag_keys() == []


def test_clock_set_forward_does_not_prevent_expiry(scenario):
    scenario.move_to("2099-01-01").declare_run()
    scenario.move_to("2027-01-11").declare_run()
    assert scenario.list_flag_keys() == [("clock_stepped_back", None)]
    assert scenario.move_to("2028-01-13").list_flag_keys() == []
