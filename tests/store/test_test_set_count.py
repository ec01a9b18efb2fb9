"""The count of runs on one test set in a log that is too long to scan."""

import numpy as np
import pandas as pd


def test_long_log_finds_evaluations_by_fingerprint(connect, address, monkeypatch):
    ledger, rng = connect(address), np.random.default_rng(0)
    labels, other_labels = rng.integers(2, size=(2, 100))
    for y_true in [labels] * 6 + [other_labels]:
        run = ledger.declare("vendor", supplier="Supplier", threshold="0.5")
        ledger.evaluate(run, pd.DataFrame({"s": rng.random(100), "y": y_true}), scores="s", label="y")
    monkeypatch.setattr("ledger.store.reader.PAGE_ENTRIES", 4)
    cautions = {flag["code"]: flag["evidence"] for flag in ledger.record(1)["cautions"]}
    assert cautions["best_of_many"]["runs"] == 6
