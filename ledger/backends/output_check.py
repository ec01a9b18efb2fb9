"""Compares what a loaded model computes for its training rows or its probe with the outputs that its run recorded."""

import numpy as np

from ledger.backends.array_codec import Array, unpack_arrays
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import Model
from ledger.backends.probe import PROBE_ROLE, load_probe
from ledger.backends.sklearn.predictor import take_rows
from ledger.backends.sklearn.refit import measure_difference
from ledger.backends.sklearn.subject_data import mask_erased_outputs
from ledger.backends.stored_run import StoredRun
from ledger.errors import UnavailableError
from ledger.schema.training_metadata import Comparison

# Scoring is not iterative, so rounding explains far less than in a replay.
SCORE_TOLERANCE = 1e-9


def compare_recorded_outputs(run: StoredRun, model: Model) -> Comparison:
    """Compare the outputs of `model` with the probe of `run`, or else with its blob `reference` on its training rows.

    Raises:
        UnavailableError: The rows or the reference are not stored, or the reference has no output.
    """
    for entry, role, _ in run.state.iter_retained_blobs():
        if role == PROBE_ROLE:
            X, recorded = load_probe(run.load_blob(role, entry))
            return _compare_outputs(recorded, model.compute_reference_outputs(X, run.started.task), "synthetic inputs")
    X, row_indices = open_inputs(run).load_remaining_features()
    recorded, erased_outputs = unpack_arrays(run.load_blob("reference"))
    recorded = {name: recorded[name] for name in ("values", "decisions") if name in recorded}
    if not recorded or not len(row_indices):
        raise UnavailableError(f"Run {run.number} has no recorded output for a stored training row.")
    if run.state.count_erased_rows(run.state.started) and (data := run.started.data):
        # The first row fills the position of each erased row, whose outputs are masked below.
        positions = np.zeros(data.rows - data.holdout_rows, np.intp)
        positions[row_indices] = np.arange(len(row_indices))
        X = take_rows(X, positions)
    outputs = mask_erased_outputs(model.compute_reference_outputs(X, run.started.task), erased_outputs)
    return _compare_outputs(recorded, outputs, "training rows")


def _compare_outputs(recorded: dict[str, Array], outputs: dict[str, Array], inputs_name: str) -> Comparison:
    if not recorded or any(np.shape(outputs.get(name, ())) != array.shape for name, array in recorded.items()):
        return Comparison(
            verdict="differs", detail=f"It no longer computes the recorded outputs for its {inputs_name}."
        )
    changed_count = int(np.count_nonzero(recorded.get("decisions") != outputs.get("decisions")))
    maximum, is_rounding = 0.0, True
    if "values" in recorded:
        maximum, is_rounding = measure_difference(recorded["values"], outputs["values"], SCORE_TOLERANCE)
    if changed_count or not is_rounding:
        detail = f"On its {inputs_name}, outputs differ by up to {maximum:.3g}; decisions changed: {changed_count:,}."
        return Comparison(verdict="differs", detail=detail)
    return Comparison(verdict="within_tolerance" if maximum else "identical", largest_difference=maximum)
