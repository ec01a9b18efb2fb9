"""`weights`: loads the initial or the final weights of a run as arrays."""

import numpy as np

from ledger.audit.verified_view import VerifiedView
from ledger.backends.array_codec import Array, unpack_weights
from ledger.backends.stored_run import StoredRun
from ledger.errors import UnavailableError


def load_weights(view: VerifiedView, number: int, *, final: bool) -> dict[str, Array]:
    """Return the initial arrays of run `number` by name, or with `final` those after training.

    Raises:
        UnavailableError: The run recorded no such weights, or they were erased.
    """
    return _load_run_weights(StoredRun(view, number), final=final)


def _load_run_weights(run: StoredRun, *, final: bool) -> dict[str, Array]:
    started = run.started
    recorded = run.result if final else run.state.initial_state
    if recorded.arrays:
        return unpack_weights(run.load_blob("final_weights" if final else "start_weights"))
    if recorded.weights is None:
        stop = run.state.stop
        # The start entry has no shape for these zeros. They have that of the final weights.
        if not final and started.start.origin == "zeros" and stop and (stop.result.weights or stop.result.arrays):
            return {name: np.zeros_like(array) for name, array in _load_run_weights(run, final=True).items()}
        raise UnavailableError(f"Run {run.number} has no recorded {'final' if final else 'initial'} weights.")
    weights = np.array(recorded.weights, dtype=np.float64)
    if recorded.bias is None:
        return {"weights": weights}
    bias = np.array([recorded.bias], dtype=np.float64)
    if started.estimator is None:
        return {"weights": weights, "bias": bias}
    return {"coef": weights if started.task == "regression" else weights[np.newaxis], "intercept": bias}
