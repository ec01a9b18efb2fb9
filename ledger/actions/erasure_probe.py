"""Builds the probe that lets a model be checked after a library upgrade, once its training rows are erased."""

from ledger.backends.base import Capability
from ledger.backends.registry import get_backend, has_run_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.logger import logger
from ledger.errors import LedgerError
from ledger.store.blobs import Blob
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.model_loading import load_model
lazy from ledger.backends.probe import PROBE_ROLE, PROBE_TASKS, draw_like_rows, dump_probe
lazy from ledger.backends.sklearn.subject_data import iter_fitted_texts


def build_probe_blobs(run: StoredRun, erased_digests: tuple[str, ...]) -> dict[str, Blob]:
    """Return the blobs for the entry that erases `erased_digests`: a probe, if `run` keeps a model but not its rows."""
    if not get_backend(run.started).libraries or not has_run_capability(run.state, Capability.PREDICT):
        return {}
    erased_roles = {role for _, role, ref in run.state.iter_retained_blobs() if ref.sha256 in erased_digests}
    if "reference" not in erased_roles or erased_roles & {"model", "encoding"} or run.started.task not in PROBE_TASKS:
        return {}
    try:
        model = load_model(run)
        X = draw_like_rows(open_inputs(run).load_remaining_features()[0], set(iter_fitted_texts(model.estimator)))
        probe = dump_probe(X, model.compute_reference_outputs(X, run.started.task), run.number)
    except (LedgerError, TypeError, ValueError) as error:  # The erasure must not depend on it.
        logger.warning("The model of run %d will be rejected after a library upgrade. %s", run.number, error)
        return {}
    return {PROBE_ROLE: Blob.from_content(probe, "model")}
