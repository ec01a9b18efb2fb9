import numpy as np
import pandas as pd
import pytest


def build_policies(seed, row_count=120):
    """Return synthetic policies, one for each day from 2026-01-01, with a label for every task."""
    rng = np.random.default_rng(seed)
    age, region = rng.integers(18, 80, row_count), rng.choice(["north", "south", "east"], row_count)
    risk = (age - 45) / 15 + (region == "north") + rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "policy_id": [f"P-{seed}-{index}" for index in range(row_count)],
            "started_on": pd.date_range("2026-01-01", periods=row_count).strftime("%Y-%m-%d"),
            "age": age,
            "region": region,
            "seats": rng.integers(2, 6, row_count),
            "years": rng.uniform(0.2, 1, row_count).round(2),
            "share": rng.uniform(0.5, 2, row_count).round(2),
            "outcome": np.where(risk > 0.5, "claim", "clear"),
            "band": np.array(["low", "mid", "high"])[np.digitize(risk, [-0.3, 1])],
            "cost": np.exp(risk / 3).round(2),
        }
    )


@pytest.fixture(scope="package")
def policies():
    return build_policies(1)


@pytest.fixture(scope="package")
def new_policies():
    return build_policies(2, 150)
