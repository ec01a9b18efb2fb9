import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def policies():
    """Synthetic policies, with claim counts and losses that are proportional to the exposure `years`."""
    rng, row_count = np.random.default_rng(1), 1503
    region, age = rng.choice(["east", "north", "west"], row_count), rng.integers(18, 80, row_count)
    value, years = rng.integers(20_000, 900_000, row_count), rng.integers(5, 101, row_count) / 100
    counts = rng.poisson(years * np.exp(-0.5 + 0.7 * (region == "north") - 0.02 * (age - 40) + value / 2e6))
    return pd.DataFrame(
        {
            "policy": [f"P-{index}" for index in range(row_count)],
            "region": region,
            "age": age,
            "value": value,
            "years": years,
            "share": rng.integers(0, 4, row_count),
            "claims": counts,
            "loss": np.round(rng.gamma(2 * counts, 900), 2),
            "cost": np.round(rng.gamma(2, 900 * np.exp(age / 100)), 2),
            "band": np.select([age < 35, age < 60], ["young", "middle"], "old"),
        }
    )
