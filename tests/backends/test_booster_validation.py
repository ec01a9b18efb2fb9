"""Loading XGBoost and LightGBM models from untrusted bytes."""

import json
import os
import random
import re
import warnings
from contextlib import suppress
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from ledger.backends.lightgbm.model_validation import load_booster as load_lightgbm
from ledger.backends.structure_checks import MAX_TREE_DEPTH, validate_edges
from ledger.backends.xgboost.model_validation import load_booster as load_xgboost
from ledger.errors import EvidenceError

MUTATION_COUNT = 1000 if os.environ.get("TRAINLEDGER_THOROUGH") else 25
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "tutar ₺": np.where(RNG.random(200) < 0.1, np.nan, RNG.normal(size=200)),
        "age=1": RNG.normal(size=200),
        "region": pd.Categorical(RNG.choice(["north", "south", "east", "west", "çöl", "doğu"], 200)),
        "grade": pd.Categorical(RNG.choice([3, 7, 9], 200)),
    }
)
NUMERIC_FRAME = FRAME.iloc[:, :2]
BINARY = ((FRAME["tutar ₺"] > 0) ^ FRAME["region"].isin(["north", "east"])).to_numpy(dtype=int)
CLASSES = BINARY + (FRAME["age=1"] > 0).to_numpy()
AMOUNTS = np.exp(FRAME["age=1"].to_numpy()) + BINARY + 4 * (FRAME["region"] == "east").to_numpy()
XGBOOST_CASES = {
    "binary": ({"objective": "binary:logistic"}, FRAME, BINARY),
    "multiclass": ({"objective": "multi:softprob", "num_class": 3}, FRAME, CLASSES),
    "softmax": ({"objective": "multi:softmax", "num_class": 3}, NUMERIC_FRAME, CLASSES),
    "tweedie": ({"objective": "reg:tweedie"}, FRAME, AMOUNTS),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, FRAME, AMOUNTS),
    "ranking": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, NUMERIC_FRAME, CLASSES),
    "dropout": ({"rate_drop": 0.5}, FRAME, AMOUNTS),
    "dart": ({"booster": "dart", "rate_drop": 0.5}, FRAME, AMOUNTS),
    "linear": ({"booster": "gblinear"}, NUMERIC_FRAME, AMOUNTS),
    "pruned": ({"tree_method": "exact", "gamma": 6, "max_depth": 6}, NUMERIC_FRAME, AMOUNTS),
    "forest": ({"num_parallel_tree": 2, "subsample": 0.5, "grow_policy": "lossguide"}, FRAME, AMOUNTS),
    "stumps": ({"gamma": 1e9}, FRAME, AMOUNTS),
    "vector_leaves": ({"multi_strategy": "multi_output_tree"}, NUMERIC_FRAME, np.c_[AMOUNTS, BINARY]),
}
LIGHTGBM_CASES = {
    "binary": ({"objective": "binary"}, FRAME, BINARY),
    "multiclass": ({"objective": "multiclass", "num_class": 3}, FRAME, CLASSES),
    "one_versus_all": ({"objective": "multiclassova", "num_class": 3}, FRAME, CLASSES),
    "square_root": ({"objective": "regression_l1", "reg_sqrt": True}, FRAME, AMOUNTS),
    "constrained": ({"monotone_constraints": [1, -1], "interaction_constraints": [[0], [1]]}, NUMERIC_FRAME, AMOUNTS),
    "linear": ({"linear_tree": True}, FRAME, AMOUNTS),
    "dart": ({"boosting": "dart", "objective": "tweedie"}, FRAME, AMOUNTS),
    "forest": ({"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}, FRAME, AMOUNTS),
    "stumps": ({"min_gain_to_split": 1e9}, FRAME, AMOUNTS),
    "linear_stumps": ({"min_gain_to_split": 1e9, "linear_tree": True}, FRAME, AMOUNTS),
    "custom": ({"objective": lambda scores, data: (scores - data.get_label(), np.ones(200))}, FRAME, AMOUNTS),
}
LIGHTGBM_DEFAULTS = {"verbose": -1, "num_threads": 1, "num_leaves": 5, "min_data_per_group": 5}


def build_matrix(frame, labels=None):
    return xgboost.DMatrix(frame, labels, enable_categorical=True, nthread=1)


@cache
def train_xgboost(case):
    params, frame, labels = XGBOOST_CASES[case]
    with warnings.catch_warnings(action="ignore"):  # dart and gblinear are deprecated.
        return xgboost.train({"max_depth": 3, "nthread": 1} | params, build_matrix(frame, labels), 3)


@cache
def train_lightgbm(case):
    params, frame, labels = LIGHTGBM_CASES[case]
    return lightgbm.train(LIGHTGBM_DEFAULTS | params, lightgbm.Dataset(frame, labels), 3)


def mutate_numbers(text, rng):
    """Replace, remove or repeat up to three numbers, each chosen from a random key so that rare keys are covered."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        keys = list(re.finditer(r'\w+(?:":|=|: ?)[\["]*(?=-?\d)', text))
        key_name = rng.choice(sorted({key[0] for key in keys}))
        offset = rng.choice([key.end() for key in keys if key[0] == key_name])
        values = re.compile(r"[-+.,\d Ee]+").match(text, offset)
        number = rng.choice(list(re.compile(r"(-?\d[-+.\dEe]*)([, ]?)").finditer(text, offset, values.end())))
        value = rng.choice([*range(-3, 9), 40, -40, 10**5, 10**8, 2**31 - 1, -(2**31), 2**32 + 1, 10**30, 0.5])
        replacement = rng.choice([f"{value}{number[2]}"] * 6 + ["", number[0] * 2])
        text = text[: number.start()] + replacement + text[number.end() :]
    return text.encode()


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("case", XGBOOST_CASES)
def test_xgboost_model_loads_with_identical_predictions(case):
    booster, matrix = train_xgboost(case), build_matrix(XGBOOST_CASES[case][1])
    assert np.array_equal(load_xgboost(bytes(booster.save_raw("json"))).predict(matrix), booster.predict(matrix))


@pytest.mark.parametrize("case", LIGHTGBM_CASES)
def test_lightgbm_model_loads_with_identical_predictions(case):
    booster, frame = train_lightgbm(case), LIGHTGBM_CASES[case][1]
    assert np.array_equal(load_lightgbm(booster.model_to_string().encode()).predict(frame), booster.predict(frame))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", XGBOOST_CASES)
def test_mutated_xgboost_model_is_rejected_or_safe_to_use(case):
    text, rng, rejected_count = train_xgboost(case).save_raw("json").decode(), random.Random(case), 0
    matrix = build_matrix(XGBOOST_CASES[case][1].head(20))
    for _ in range(MUTATION_COUNT):
        try:
            booster = load_xgboost(mutate_numbers(text, rng))
        except EvidenceError:
            rejected_count += 1
            continue
        with suppress(ValueError):
            booster.set_param("nthread", 1)
            booster.predict(matrix)
            booster.predict(matrix, pred_contribs=True)
    assert rejected_count > MUTATION_COUNT // 3


@pytest.mark.parametrize("case", LIGHTGBM_CASES)
def test_mutated_lightgbm_model_is_rejected_or_safe_to_use(case):
    text = re.sub(r"(?m)^\[(?!num_class|seed).*\n", "", train_lightgbm(case).model_to_string())
    frame, rng, rejected_count = LIGHTGBM_CASES[case][1].head(20), random.Random(case), 0
    for _ in range(MUTATION_COUNT):
        try:
            booster = load_lightgbm(mutate_numbers(text, rng))
        except EvidenceError:
            rejected_count += 1
            continue
        with suppress(ValueError, lightgbm.basic.LightGBMError):
            booster.predict(frame, num_threads=1)
            booster.predict(frame, pred_contrib=True, num_threads=1)
    assert rejected_count > MUTATION_COUNT // 5


@pytest.mark.parametrize(
    ("key", "index", "value"),
    [
        ("left_children", 1, 0),
        ("left_children", 0, 10**6),
        ("right_children", 0, 1),
        ("parents", 2, 10**6),
        ("split_indices", 0, 4),
        ("split_indices", 0, -1),
        ("categories", 0, 2**30),
        ("categories_sizes", 0, 10**6),
        ("categories_segments", 0, -5),
        ("categories_nodes", 0, 10**6),
    ],
)
def test_xgboost_tree_with_invalid_index_is_rejected(key, index, value):
    model = json.loads(train_xgboost("binary").save_raw("json"))
    load_xgboost(json.dumps(model, ensure_ascii=False).encode())
    model["learner"]["gradient_booster"]["model"]["trees"][0][key][index] = value
    with pytest.raises(EvidenceError):
        load_xgboost(json.dumps(model, ensure_ascii=False).encode())


def test_xgboost_key_that_the_parsers_read_differently_is_rejected():
    data = bytes(train_xgboost("binary").save_raw("json"))
    with pytest.raises(EvidenceError, match="duplicate key"):
        load_xgboost(data.replace(b'"tree_info":', rb'"tree_info":[9,9,9],"tree_\u0069nfo":'))


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"left_child=-?\d+", "left_child=0"),
        (r"right_child=-?\d+", "right_child=-99"),
        (r"split_feature=\d+", "split_feature=4"),
        (r"num_leaves=\d+", "num_leaves=99999"),
        (r"num_cat=[1-9]", "num_cat=0"),
        (r"cat_boundaries=0", "cat_boundaries=7"),
        (r"leaf_features= *\d+", "leaf_features=4"),
        (r"num_features=\d+", "num_features=9"),
        (r"num_tree_per_iteration=1", "num_tree_per_iteration=0"),
        (r"objective=regression", "objective=multiclass num_class:9"),
        (r"\[machines: ", "[machines: placeholder"),
        (r"\[parser_config_file: ", "[parser_config_file: parser.json"),
        (r"\[seed: \d+\]", "[seed]"),
        (r"end of parameters\n", "end of parameters\n\nparser:\n{}\nend of parser\n"),
    ],
)
def test_invalid_lightgbm_model_is_rejected(pattern, replacement):
    text, match_count = re.subn(pattern, replacement, train_lightgbm("linear").model_to_string(), count=1)
    assert match_count == 1
    with pytest.raises(EvidenceError):
        load_lightgbm(text.encode())


def test_lightgbm_model_loads_without_the_name_of_its_forced_splits_file(tmp_path):
    (path := tmp_path / "splits.json").write_text('{"feature": 1, "threshold": 0}')
    params = LIGHTGBM_DEFAULTS | {"forcedsplits_filename": str(path)}
    text = lightgbm.train(params, lightgbm.Dataset(FRAME, AMOUNTS), 2).model_to_string()
    assert str(path) in text
    assert "forcedsplits_filename" not in load_lightgbm(text.encode()).params


@pytest.mark.parametrize("load_booster", [load_xgboost, load_lightgbm])
@pytest.mark.parametrize("data", [b"", b"\xff", b"{}", b"tree\n", b'{"a":' * 200_000], ids=range(5))
def test_bytes_that_are_not_a_model_are_rejected(load_booster, data):
    with pytest.raises(EvidenceError):
        load_booster(data)


def test_tree_deeper_than_the_limit_is_rejected():
    edges = [(node, node + 1) for node in range(MAX_TREE_DEPTH + 1)]
    validate_edges(edges[:-1], len(edges))
    with pytest.raises(ValueError, match="deeper"):
        validate_edges(edges, len(edges) + 1)
