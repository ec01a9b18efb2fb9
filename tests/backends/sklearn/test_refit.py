import copy
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from ledger.backends.array_codec import pack_arrays, unpack_arrays
from tests.backends.sklearn.fit_harness import RecordedFit, make_binary_data

X, y = make_binary_data()


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearRegression(), PCA()], ids=repr)
def test_rounding_difference_is_within_tolerance(estimator):
    comparison = RecordedFit(estimator, X, y).replay(X=X * (1 + 1e-13))
    assert comparison.verdict == "within_tolerance"
    assert 0 < comparison.largest_difference < 1e-10
    assert not comparison.decisions_changed


def test_changed_labels_differ_and_changed_decisions_are_counted():
    forest, shifted_y = RandomForestClassifier(3), np.roll(y, 1)
    comparison = RecordedFit(forest, X, y).replay(y=shifted_y)
    expected_forest = RandomForestClassifier(3, random_state=7).fit(X, shifted_y)
    assert (comparison.verdict, comparison.decisions_changed) == (
        "differs",
        (forest.predict(X) != expected_forest.predict(X)).sum(),
    )
    assert (
        comparison.largest_difference == np.abs(forest.predict_proba(X) - expected_forest.predict_proba(X))[:, 1].max()
    )


def test_changed_clusters_differ_without_scores():
    assert RecordedFit(DBSCAN(1), X).replay(X=X * 2).verdict == "differs"


def test_changed_class_of_unsampled_row_differs():
    """1,000 sampled rows with 3 probabilities are as many values as there are rows."""
    rows, labels = np.arange(3000.0).reshape(-1, 1), np.arange(3000) // 1000
    changed_labels = np.where(np.arange(3000) == 1, 2, labels)
    comparison = RecordedFit(DecisionTreeClassifier(), rows, labels).replay(y=changed_labels)
    assert (comparison.verdict, comparison.decisions_changed, comparison.largest_difference) == ("differs", 1, 0)


def test_altered_recorded_metadata_differs():
    run = RecordedFit(LogisticRegression(), X, y)
    for change in ({"reason": "error_free_epoch"}, {"epoch": 99}, {"errors": 0}, {"weights": (1, 2, 3, 4)}):
        assert run.replay(recorded=copy.replace(run.result, **change)).verdict == "differs"
    assert "start" in run.replay(start=copy.replace(run.start, weights=(1, 0, 0, 0))).detail


def test_replay_without_reference_compares_fingerprint_and_weights():
    linear, forest = RecordedFit(LogisticRegression(), X, y), RecordedFit(RandomForestClassifier(3), X, y)
    assert linear.replay(reference=None).verdict == forest.replay(reference=None).verdict == "identical"
    assert linear.replay(reference=None, X=X * (1 + 1e-13)).verdict == "within_tolerance"
    assert forest.replay(reference=None, y=1 - y).verdict == "differs"


@pytest.mark.parametrize("container", [np.asfortranarray, pd.DataFrame, lambda X: pd.DataFrame(X, copy=False)])
def test_memory_layout_does_not_affect_replay(container):
    X, y = make_binary_data(300, 30)
    assert (
        RecordedFit(make_pipeline(StandardScaler(), PCA(), LinearRegression()), container(X), y).replay().verdict
        == "identical"
    )


def test_replay_writes_no_cache_and_prints_nothing(tmp_path, capsys):
    cache = tmp_path / "cache"
    run = RecordedFit(make_pipeline(StandardScaler(), LogisticRegression(), memory=str(cache), verbose=True), X, y)
    cache.rename(tmp_path / "moved")
    capsys.readouterr()
    assert run.replay().verdict == "identical"
    assert (cache.exists(), capsys.readouterr().out) == (False, "")


def test_untrusted_function_is_not_replayed():
    run = RecordedFit(make_pipeline(FunctionTransformer(lambda X: X), LogisticRegression()), X, y)
    assert (run.replay().verdict, run.fitted.model) == ("cannot_replay", None)
    assert "<lambda>" in run.replay().detail


def test_untrusted_class_in_recipe_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "untrusted_module.py").write_text("class Model: pass")
    monkeypatch.syspath_prepend(tmp_path)
    run = RecordedFit(LogisticRegression(), X, y)
    arrays, metadata = unpack_arrays(run.plan.recipe)
    metadata["estimator"]["class"] = "untrusted_module.Model"
    for recipe in (pack_arrays(arrays, metadata), b"", pack_arrays({}, [1])):
        assert run.replay(recipe=recipe).verdict == "cannot_replay"
    assert "untrusted_module" not in sys.modules
