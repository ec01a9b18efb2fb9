"""`thresholds`: compares candidate thresholds on labelled rows. It records nothing."""

from decimal import Decimal

from ledger.actions.inference_data import DataRequest, read_inference_data
from ledger.actions.validation import require_threshold
from ledger.audit.verified_view import VerifiedView
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.model import require_labels
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import validate_int
from ledger.core.decimals import parse_decimal
from ledger.errors import InputError, Parameter
from ledger.metrics.threshold_search import ThresholdTable, build_threshold_table
from ledger.options import Number
from ledger.schema.table_metadata import DataMetadata


def parse_objective(
    cost_fp: Number | None, cost_fn: Number | None, capacity: int | None
) -> tuple[Decimal | None, Decimal | None, int | None]:
    """Return the arguments that select the best threshold, parsed."""
    return (
        None if cost_fp is None else parse_decimal(cost_fp, "cost_fp"),
        None if cost_fn is None else parse_decimal(cost_fn, "cost_fn"),
        None if capacity is None else validate_int(capacity, "capacity", 0),
    )


def search_thresholds(
    view: VerifiedView,
    number: int,
    request: DataRequest,
    cost_fp: Number | None,
    cost_fn: Number | None,
    capacity: int | None,
) -> tuple[ThresholdTable, DataMetadata, bool]:
    """Evaluate candidate thresholds for run `number` on the table of `request`.

    Args:
        view: A view that contains the run.
        number: The number of the run.
        request: The labelled table.
        cost_fp: The cost of a false positive.
        cost_fn: The cost of a false negative.
        capacity: The maximum number of predicted positives.

    Returns:
        The candidates, the description of the table, and whether it is the training table.
    """
    cost_fp, cost_fn, capacity = parse_objective(cost_fp, cost_fn, capacity)
    run = StoredRun(view, number)
    current_threshold = require_threshold(run.state, view.today)
    data = read_inference_data(run, request, with_labels=True)
    scores = data.model.compute_scores(data.table)
    is_probability = run.started.scale == "probability"
    if is_probability and request.scores is not None and scores.is_above(Decimal(1)).any():
        raise InputError(
            t"Run {number} scores by probability, from 0 to 1, and the column in {Parameter('scores')} has values "
            t"above 1. Pass the run's own probabilities."
        )
    candidates = build_threshold_table(
        require_labels(data.table),
        scores,
        current=current_threshold,
        cost_fp=cost_fp,
        cost_fn=cost_fn,
        capacity=capacity,
        is_probability=is_probability,
    )
    return candidates, data.metadata, open_inputs(run).is_training_table(data.table, data.metadata)
