"""The labelled rows that a run stores: its training rows, and those of each evaluation."""

from ledger.backends.base import Capability
from ledger.backends.registry import has_capability
from ledger.backends.stored_run import StoredRun
from ledger.errors import UnavailableError
from ledger.schema.entry import Entry
from ledger.schema.run_entries import RunEvaluated
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.model import Model, SuppliedScores
lazy from ledger.backends.model_loading import load_model
lazy from ledger.tables.table import Table


def can_score_training_rows(run: StoredRun) -> bool:
    """Return whether `run` recorded training rows and a model that can score them. They may have been erased since."""
    return has_capability(run.started, Capability.PREDICT) and run.started.source != "track"


def count_recorded_rows(run: StoredRun, evaluation: Entry[RunEvaluated] | None) -> int:
    """Return the row count of `evaluation`, or of the training if it is None, before any row was erased."""
    if evaluation:
        return evaluation.body.rows
    return data.rows - data.holdout_rows if (data := run.started.data) else 0


def load_rows_and_model(run: StoredRun, evaluation: Entry[RunEvaluated] | None) -> tuple[Table, Model]:
    """Return the rows of `evaluation`, or the training rows if it is None, and the model that scored them."""
    if evaluation is None:
        table = open_inputs(run).load_training_table()
    elif evaluation.body.source == "test":
        table = run.load_table(evaluation)
    else:
        table = open_inputs(run).load_holdout_table()
    if not len(table):
        raise UnavailableError("All of them were erased.")
    if evaluation and evaluation.body.scores_column:
        return table, SuppliedScores()
    return table, load_model(run)
