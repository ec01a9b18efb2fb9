"""The original index of each row that remains in a training table after one person's rows were erased.

The holdout split depends on every row of the table, so it cannot be computed again from the remaining ones.
"""

import numpy as np
from numpy.typing import NDArray

from ledger.backends.array_codec import pack_arrays, unpack_arrays
from ledger.backends.stored_run import StoredRun
from ledger.core.vectors import Mask
from ledger.errors import EvidenceError
from ledger.schema.subject_entries import ROW_INDEX_ROLE
from ledger.tables.preprocessing.holdout import compute_training_mask

HOLDOUT_INDEX = -1


def dump_row_index(row_index: NDArray[np.int64], table_digest: str) -> bytes:
    """Serialize `row_index`. `table_digest` keeps unrelated runs from sharing the blob, and so its erasure."""
    return pack_arrays({"indices": row_index}, {"table": table_digest})


def load_row_index(run: StoredRun, row_count: int, y_true: NDArray[np.generic] | None) -> NDArray[np.int64]:
    """Return the index of each stored row of `run` among the rows that it was fitted on, or `HOLDOUT_INDEX`.

    `row_count` and `y_true` describe the stored rows.
    """
    if run.state.get_blob_ref(ROW_INDEX_ROLE):
        row_index = unpack_arrays(run.load_blob(ROW_INDEX_ROLE))[0].get("indices")
        if row_index is None or row_index.shape != (row_count,):
            raise EvidenceError(f"The row index of run {run.number} does not match its {row_count:,} stored rows.")
        return row_index
    started = run.started
    holdout = started.data.holdout if started.data else None
    training_mask: Mask | None
    if started.data and started.data.split and (holdout_mask := run.load_table().holdout_mask) is not None:
        training_mask = ~holdout_mask
    elif holdout is None or started.task == "other":
        return np.arange(row_count)
    else:
        training_mask = compute_training_mask(row_count, y_true, started.task, holdout, started.seed or 0)
    return np.where(np.asarray(training_mask), np.cumsum(np.asarray(training_mask)) - 1, HOLDOUT_INDEX)
