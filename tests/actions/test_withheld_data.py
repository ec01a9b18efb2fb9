"""A bundle without data names no category, and still verifies and replays."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from ledger import Ledger, RuleError, reproduce_bundle, verify_bundle
from ledger.backends.sklearn.families import FAMILIES
from tests.frozen.test_format_1 import FIXTURE_DIRECTORY

RARE_VALUE = "zanzibar"


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"amount": rng.normal(50, 9, 60).round(2), "city": rng.choice(["oslo", "lima"], 60)})
    frame.loc[[7, 8, 9], "city"] = [RARE_VALUE, f"{RARE_VALUE}b", f"{RARE_VALUE}c"]
    return frame.assign(y=np.arange(60) % 2)


def read_all_bytes(content):
    """Return `content`, and the members of every archive that is nested in it."""
    if not content.startswith(b"PK"):
        return content
    Path("nested.zip").write_bytes(content)
    with zipfile.ZipFile("nested.zip") as archive:
        members = [archive.read(name) for name in archive.namelist()]
    return b"".join(map(read_all_bytes, members))


def assert_withheld_and_replayable(ledger, data, run=1, value=RARE_VALUE):
    for without_data in (False, True):
        ledger.export(run, "run.zip", without_data=without_data)
        content = read_all_bytes(Path("run.zip").read_bytes())
        assert any(value.encode(encoding) in content for encoding in ("utf-8", "utf-32-le")) is not without_data
    assert verify_bundle("run.zip").ok
    assert reproduce_bundle("run.zip", data).verdict == "identical"


@pytest.mark.parametrize("algorithm", ["perceptron", *FAMILIES])
def test_trained_run_withholds_categories(analyst_ledger, frame, algorithm):
    frame.loc[3, "amount"] = np.nan
    frame["y"] += algorithm == "gamma"  # Its label must be above 0.
    frame.to_csv("table.csv", index=False)
    is_supervised = algorithm == "perceptron" or FAMILIES[algorithm].task not in ("clustering", "projection")
    options = {"label": "y", "holdout": "0.4"} if is_supervised else {}
    analyst_ledger.train("table.csv", algorithm=algorithm, features=["amount", "city"], seed=2, **options)
    if is_supervised:
        analyst_ledger.evaluate(1, "table.csv", group="city")
    assert_withheld_and_replayable(analyst_ledger, "table.csv")


@pytest.mark.parametrize(
    ("encoder", "columns"), [(OneHotEncoder(), ["city"]), (OrdinalEncoder(), ["city"]), (CountVectorizer(), "city")]
)
def test_fitted_pipeline_withholds_categories(analyst_ledger, frame, encoder, columns):
    X, y = frame[["city"]], frame["y"]
    analyst_ledger.fit(make_pipeline(make_column_transformer((encoder, columns)), LogisticRegression()), X, y)
    assert_withheld_and_replayable(analyst_ledger, (X, y))


def test_format_1_run_withholds_categories(working_directory):
    with Ledger(shutil.copyfile(FIXTURE_DIRECTORY / "ledger.db", "ledger.db"), actor="auditor") as ledger:
        assert "region=coast" in ledger.record(2).features
        ledger.export(2, "run.zip", without_data=True)
    assert b"coast" not in read_all_bytes(Path("run.zip").read_bytes())
    assert verify_bundle("run.zip").ok


@pytest.mark.parametrize("common_classes", [["low"], ["low", "high"]])
@pytest.mark.parametrize("rare_row_count", [1, 2])
def test_export_is_rejected_if_single_row_has_named_class(analyst_ledger, frame, common_classes, rare_row_count):
    y = np.resize(np.array(common_classes, dtype=object), len(frame))
    y[:rare_row_count] = RARE_VALUE
    analyst_ledger.fit(LogisticRegression(max_iter=1000), frame[["amount"]], y)
    if rare_row_count == 1:
        with pytest.raises(RuleError, match="class of its label"):
            analyst_ledger.export(1, "run.zip", without_data=True)
    else:
        analyst_ledger.export(1, "run.zip", without_data=True)
    assert Path("run.zip").exists() == (rare_row_count > 1)


def test_export_is_rejected_if_parameter_lists_category_of_single_row(analyst_ledger, frame):
    for categories in (["oslo", "lima"], ["oslo", RARE_VALUE]):
        encoder = OneHotEncoder(categories=[categories], handle_unknown="ignore")
        analyst_ledger.fit(make_pipeline(encoder, LogisticRegression()), frame[["city"]], frame["y"])
    assert_withheld_and_replayable(analyst_ledger, (frame[["city"]], frame["y"]))
    with pytest.raises(RuleError, match="categories"):
        analyst_ledger.export(2, "run.zip", without_data=True)
