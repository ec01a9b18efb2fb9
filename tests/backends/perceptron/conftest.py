import pytest

from ledger.backends.perceptron.epoch_runner import EpochRunner


@pytest.fixture(params=["python", "compiled"])
def forced_loop(request, monkeypatch):
    """Run the test once on each training loop, whatever the size of the problem."""
    monkeypatch.setattr(EpochRunner, "_should_compile", lambda self, max_epochs: request.param == "compiled")
