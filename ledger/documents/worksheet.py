"""The row-by-row worksheet of a perceptron's training."""

from decimal import Decimal

from ledger.documents.json_struct import JsonStruct, normalize_decimal
lazy from ledger.actions.trace import Trace


class TrainingStep(JsonStruct, frozen=True, kw_only=True):
    """The weighted `sum` of one data `row`, its prediction `answer` and label `truth`, and the weights after it."""

    epoch: int
    row: int
    sum: Decimal
    answer: int
    truth: int
    error: int
    weights: list[Decimal]
    bias: Decimal


class TrainingWorksheet(JsonStruct, frozen=True, kw_only=True):
    run: int
    features: list[str]
    epochs: list[int]
    last_epoch: int
    rows: list[TrainingStep]


def build_worksheet(trace: Trace) -> TrainingWorksheet:
    """Return the worksheet of `trace`, whose steps it consumes. Rows between two updates share one list of weights."""
    rows, row_numbers = [], trace.row_numbers.tolist()
    linear_weights, weights, bias = None, list[Decimal](), Decimal(0)
    for step in trace.steps:
        if step.linear_weights is not linear_weights:
            linear_weights = step.linear_weights
            weights, bias = list(map(normalize_decimal, linear_weights.weights)), normalize_decimal(linear_weights.bias)
        rows.append(
            TrainingStep(
                epoch=step.epoch,
                row=row_numbers[step.row_index],
                sum=normalize_decimal(step.weighted_sum),
                answer=step.prediction,
                truth=step.y_true,
                error=step.error,
                weights=weights,
                bias=bias,
            )
        )
    return TrainingWorksheet(
        run=trace.run, features=trace.feature_names, epochs=trace.epochs, last_epoch=trace.last_epoch, rows=rows
    )
