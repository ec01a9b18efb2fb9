"""`decide` gives what `score` gives for the same values, with every kind of model."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from ledger import InputError, RuleError
from ledger.backends.sklearn.predictor import Predictor
from ledger.schema.table_metadata import ColumnSpec, ReadOptions
from ledger.tables.case_cells import build_column, parse_case
from ledger.tables.inference_table import load_inference_table
from ledger.tables.table import format_cell
from tests.support.data import build_claims

CLAIMS = build_claims(120).assign(years=np.linspace(0.5, 2, 120))
FEATURES = ["region", "amount", "policy_months"]
TRAIN_OPTIONS = {
    "perceptron": {"label": "fraud", "max_epochs": 3},
    "logistic-regression": {"label": "fraud"},
    "xgboost": {"label": "fraud"},
    "lightgbm": {"label": "fraud"},
    "decision-tree": {"label": "damage"},
    "poisson": {"label": "witnesses", "exposure": "years"},
}
NUMBERS = st.floats(allow_infinity=False, min_value=-1e20, max_value=1e20) | st.integers(-(2**62), 2**62)
TEXTS = st.sampled_from([" North ", "12.0", "1,5", "007", "İzmir", "e\u0301", "a\tb", "NA", ""]) | st.text(max_size=5)


@given(st.data(), st.sampled_from(["number", "float", "category", "text"]), st.sampled_from([None, 0, 2]))
def test_cell_equals_that_of_table_reader(data, kind, rounded_to):
    numeric_texts = st.sampled_from(["12.5", "12,5", " 7 ", "NA", Decimal("1.25"), np.float32(0.1), 0.125, 2.5])
    value = data.draw(NUMBERS | st.booleans() | st.none() | (numeric_texts if kind in ("number", "float") else TEXTS))
    spec = ColumnSpec(name="x", kind=kind, rounded_to=rounded_to if kind == "number" else None)
    table, _ = load_inference_table(pd.DataFrame({"id": ["A"], "x": [value]}), [spec], ReadOptions())
    column = build_column(spec, parse_case({"x": value}, [spec], ReadOptions()))
    assert format_cell(column, 0) == format_cell(table.inputs[0], 0)


@pytest.mark.parametrize("algorithm", [*TRAIN_OPTIONS, "pipeline"])
def test_result_equals_that_of_score(analyst_ledger, algorithm):
    if algorithm == "pipeline":
        steps = (OneHotEncoder(handle_unknown="ignore"), ["region"]), (SimpleImputer(), FEATURES[1:])
        estimator = make_pipeline(make_column_transformer(*steps), LogisticRegression(max_iter=1000))
        analyst_ledger.fit(estimator, CLAIMS[FEATURES], CLAIMS["fraud"])
    else:
        analyst_ledger.train(CLAIMS, algorithm=algorithm, features=FEATURES, **TRAIN_OPTIONS[algorithm])
    cases = CLAIMS[:4].assign(region=["unseen", " NORTH", *CLAIMS["region"][2:4]], amount=[None, 1 / 3, 90_000, 20])
    expected = analyst_ledger.score(1, cases, id="claim_id", trial=True)
    results = [analyst_ledger.decide(1, row, id=row["claim_id"]) for _, row in cases.iterrows()]
    if "score" in expected:
        assert [float(result.score) for result in results] == expected["score"].tolist()
        assert [result.decision for result in results] == expected["decision"].tolist()
    else:
        predictions = [result.prediction for result in results]
        assert pd.Series(predictions).astype(expected["prediction"].dtype).tolist() == expected["prediction"].tolist()
    [explained] = analyst_ledger.explain(results[1].id).decisions
    key = "score" if "score" in expected else "prediction"
    assert getattr(explained, key) == getattr(results[1], key)


@pytest.mark.parametrize(
    "forest_class", [RandomForestClassifier, ExtraTreesClassifier, RandomForestRegressor, ExtraTreesRegressor]
)
def test_forest_output_for_few_rows_equals_that_of_scikit_learn(forest_class):
    X = CLAIMS[["amount", "policy_months"]].astype(float).mask(np.eye(120, 2, dtype=bool))
    forest = forest_class(7, min_samples_leaf=3, random_state=0).fit(X, CLAIMS["witnesses"])
    predictor = Predictor(forest)
    if is_classifier(forest):
        assert predictor.compute_probabilities(X).tolist() == forest.predict_proba(X).tolist()
    else:
        assert predictor.predict(X).tolist() == forest.predict(X).tolist()


def test_tiny_score_is_printed_with_exponent(analyst_ledger):
    run = analyst_ledger.declare("claims", supplier="vendor", threshold="0.5")
    result = analyst_ledger.decide(run, {"score": 1.25e-80}, id="A", scores="score")
    assert "the score 1.25e-80 at" in result.to_text(width=1000)
    assert "0" * 30 not in analyst_ledger.explain("A").to_text(width=1000)


def test_invalid_case_is_rejected_and_not_recorded(analyst_ledger):
    analyst_ledger.train(CLAIMS, "fraud", features=FEATURES, max_epochs=1, model="claims")
    case = {"REGION": "north", "amount": "1.200", "policy_months": 3}
    for values, identifier, message in [
        ({"region": "north"}, "A", 'The case has no column "amount"'),
        (case, "A", "decimal separator or a thousands separator"),
        (case | {"amount": [1]}, "A", "one number or text"),
        (case | {"amount": 1, "REGION": "x" * 600_000}, "A", "the limit is"),
        (["north", 1], "A", "has 2 items"),
        (CLAIMS, "A", "Use `score` for a table"),
        (case, " ", "id must be"),
    ]:
        with pytest.raises(InputError, match=message):
            analyst_ledger.decide(1, values, id=identifier)
    with pytest.raises(RuleError, match="is in use today"):
        analyst_ledger.decide("claims", case, id="A")
    assert analyst_ledger.record(1).scored_batches == []
    by_name = analyst_ledger.decide(1, case, id="A", decimal=",")
    assert by_name.score == analyst_ledger.decide(1, ["north", 1200, 3], id="A").score
