"""The reader's options and sources, from training to scoring, and files that an earlier reader recorded."""

import copy
import gzip
import hashlib
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

from ledger.errors import InputError, TableError
from ledger.tables.inference_table import load_inference_table
from tests.tables.loaders import list_cells, load_training, write_file

FRAME = pd.DataFrame({"id": range(40), "age": [25, 61, -999, 44] * 10, "y": [1, 2, 1, 2] * 10})


@pytest.mark.parametrize("algorithm", ["perceptron", "logistic-regression", "lightgbm"])
def test_missing_and_label_map_of_training_apply_later(analyst_ledger, algorithm):
    options = {"label": "y", "id": "id", "algorithm": algorithm, "max_epochs": 5 if algorithm == "perceptron" else None}
    run = analyst_ledger.train(FRAME, missing=[-999], label_map={1: 0, 2: 1}, **options)
    clean = FRAME.assign(age=FRAME.age.replace(-999, np.nan), y=FRAME.y - 1)
    clean_run = analyst_ledger.train(clean, seed=run.seed, **options)
    assert run["data"]["table_sha256"] == clean_run["data"]["table_sha256"]
    assert analyst_ledger.evaluate(run, FRAME)["confusion"] == analyst_ledger.evaluate(clean_run, clean)["confusion"]
    assert analyst_ledger.score(run, FRAME, trial=True).equals(analyst_ledger.score(clean_run, clean, trial=True))
    assert (
        analyst_ledger.decide(run, {"age": -999}, id="a", trial=True).score
        == analyst_ledger.decide(clean_run, {"age": None}, id="b", trial=True).score
    )
    assert analyst_ledger.reproduce(run, data=FRAME).verdict == "identical"
    assert analyst_ledger.retrain(run, FRAME)["data"]["table_sha256"] == run["data"]["table_sha256"]
    with pytest.raises(TableError, match="may already have been applied"):
        analyst_ledger.evaluate(run, clean)
    assert analyst_ledger.evaluate(run, clean, label_map=["0=0"])["rows"] == 40


def test_unknown_label_error_suggests_a_working_label_map(analyst_ledger):
    frame = FRAME.assign(y=["<=50K", ">50K"] * 20)
    run = analyst_ledger.train(frame, label="y", positive=">50K", max_epochs=3)
    test_frame = frame.assign(y=frame.y + ".")
    with pytest.raises(TableError, match=r"label_map='<=50K\.=<=50K'"):
        analyst_ledger.evaluate(run, test_frame)
    evaluation = analyst_ledger.evaluate(run, test_frame, label_map=["<=50K.=<=50K", ">50K.=>50K"])
    assert evaluation["confusion"] == analyst_ledger.evaluate(run, frame)["confusion"]
    with pytest.raises(InputError, match="FROM=TO"):
        analyst_ledger.evaluate(run, test_frame, label_map=["low"])


def test_command_reads_compressed_standard_input(analyst_ledger):
    content = gzip.compress(FRAME.assign(y=FRAME.y - 1, score=FRAME.y / 3).to_csv(index=False).encode())
    analyst_ledger.declare("vendor", supplier="supplier", threshold="0.5")
    command = [sys.executable, "-m", "ledger", "evaluate", "1", "-", "--scores", "score", "--label", "y"]
    process = subprocess.run(command, input=content, capture_output=True, check=False)
    assert process.returncode == 0, process.stderr
    assert analyst_ledger.record(1)["evaluations"][0]["accuracy"] == 1


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda frame: pl.from_pandas(frame).to_arrow()])
def test_fit_takes_polars_and_arrow(analyst_ledger, convert):
    frame = FRAME.assign(y=FRAME.y - 1, kind=pd.Categorical(["b", "a"] * 20))
    table = convert(frame)
    X, y = table.select(["age"]), table["y"]
    run = analyst_ledger.fit(estimator := LogisticRegression(), X, y)
    assert np.array_equal(estimator.coef_, LogisticRegression().fit(frame[["age"]], frame.y).coef_)
    assert analyst_ledger.reproduce(run, data=(X, y)).verdict == "identical"
    assert analyst_ledger.evaluate(run, (X, y))["confusion"] == analyst_ledger.evaluate(run, table)["confusion"]
    X = table.select(["age", "kind"])
    run = analyst_ledger.fit(LGBMClassifier(n_estimators=3, min_child_samples=2, verbose=-1), X, y, eval_X=X, eval_y=y)
    assert analyst_ledger.evaluate(run, table)["accuracy"] == 1


def reload_as_version_1(path, prepared, **reading):
    """Return the inputs of `path`, as if the reader of version 1 had recorded it with the metadata of `prepared`."""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    source = copy.replace(prepared.metadata.reading, file_sha256=digest, reader_version=1, **reading)
    metadata = copy.replace(prepared.metadata, reading=source)
    table, _ = load_inference_table(path, metadata.columns, source.options, training_metadata=metadata)
    return [list_cells(column) for column in table.inputs]


def test_file_of_an_earlier_run_is_read_as_it_was_recorded(tmp_path):
    prepared = load_training(write_file(tmp_path, "kind,a,y\np,1,0\np,2,1\np,4,1\n"))
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet("S")
        for index, row in enumerate([["kind", "a", "y"], ["", "=1+1", 0], ["", "=2+2", 1]]):
            sheet.write_row(index, 0, row)
        sheet.merge_range(1, 0, 2, 0, "p")
    assert reload_as_version_1(tmp_path / "t.xlsx", prepared) == [["p", ""], ["0", "0"]]
    path = write_file(tmp_path, "kind,a,y\nü,1,0\nü,2,1\n".encode() + b"\xe9,3,1\n")
    assert reload_as_version_1(path, prepared, encoding="cp1252")[0] == ["Ã¼", "Ã¼", "é"]
