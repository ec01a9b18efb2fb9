"""Synthetic cases for the monitoring tests, and a PSI that shares no code with the product."""

import numpy as np
import pandas as pd
from scipy import stats


def build_cases(seed, row_count=300, shift=0.0):
    """Return cases with three kinds of label. `shift` lowers the recorded risk, but not the true one."""
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "id": [f"case-{seed}-{index}" for index in range(row_count)],
            "risk": (risk - shift).round(4),
            "region": rng.choice(["north", "south"], row_count),
            "fraud": (risk + rng.normal(0, 0.4, row_count) > 0).astype(int),
            "cost": (100 + 10 * risk + rng.normal(0, 3, row_count)).round(2),
            "kind": np.array(["low", "mid", "top"])[np.digitize(risk + rng.normal(0, 0.3, row_count), [-0.5, 0.5])],
        }
    )


def train_model(scenario, label="fraud", algorithm="logistic-regression", **options):
    cases = build_cases(0, 1000)
    options = {"features": ["risk", "region"], "id": "id", "model": "claims", "algorithm": algorithm} | options
    return scenario.analyst.train(cases, label, **options).number


def compute_expected_psi(reference, current):
    """Return the PSI of two Series as docs/measuring.md defines it, for numbers without heavy ties and categories."""
    if pd.api.types.is_numeric_dtype(reference):
        edges = [-np.inf, *np.quantile(reference, np.arange(1, 10) / 10, method="inverted_cdf"), np.inf]
        reference, current = pd.cut(reference, edges), pd.cut(current, edges)
    counts = pd.concat([reference.value_counts(), current.value_counts()], axis=1).fillna(0).to_numpy().T
    bin_count, sizes = counts.shape[1], counts.sum(axis=1, keepdims=True)
    expected, actual = (counts + bin_count / 2 * (counts / sizes).mean(axis=0)) / (sizes + bin_count / 2)
    assert stats.chi2.ppf(0.9999, bin_count - 1) * (1 / sizes).sum() < 0.19, "The sample is small enough to be scaled."
    return stats.entropy(actual, expected) + stats.entropy(expected, actual)


def play_month(scenario, month, row_count=300, shift=0.0):
    """Score new cases in `month` of 2027, record their outcomes, and return the cases."""
    cases = build_cases(month, row_count, shift)
    scenario.move_to(f"2027-{month:02}-15").analyst.score("claims", cases)
    scenario.analyst.outcomes("claims", cases[["id", "fraud"]])
    return cases


def get_period(scenario, index=0, **options):
    return scenario.analyst.monitor("claims", **options).periods[index]
