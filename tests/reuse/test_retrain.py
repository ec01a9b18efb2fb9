"""`retrain` repeats every setting of its parent, and reports what changed."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ledger import InputError, RuleError
from ledger.options import TrainOptions
from tests.support.in_process_cli import invoke_cli_json

BINARY = {"label": "outcome", "positive": "claim", "id": "policy_id", "seed": 5, "model": "motor"}
FEATURES = {"features": ["region", "age"]}
# Between them, these set every option of `train` to something other than its default.
CASES = {
    "planned_stop": BINARY
    | {"ignore": ["band", "cost"], "learning_rate": "0.25", "initial_weights": "random", "initial_bias": 2}
    | {"shuffle": True, "stop_at_epoch": 3, "reason": "budget", "standardize": True, "holdout": "0.3"},
    "given_weights": BINARY
    | {"features": ["age", "seats"], "initial_weights": [1, -2], "max_epochs": 2, "tags": {"team": "motor"}}
    | {"split_by": "started_on", "cutoff": "2026-03-01"},
    "text_file": BINARY
    | {"algorithm": "adaboost", "learning_rate": "0.3", "params": {"n_estimators": 3}, "features": ["age", "seats"]}
    | {"categorical": ["seats"], "separator": ";", "decimal": ",", "encoding": "cp1254", "header_row": 1},
    "workbook": BINARY | FEATURES | {"algorithm": "logistic-regression", "standardize": False, "sheet": "second"},
    "replacements": FEATURES
    | {"label": "band", "algorithm": "decision-tree", "seed": 5, "missing": ["north"], "label_map": {"mid": "low"}}
    | {"positive": "high"},
    "no_header": {"no_header": True, "features": [3, 5], "algorithm": "k-means", "seed": 5, "model": "motor"}
    | {"params": {"n_clusters": 2, "init": [[0, 0], [1, 1]], "n_init": 1}},
    "pricing": FEATURES
    | {"label": "cost", "algorithm": "tweedie", "params": {"power": 1.2}, "exposure": "years", "weight": "share"},
    "xgboost": BINARY
    | FEATURES
    | {"algorithm": "xgboost", "weight": "share", "learning_rate": "0.2"}
    | {"params": {"n_estimators": 4, "early_stopping_rounds": 2, "validation_fraction": 0.3}},
    "lightgbm": FEATURES | {"label": "cost", "algorithm": "lightgbm", "seed": 5, "params": {"n_estimators": 3}},
}
NOT_INHERITED = {"note"}


def write_table(table, name, options):
    if "sheet" in options:
        table.to_excel(f"{name}.xlsx", sheet_name=options["sheet"], index=False)
        return f"{name}.xlsx"
    settings = {"sep": options.get("separator", ","), "decimal": options.get("decimal", ".")}
    table.to_csv(f"{name}.csv", index=False, header=not options.get("no_header"), **settings)
    return f"{name}.csv"


def get_changes(changes):
    return {change.name: (change.before, change.after) for change in changes}


def test_cases_cover_every_option_of_train():
    """A new option fails here until a case sets it, and then fails that case until `retrain` carries it."""
    assert {name for options in CASES.values() for name in options} | NOT_INHERITED == TrainOptions.__optional_keys__


@pytest.mark.parametrize("name", CASES)
def test_retraining_equals_training_with_the_same_options(analyst_ledger, policies, new_policies, name):
    options = {"model": "motor"} | CASES[name]
    parent = analyst_ledger.train(write_table(policies, "old", options), **options, note="first")
    path = write_table(new_policies, "new", options)
    retrained, expected = analyst_ledger.retrain(parent, path), analyst_ledger.train(path, **options)
    keys = "model algorithm task data seed row_order params learning_rate initial_weights initial_bias tags note"
    keys += " planned_stop planned_reason epoch_limit features final_weights fingerprint training_figures"
    assert {key: retrained[key] for key in keys.split()} == {key: expected[key] for key in keys.split()}
    assert (retrained.parent_run, retrained.changes.settings) == (parent.number, [])
    assert analyst_ledger.reproduce(retrained).verdict == "identical"


def test_command_overrides_options_and_shows_what_changed(analyst_ledger, policies, new_policies):
    options = BINARY | FEATURES | {"algorithm": "decision-tree", "params": {"max_depth": 2, "criterion": "entropy"}}
    parent = analyst_ledger.train(policies, **options, holdout="0.25", tags={"team": "motor"})
    new_policies.to_csv("new.csv", index=False)
    arguments = ["--param", "max_depth=3", "--tag", "year=2027", "--split-by", "started_on", "--cutoff", "2026-05-01"]
    result = invoke_cli_json("retrain", 1, "new.csv", *arguments)
    changes = {
        part: {item["name"]: (item["before"], item["after"]) for item in result["changes"][part]}
        for part in ("settings", "data", "metrics")
    }
    assert changes["settings"] == {
        "holdout": ("0.25", None),
        "params.max_depth": (2, 3),
        "split_by": (None, "started_on"),
        "cutoff": (None, "2026-05-01"),
        "tags.year": (None, "2027"),
    }
    assert changes["data"]["rows"] == (120, 150)
    assert changes["metrics"]["auc"] == (parent.measured.auc, result["measured"]["auc"])
    assert (result["parent_run"], result["tags"]) == (1, {"team": "motor", "year": "2027"})


def test_other_algorithm_drops_only_the_settings_of_the_algorithm(analyst_ledger, policies):
    parent = analyst_ledger.train(policies, **CASES["planned_stop"])
    run = analyst_ledger.retrain(parent, policies, algorithm="decision-tree")
    assert (run.data.holdout, run.seed, run.data.columns) == (parent.data.holdout, 5, parent.data.columns)
    assert analyst_ledger.retrain(parent, policies, max_epochs=2, unset="holdout").data.holdout is None


def test_inputs_are_those_of_the_parent(analyst_ledger, policies):
    table = policies[["policy_id", "age", "seats", "outcome"]]
    parent = analyst_ledger.train(table, **BINARY, max_epochs=1)
    run = analyst_ledger.retrain(parent, table.assign(paid=1))
    assert get_changes(run.changes.data) == {"columns.paid": (None, "left out: not_selected")}
    assert "Changes from run 1" in run.to_brief().to_text()
    assert analyst_ledger.retrain(parent, table, ignore=["seats"]).features == ["age"]
    assert analyst_ledger.retrain(parent, table.assign(paid=1), unset=["features"]).features[-1] == "paid"
    with pytest.raises(InputError, match="seats"):
        analyst_ledger.retrain(parent, table.drop(columns="seats"))


@pytest.mark.parametrize(
    "estimator",
    [make_pipeline(StandardScaler(), LogisticRegression(fit_intercept=False)), LGBMClassifier(n_estimators=3)],
    ids=type,
)
def test_fitted_run_is_retrained_on_arrays(analyst_ledger, policies, new_policies, estimator):
    parent = analyst_ledger.fit(estimator, policies[["age"]], policies["outcome"], positive="claim", model="motor")
    X, y = new_policies[["age"]], new_policies["outcome"]
    run = analyst_ledger.retrain(parent, (X, y))
    expected_scores = clone(estimator).fit(X, y).predict_proba(X)[:, 0]
    np.testing.assert_allclose(analyst_ledger.load_model(run).predict_scores(X), expected_scores, rtol=1e-12)
    assert (run.model, run.parent_run) == ("motor", 1)


def test_run_that_cannot_be_repeated_is_rejected(analyst_ledger, policies):
    X, y = policies[["age"]], policies["band"]
    weighted = analyst_ledger.fit(LogisticRegression(max_iter=500), X, y, sample_weight=policies["share"])
    with pytest.raises(RuleError, match="sample_weight"):
        analyst_ledger.retrain(weighted, (X, y))
    with pytest.raises(InputError, match=r"\(X, y\)"):
        analyst_ledger.retrain(weighted, "policies.csv")
    with pytest.raises(RuleError, match="outside"):
        analyst_ledger.retrain(analyst_ledger.declare("vendor", supplier="supplier", threshold=1), policies)
    assert len(analyst_ledger.runs()) == 2


def test_command_retrains_with_an_algorithm_that_reports_no_error_count(analyst_ledger, policies):
    analyst_ledger.train(path := write_table(policies, "old", {}), **BINARY, **FEATURES, max_epochs=1)
    assert invoke_cli_json("retrain", 1, path, "--algorithm", "lightgbm", "--param", "n_estimators=2")["stop"][
        "has_model"
    ]
