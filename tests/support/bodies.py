"""Factories for synthetic entry bodies. In each, `changes` override fields."""

from datetime import date
from decimal import Decimal

from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.metrics import BinaryMetrics, ConfusionMatrix, Metric
from ledger.schema.run_entries import RunEvaluated, ShiftImpact, ThresholdShifted
from ledger.schema.table_metadata import ColumnSpec, DataMetadata, LabelSpec, SourceMetadata
from ledger.schema.training_metadata import InitialState, TrainingResult

DATA_METADATA = DataMetadata(
    reading=SourceMetadata(format="frame"),
    table_sha256="ab" * 32,
    rows=100,
    positives=30,
    columns=(ColumnSpec(name="early", kind="number"), ColumnSpec(name="large", kind="number")),
    label=LabelSpec(column="fraud", classes=("no", "yes")),
)
CONFUSION_MATRIX = ConfusionMatrix(tp=10, fp=25, tn=45, fn=20)


def build_start(**changes):
    initial_state = InitialState(
        learning_rate_basis="observed",
        weights_basis="observed",
        learning_rate=Decimal("0.1"),
        weights=(Decimal("0.5"), Decimal("0.3")),
        bias=Decimal("-0.1"),
        origin="given",
    )
    defaults = {
        "model": "claims",
        "algorithm": "perceptron",
        "source": "train",
        "task": "binary",
        "start": initial_state,
        "software": {"python": "3.15"},
        "data": DATA_METADATA,
        "scale": "sum",
        "threshold": Decimal(0),
    }
    return RunStarted(**defaults | changes)


def build_stop(reason="manual_stop", **changes):
    """Return a stop at epoch 11, with a model unless `reason` is "failed" or "abandoned"."""
    has_model = reason not in ("failed", "abandoned")
    model = {"errors": 3, "weights": (Decimal("0.3"), Decimal("0.2")), "bias": Decimal("-0.4")} if has_model else {}
    result = TrainingResult(reason=reason, basis="observed", epoch=11, **model)
    return RunStopped(**{"result": result, "has_model": has_model} | changes)


def build_evaluation(as_of, **changes):
    """Return a binary evaluation on the date `as_of`, with an accuracy below the baseline."""
    rates = dict.fromkeys(("accuracy", "precision", "recall", "fpr", "f1", "auc"), Metric(0.55, 0.45, 0.64))
    roc = ((0.0, 0.0), (0.3, 0.4), (1.0, 1.0))
    metrics = BinaryMetrics(threshold=Decimal(0), confusion=CONFUSION_MATRIX, baseline=Metric(0.7), roc=roc, **rates)
    defaults = {"source": "test", "data": DATA_METADATA, "rows": 100, "as_of": as_of, "metrics": metrics}
    return RunEvaluated(**defaults | changes)


def build_shift(effective, threshold="0.2", previous="0", reason="capacity", evaluation=None):
    """Return a shift with its impact on the rows of the entry `evaluation`, or else on the training rows."""
    impact = ShiftImpact(
        rows="test" if evaluation else "training",
        evaluation=evaluation,
        before=CONFUSION_MATRIX,
        after=ConfusionMatrix(8, 5, 65, 22),
    )
    return ThresholdShifted(
        threshold=Decimal(threshold),
        previous=Decimal(previous),
        effective_on=date.fromisoformat(effective),
        reason=reason,
        impacts=(impact,),
    )
