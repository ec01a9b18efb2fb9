import msgspec
import numpy as np
import pandas as pd
import pytest

from ledger.errors import InputError
from ledger.metrics.group_metrics import compute_group_metrics, find_disparity
from ledger.schema.metrics import Disparity
from tests.support.public_data import require_public_file


def measure_negative_groups(*groups):
    """Return the metrics of `groups`, each a pair (false positive count, row count) whose labels are all 0."""
    codes = np.repeat(range(len(groups)), [row_count for _, row_count in groups])
    predictions = np.concatenate([np.arange(row_count) < fp_count for fp_count, row_count in groups])
    names = list(map(str, range(len(groups))))
    return compute_group_metrics(names, codes, np.zeros(len(codes)), predictions, "binary")


def test_group_rates_match_pandas():
    frame = pd.read_csv(require_public_file("data/bank.csv"), sep=";")
    y_true, predictions, jobs = frame["y"] == "yes", frame["duration"] > 400, frame["job"]
    codes, names = pd.factorize(jobs)
    groups = compute_group_metrics(["unused", *names], codes + 1, y_true.to_numpy(), predictions.to_numpy(), "binary")
    is_error = y_true != predictions
    assert {group.name: group.error_rate.value for group in groups} == is_error.groupby(jobs).mean().to_dict()
    assert {group.name: group.fpr.value for group in groups} == predictions[~y_true].groupby(jobs).mean().to_dict()
    assert {group.name: group.fnr.value for group in groups} == (~predictions)[y_true].groupby(jobs).mean().to_dict()
    assert msgspec.json.encode(groups)


def test_largest_significant_ratio_is_reported():
    groups = measure_negative_groups((100, 1000), (300, 1000), (200, 1000))
    assert find_disparity(groups) == Disparity("error_rate", 0.3, 0.1)


def test_small_group_is_measured_but_not_compared():
    groups = measure_negative_groups((100, 1000), (9, 9))
    assert groups[1].fpr.value == 1
    assert find_disparity(groups) is None


def test_difference_from_zero_rate_must_be_significant():
    assert find_disparity(measure_negative_groups((1, 50), (0, 50))) is None
    assert find_disparity(measure_negative_groups((20, 50), (0, 50))).lowest == 0


def test_multiple_comparisons_rarely_give_false_disparity():
    fp_counts_by_trial = np.random.default_rng(1).binomial(200, 0.2, (100, 30))
    disparities = [
        find_disparity(measure_negative_groups(*[(fp_count, 200) for fp_count in fp_counts]))
        for fp_counts in fp_counts_by_trial
    ]
    assert disparities.count(None) >= 90


def test_regression_groups_are_compared_by_mean_absolute_error():
    codes = np.arange(100) % 2
    groups = compute_group_metrics("ab", codes, np.zeros(100), np.where(codes, -3.0, 1.0), "regression")
    assert find_disparity(groups) == Disparity("mae", 3, 1)


def test_multiclass_group_has_only_error_rate():
    (group,) = compute_group_metrics("a", np.zeros(4, int), np.arange(4), np.array([0, 1, 2, 2]), "multiclass")
    assert (group.error_rate.value, group.fpr) == (0.25, None)


def test_too_many_groups_are_rejected():
    with pytest.raises(InputError, match="got 1,001") as exc_info:
        measure_negative_groups(*[(0, 1)] * 1001)
    assert exc_info.value.parameter == "group"


def test_unlabelled_task_is_rejected():
    with pytest.raises(InputError, match="clustering") as exc_info:
        compute_group_metrics("a", np.zeros(1, int), np.zeros(1), np.zeros(1), "clustering")
    assert exc_info.value.parameter == "group"
