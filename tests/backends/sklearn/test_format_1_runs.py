"""`format_1_runs.db.xz` is a ledger that the format 1 release wrote, with one run per model. Never regenerate it."""

import lzma
from pathlib import Path

import pytest

from ledger import Ledger

# In order of run number: the recorded stop reason, whether it is unreliable, and whether the run can be replayed.
EXPECTED = {
    "logistic": ("converged", False, True),
    "logistic-limit": ("epoch_limit", False, True),
    "newton-at-limit": ("epoch_limit", True, True),
    "callback": ("converged", True, False),
    "sparse-ridge": ("not_iterative", True, True),
    "sparse-linear": ("not_iterative", True, True),
    "dense-ridge": ("not_iterative", False, True),
    "poisson": ("unknown", False, True),
    "network": ("converged", True, True),
    "sgd": ("converged", True, True),
    "boosting": ("converged", True, True),
    "k-means": ("epoch_limit", True, True),
    "search": ("unknown", False, True),
    "target-encoder": ("not_iterative", False, False),
}


@pytest.fixture(scope="module")
def ledger_bytes():
    return lzma.decompress(Path(__file__).with_name("format_1_runs.db.xz").read_bytes())


@pytest.mark.parametrize(("number", "model"), list(enumerate(EXPECTED, 1)))
def test_format_1_run_replays_under_its_own_rules(ledger_bytes, tmp_path, number, model):
    (tmp_path / "ledger.db").write_bytes(ledger_bytes)
    ledger = Ledger(tmp_path / "ledger.db")
    reason, is_unreliable, is_replayable = EXPECTED[model]
    record = ledger.record(number)
    assert (record.model, record.stop.reason, record.stop.is_reason_unreliable) == (model, reason, is_unreliable)
    assert ledger.reproduce(number).verdict in (
        ("identical", "within_tolerance") if is_replayable else ("cannot_replay",)
    )
