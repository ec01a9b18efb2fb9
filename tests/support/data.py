"""Factories for synthetic tables, as DataFrames (`build_*`) and as CSV files (`write_*`)."""

import random
from io import StringIO
from pathlib import Path

lazy import pandas as pd

from ledger.cli.demo import GATES, generate_claims

# The initial parameters of the worked example in the manual.
INITIAL_PARAMETERS = {"initial_weights": ["0.5", "0.3"], "initial_bias": "-0.1"}


def write_gate_csv(directory, name):
    """Write the truth table `name` ("and", "or" or "xor"), with the features a and b and the label truth."""
    path = Path(directory) / f"{name}.csv"
    path.write_text("a,b,truth\n" + "".join(f"{row // 2},{row % 2},{y}\n" for row, y in enumerate(GATES[name])))
    return path


def build_gate(name):
    """Return the truth table `name` ("and", "or" or "xor"), with the features early and large and the label fraud."""
    return pd.DataFrame({"early": [0, 0, 1, 1], "large": [0, 1, 0, 1], "fraud": GATES[name]})


def _format_claims(first, rows):
    return "\n".join(generate_claims(first, rows)) + "\n"


def write_claims_csv(directory, name="claims", first=1, rows=400):
    """Write `rows` claims, numbered from `first`, which also seeds the generator.

    The columns are claim_id ("C-00001"), reported_on, region, damage, amount, policy_months, witnesses and the
    label fraud ("yes" or "no"). policy_months is missing where the claim number is a multiple of 97.
    """
    path = Path(directory) / f"{name}.csv"
    path.write_text(_format_claims(first, rows))
    return path


def build_claims(rows=300, first=1, amount_factor=1):
    """Return the claims of `write_claims_csv` without the date column. `amount_factor` simulates drift."""
    claims = pd.read_csv(StringIO(_format_claims(first, rows))).drop(columns="reported_on")
    return claims.assign(amount=(claims["amount"] * amount_factor).round(2))


def build_separable_claims(seed, rows=200, *, amount_factor=1, mislabelled_regions=()):
    """Return linearly separable claims: fraud is 1 where risk is positive, except in `mislabelled_regions`."""
    rng, records = random.Random(seed), []
    for index in range(rows):
        fraud, region = index % 2, ("north", "south")[index // 2 % 2]
        risk = round(rng.uniform(2, 5), 3) * (1 if fraud else -1)
        amount = round(rng.random() * amount_factor, 3)
        records.append((f"{seed}-{index}", risk, amount, region, fraud ^ (region in mislabelled_regions)))
    return pd.DataFrame(records, columns=["id", "risk", "amount", "region", "fraud"])
