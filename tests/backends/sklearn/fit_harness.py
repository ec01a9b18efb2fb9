"""Data sets and an in-memory fit for the scikit-learn backend tests."""

import numpy as np
import pandas as pd

from ledger.backends.inputs.input_codec import dump_inputs, load_inputs
from ledger.backends.sklearn.fitted_estimator import fit_estimator
from ledger.backends.sklearn.fitting import plan_fit
from ledger.backends.sklearn.refit import replay_estimator
from tests.support.public_data import require_public_file


def make_binary_data(row_count=120, column_count=4):
    """Return a normally distributed X, and a y that is a noisy function of its first column."""
    rng = np.random.RandomState(0)
    X = rng.randn(row_count, column_count)
    return X, (X[:, 0] + rng.randn(row_count) > 0).astype(int)


def make_documents():
    """Return 12 short texts and their alternating labels."""
    return pd.Series(["late report", "clear photos", "late night report", "police photos"] * 3), [1, 0] * 6


def load_sonar():
    frame = pd.read_csv(require_public_file("data/sonar.csv"), header=None)
    return frame.iloc[:, :60].to_numpy(), frame[60].to_numpy()


class RecordedFit:
    """Fits `estimator` and retains what a ledger would store, without a ledger."""

    def __init__(self, estimator, X, y=None, seed=7, **fit_params):
        self.plan = plan_fit(estimator, X, y, fit_params, seed)
        self.inputs = dump_inputs(X, y)
        self.fitted = fit_estimator(self.plan)
        self.start, self.result = self.plan.start, self.fitted.result

    def replay(self, **overrides):
        """Replay the fit, with `overrides` replacing arguments of `replay_estimator`."""
        X, y = load_inputs(self.inputs)
        arguments = {"recipe": self.plan.recipe, "X": X, "y": y, "recorded": self.result, "start": self.start}
        return replay_estimator(**arguments | {"reference": self.fitted.reference} | overrides)


def make_binary_frame():
    """Return a DataFrame of two continuous columns and one count, and 0/1 labels."""
    X, y = make_binary_data(column_count=3)
    return pd.DataFrame({"amount": X[:, 0].round(3), "age": X[:, 1].round(3), "witnesses": (X[:, 2] > 0) * 1}), y
