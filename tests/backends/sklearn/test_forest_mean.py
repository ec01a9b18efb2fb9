"""A forest gives a few rows the outputs that it gives them in a batch."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier

from ledger import InputError
from ledger.backends.sklearn.predictor import Predictor
from tests.backends.sklearn.fit_harness import make_binary_data

X, _ = make_binary_data(300)
LABELS = np.digitize(X[:, 0] + X[::-1, 1], [-1, 1])


@pytest.mark.parametrize("row_count", [1, 16, 17])
@pytest.mark.parametrize("forest_class", [RandomForestClassifier, ExtraTreesRegressor])
def test_output_for_few_rows_equals_that_of_batch(forest_class, row_count):
    forest = forest_class(20, min_samples_leaf=3, random_state=0).fit(X, LABELS)
    predictor, rows, root = Predictor(forest), X[:60].copy(), forest.estimators_[0].tree_
    rows[:30, root.feature[0]] = root.threshold[0]  # Rounding to float32 decides the side.
    rows[-1, 0] = np.nan
    is_classifier = forest_class is RandomForestClassifier
    compute = predictor.compute_probabilities if is_classifier else predictor.predict
    outputs = np.concatenate([compute(rows[start : start + row_count]) for start in range(0, 60, row_count)])
    assert outputs.tolist() == (forest.predict_proba if is_classifier else forest.predict)(rows).tolist()


@pytest.mark.parametrize("row", [[0.0, 0, 0, np.inf], [0.0, 0, 0, 1e300], [0.0, 0, 0]])
@pytest.mark.filterwarnings("ignore:overflow")
def test_row_that_forest_rejects_is_rejected(row):
    with pytest.raises(InputError):
        Predictor(RandomForestClassifier(2, random_state=0).fit(X, LABELS)).compute_probabilities(np.array([row]))
