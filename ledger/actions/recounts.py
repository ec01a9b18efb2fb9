"""Counts evaluated rows, overall and by group, at other thresholds than the evaluation's own."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ledger.backends.model import require_labels
from ledger.core.vectors import Vector
from ledger.metrics.group_metrics import compute_group_metrics, find_disparity
from ledger.metrics.performance import compute_confusion_matrix
from ledger.schema.metrics import GroupMetrics
from ledger.schema.run_entries import Recount
from ledger.store.blobs import Blob
from ledger.tables.table import Table
from ledger.tlog.canonical_json import encode_canonical


def measure_groups(table: Table, predictions: Any, task: str) -> tuple[GroupMetrics, ...]:
    """Return the metrics of `predictions` for each group of `table`, which has none without a group column."""
    if (groups := table.groups) is None:
        return ()
    return compute_group_metrics(groups.texts.to_pylist(), groups.codes, require_labels(table), predictions, task)


@dataclass
class RecountCollector:
    """The `recounts` of one entry, and the `groups` of each."""

    recounts: list[Recount] = field(default_factory=list)
    groups: list[tuple[GroupMetrics, ...]] = field(default_factory=list)

    def add_recount(self, table: Table, scores: Vector, threshold: Decimal, evaluation: int | None = None) -> None:
        """Count `table`, the rows of the entry `evaluation` with their `scores`, at `threshold`."""
        predictions = scores.is_above(threshold)
        confusion = compute_confusion_matrix(require_labels(table), predictions)
        self.groups.append(groups := measure_groups(table, predictions, "binary"))
        self.recounts.append(
            Recount(threshold=threshold, confusion=confusion, evaluation=evaluation, disparity=find_disparity(groups))
        )

    def build_blobs(self) -> dict[str, Blob]:
        """Return the entry's blobs by role. Group names are cell values, so the blob is erased with the rows."""
        if not any(self.groups):
            return {}
        return {"recounted_groups": Blob.from_content(encode_canonical(self.groups), "rows")}
