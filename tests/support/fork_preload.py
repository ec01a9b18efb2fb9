"""Imported by the fork server only. Records one run, so that the children inherit the resolved lazy imports."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ledger import Ledger

# Most commands need some of these. They are only imported, because their thread pools must not be forked.
for name in ("ledger.cli", "pandas", "pyarrow.compute", "pyarrow.csv", "skops.io", "threadpoolctl"):
    import_module(name)

with TemporaryDirectory() as directory, Ledger(Path(directory, "preload.db"), home=directory) as ledger:
    with ledger.track("preload", initial_weights=np.random.default_rng(0).random((60, 60))) as live_run:
        live_run.epoch(loss=1)
        live_run.stop("converged")
    ledger.shift(live_run.number, threshold="0.25", reason="preload")
    ledger.verify()
