"""Decides what a bundle without data may contain."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from ledger.audit.verified_view import VerifiedView
from ledger.errors import Parameter, RuleError, UnavailableError
from ledger.schema.entry import BlobRef
from ledger.schema.metrics import MulticlassMetrics
from ledger.schema.run_entries import RunEvaluated
from ledger.schema.table_metadata import LabelSpec
from ledger.state.run_state import RunState
lazy from ledger.backends.inputs.run_inputs import open_inputs
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.backends.typed_json import to_display_json
lazy from ledger.tables.parsing.labels import find_standard_pair, to_class_key
lazy from ledger.tables.table import TextColumn

# An allowlist, because an encoding or a fitted model can contain any category, and a replay fits both again.
_ROLES_WITHOUT_CELLS = ("recipe", "start_weights", "final_weights")


def is_free_of_cells(role: str, ref: BlobRef) -> bool:
    """Return whether the blob `ref` with `role` is known to contain no cell value."""
    return ref.content == "figures" or (ref.content == "model" and role in _ROLES_WITHOUT_CELLS)


def check_entries_for_unique_values(view: VerifiedView, run: RunState) -> None:
    """Raise RuleError if an entry of `run` names a class or a category that a single row has, or may have.

    A bundle cannot omit part of an entry, because the inclusion proof covers all of its bytes.
    """
    if _has_unique_class(view, run):
        source = "a class of its label"
    elif _has_unique_category(view, run):
        source = "a value in its parameter `categories`"
    else:
        return
    raise RuleError(
        t"{Parameter('without_data')} cannot withhold the data of run {run.number}: its entries name {source} that "
        t"may occur in a single row, and a bundle must contain them unchanged. Merge the rare values and train again, "
        t"or export with the data to a reader who may see it."
    )


def list_revealing_class_keys(label: LabelSpec | None) -> list[str]:
    """Return the keys of the classes of `label`, or none if they are integer codes or a pair such as no and yes."""
    keys = [to_class_key(name) for name in label.classes] if label else []
    return [] if all(key.isdecimal() and len(key) <= 2 for key in keys) or find_standard_pair(keys) else keys


def _has_unique_class(view: VerifiedView, run: RunState) -> bool:
    data = run.started.body.data
    if data is None or not list_revealing_class_keys(data.label):
        return False
    if data.positives is not None:
        return 1 in (data.positives, data.rows - data.positives)
    holdouts = [entry.body.metrics for entry in run.list_entries(RunEvaluated) if entry.body.source == "holdout"]
    row_counts = Counter[str]()
    for metrics in (run.stop and run.stop.training_metrics, *holdouts[:1]):
        if isinstance(metrics, MulticlassMetrics):
            row_counts.update({class_metrics.name: class_metrics.rows for class_metrics in metrics.classes})
    if row_counts.total() == data.rows:
        return 1 in row_counts.values()
    with suppress(UnavailableError):
        y_true = open_inputs(StoredRun(view, run.number)).load_full_table().y_true
        return y_true is None or 1 in Counter(y_true.tolist()).values()
    return True


def _has_unique_category(view: VerifiedView, run: RunState) -> bool:
    params = {name: to_display_json(value) for name, value in (run.started.body.params or {}).items()}
    if not (categories := set(_iter_listed_categories(params))):
        return False
    with suppress(UnavailableError):
        for column in open_inputs(StoredRun(view, run.number)).load_full_table().inputs:
            if isinstance(column, TextColumn):
                texts = column.texts.to_pylist()
                row_counts = Counter(column.codes.tolist())
                if any(count == 1 and texts[code] in categories for code, count in row_counts.items()):
                    return True
        return False
    return True


def _iter_listed_categories(value: object, *, is_listed: bool = False) -> Iterator[str]:
    """Yield the strings in every list that is the parameter `categories` of an encoder nested in `value`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_listed_categories(item, is_listed=key == "categories" and isinstance(item, list))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_listed_categories(item, is_listed=is_listed)
    elif is_listed and isinstance(value, str):
        yield value
