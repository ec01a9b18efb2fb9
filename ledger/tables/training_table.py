"""Loading of the training data for a new run: the roles and types of its columns, and its encoding."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

from ledger.core.vectors import Mask
from ledger.errors import InputError, Parameter, TableError
from ledger.schema.table_metadata import (
    ColumnSpec,
    DataMetadata,
    Encoding,
    ExcludedColumn,
    LabelSpec,
    ReadOptions,
    Task,
)
from ledger.tables import limits
from ledger.tables.arrays import map_columns, release_free_memory
from ledger.tables.parsing.labels import has_amounts, infer_label
from ledger.tables.parsing.replacements import apply_replacements
from ledger.tables.parsing.row_weights import resolve_weight_columns
from ledger.tables.parsing.subtotals import reject_subtotals
from ledger.tables.parsing.summary_rows import reject_summary_rows
from ledger.tables.parsing.type_inference import ColumnType, infer_column_type
from ledger.tables.preprocessing.date_split import split_by_date
from ledger.tables.preprocessing.encoding import build_width_remedy, list_column_widths
from ledger.tables.preprocessing.encoding_fit import fit_column_encoding, list_preprocessing_steps
from ledger.tables.preprocessing.holdout import compute_training_mask
from ledger.tables.quoting import format_quoted, sanitize_text
from ledger.tables.readers.columnar import DATAFRAME_SOURCE_NAME
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.raw_table import RawColumn, RawTable
from ledger.tables.readers.sources import Source, read_source
from ledger.tables.table import Table
from ledger.tables.table_builder import RowSelection, build_table, select_all_rows, select_labelled_rows

_MAX_LISTED_EXCLUSIONS = 20


@dataclass(frozen=True, kw_only=True)
class ColumnSelection:
    """The roles of the columns in training.

    A column is selected by its case-insensitive name or its 1-based position. A name takes precedence over a position.
    `split_by` and `cutoff` are set together. Without `features`, the inputs are chosen among those of `parent`, if set.
    """

    task: Literal["binary", "classification", "supervised", "regression", "clustering", "projection"]
    label: str | int | None = None
    positive: str | None = None
    features: Sequence[str | int] = ()
    ignore: Sequence[str | int] = ()
    id: str | int | None = None
    weight: str | int | None = None
    exposure: str | int | None = None
    split_by: str | int | None = None
    cutoff: date | None = None
    parent: DataMetadata | None = None

    @property
    def is_supervised(self) -> bool:
        return self.task not in ("clustering", "projection")


@dataclass(frozen=True, eq=False)
class PreparedTable:
    """`table` has every used row, including the holdout. `encoding` is fitted on the training rows only."""

    table: Table
    metadata: DataMetadata
    encoding: Encoding
    task: Task


def prepare_table(
    source: Source,
    selection: ColumnSelection,
    options: ReadOptions,
    *,
    holdout: Decimal | None,
    seed: int,
    standardize: bool,
) -> PreparedTable:
    """Load training data, infer its column types and fit its encoding.

    Args:
        source: What `read_source` takes.
        selection: The task, and the roles of the columns.
        options: Overrides of the reader's detected settings.
        holdout: The fraction of the rows to exclude from type inference and fitting, or None.
        seed: The seed of the holdout split.
        standardize: Whether to centre and scale the numeric columns.

    Raises:
        InputError: An argument is invalid. Its subclass `TableError` means that the table is malformed or ambiguous,
            or exceeds a limit.
    """
    table, metadata, task, training_mask = _load_training_table(source, selection, options, holdout, seed)
    release_free_memory(len(table))
    column_encodings = map_columns(
        lambda column: fit_column_encoding(column, training_mask, standardize=standardize), table.inputs, len(table)
    )
    source_name, encoding = metadata.reading.file_name or DATAFRAME_SOURCE_NAME, Encoding(tuple(column_encodings))
    steps = []
    for column, column_encoding in zip(table.inputs, column_encodings, strict=True):
        location = f"{source_name}, column {format_quoted(column.name)},"
        remedy = t"Exclude it with {Parameter('ignore', sanitize_text(column.name))}, or merge its rare values."
        limits.check_limit(location, len(column_encoding.categories or ()), limits.MAX_CATEGORIES, "categories", remedy)
        steps += list_preprocessing_steps(column, column_encoding)
    feature_count, remedy = sum(list_column_widths(encoding)), build_width_remedy(encoding)
    limits.check_limit(source_name, feature_count, limits.MAX_FEATURES, "features after one-hot encoding", remedy)
    return PreparedTable(table, copy.replace(metadata, steps=tuple(steps)), encoding, task)


def _validate_selection(selection: ColumnSelection) -> None:
    if selection.is_supervised and selection.label is None:
        raise InputError(t"This algorithm needs a label. Select its column with {Parameter('label')}.")
    if selection.positive is not None and selection.task not in ("binary", "classification", "supervised"):
        raise InputError(t"{Parameter('positive')} selects a class, and {selection.task} has no classes. Omit it.")
    if selection.features and selection.ignore:
        raise InputError(t"Pass either {Parameter('features')} or {Parameter('ignore')}, not both.")


def _load_training_table(
    source: Source, selection: ColumnSelection, options: ReadOptions, holdout: Decimal | None, seed: int
) -> tuple[Table, DataMetadata, Task, Mask | None]:
    """Return the parsed table, its metadata, the task and the training mask, which is None without a holdout."""
    _validate_selection(selection)
    selectors = [
        selection.label,
        selection.id,
        selection.split_by,
        *selection.features,
        *selection.ignore,
        *options.categorical,
    ]
    raw_table = read_source(source, options, HeaderHint.from_selectors(selectors))
    raw_table = apply_replacements(raw_table, selection.label, selection.id)

    label_column = None
    if selection.is_supervised and selection.label is not None:
        label_column = raw_table.get_column(selection.label, "label")
    id_column = None if selection.id is None else raw_table.get_column(selection.id, "id")
    ignored_columns = _resolve_columns(raw_table, selection.ignore, "ignore")
    if not selection.is_supervised and selection.label is not None:
        ignored_columns |= _resolve_columns(raw_table, [selection.label], "label")
    candidates = _list_input_candidates(raw_table, selection, label_column, id_column, ignored_columns)
    weight_columns = resolve_weight_columns(raw_table, selection.weight, selection.exposure)
    for role, column in weight_columns.items():
        if column in (label_column, id_column) or (selection.features and column in candidates):
            other_role = "label" if column is label_column else "id" if column is id_column else "features"
            raise column.build_error(t"it is named in both {Parameter(role)} and {Parameter(other_role)}. Omit one.")
    split_column = None if selection.split_by is None else raw_table.get_column(selection.split_by, "split_by")
    other_roles = (label_column, *weight_columns.values(), *(candidates if selection.features else ()))
    if split_column is not None and split_column in other_roles:
        raise split_column.build_error(
            t"it is named in {Parameter('split_by')}, so it cannot also be the label, a feature or a weight."
        )
    candidates = [column for column in candidates if column not in (*weight_columns.values(), split_column)]
    if selection.parent and not selection.features:
        ignored_columns |= _find_ignored_columns(raw_table, selection.parent)
    categorical_columns = _resolve_columns(raw_table, options.categorical, "categorical")
    reject_summary_rows(raw_table, candidates + ([label_column] if label_column else []), categorical_columns)

    rows, task = _select_rows_and_task(raw_table, selection, label_column)
    training_mask = compute_training_mask(len(rows.used_rows), rows.class_indices, task, holdout, seed)
    exclusions = {
        column: ExcludedColumn(
            column.name,
            "identifier" if column is id_column else "ignored" if column in ignored_columns else "not_selected",
        )
        for column in raw_table.columns
        if column is not label_column
    }

    exclusions |= {column: ExcludedColumn(column.name, role) for role, column in weight_columns.items()}
    holdout_mask = split = None
    if split_column is not None and selection.cutoff is not None:
        holdout_mask, split = split_by_date(rows, split_column, selection.cutoff)
        training_mask, exclusions[split_column] = ~holdout_mask, ExcludedColumn(split_column.name, "date")
    is_explicit = bool(selection.features or selection.parent)

    def resolve_type(column: RawColumn) -> ColumnType:
        if column in categorical_columns or column.cells.is_categorical:
            return "category"
        return infer_column_type(rows.get_used_column(column), training_mask, is_explicit=is_explicit)

    inputs = []
    for column, column_type in zip(candidates, map_columns(resolve_type, candidates, len(raw_table)), strict=True):
        if column_type == "number" or column_type == "category":
            # Inference data is matched by name, so the name of an input must be unique.
            unique_column = raw_table.get_column_by_name(column.name)
            inputs.append((unique_column, ColumnSpec(name=column.name, kind=column_type)))
            del exclusions[column]
        elif selection.features:
            cause = "contains dates" if column_type == "date" else "is empty in the training rows"
            raise column.build_error(
                t"it {cause}. Remove it from {Parameter('features')}, "
                t"or pass {Parameter('categorical', sanitize_text(column.name))}."
            )
        else:
            exclusions[column] = ExcludedColumn(column.name, column_type)
    excluded_columns = tuple(exclusions.values())
    if not inputs:
        raise _build_no_inputs_error(raw_table.source_name, excluded_columns)
    table, metadata = build_table(rows, inputs, id_column, is_training=True, weight_columns=weight_columns)
    reject_subtotals(rows.used_rows, table)
    holdout_rows = 0 if training_mask is None else len(table) - int(training_mask.sum())
    metadata = copy.replace(metadata, left_out=excluded_columns, holdout=holdout, holdout_rows=holdout_rows)
    return copy.replace(table, holdout_mask=holdout_mask), copy.replace(metadata, split=split), task, training_mask


def _find_ignored_columns(raw_table: RawTable, parent: DataMetadata) -> set[RawColumn]:
    """Return the columns of `raw_table` that were ignored in the table that `parent` describes."""
    names = (excluded.column for excluded in parent.left_out if excluded.reason == "ignored")
    return {column for name in names for column in raw_table.find_columns_by_name(name)}


def _list_parent_inputs(raw_table: RawTable, parent: DataMetadata) -> list[RawColumn]:
    """Return the columns of `raw_table` that were inputs in the table that `parent` describes, in that order."""
    if missing_names := [spec.name for spec in parent.columns if not raw_table.find_columns_by_name(spec.name)]:
        raise TableError(
            t"{raw_table.source_name} has no column {format_quoted(missing_names[0])}, which was an input of the "
            t"parent run. Add it, or name the inputs with {Parameter('features')}."
        )
    return [column for spec in parent.columns for column in raw_table.find_columns_by_name(spec.name)]


def _build_no_inputs_error(source_name: str, excluded_columns: Sequence[ExcludedColumn]) -> TableError:
    descriptions = ", ".join(
        f"{format_quoted(excluded.column)} ({excluded.reason})"
        for excluded in excluded_columns[:_MAX_LISTED_EXCLUSIONS]
    )
    return TableError(
        t"{source_name} has no input column. Excluded: {descriptions or 'none'}. "
        t"Add a column, or select one with {Parameter('features')} or {Parameter('categorical')}."
    )


def _resolve_columns(raw_table: RawTable, selectors: Iterable[str | int], parameter: str) -> set[RawColumn]:
    """Return every column that `selectors` match, including duplicates of a name. Each must match at least one."""
    columns: set[RawColumn] = set()
    for selector in selectors:
        columns.update(raw_table.find_columns(selector) or [raw_table.get_column(selector, parameter)])
    return columns


def _list_input_candidates(
    raw_table: RawTable,
    selection: ColumnSelection,
    label_column: RawColumn | None,
    id_column: RawColumn | None,
    ignored_columns: set[RawColumn],
) -> list[RawColumn]:
    """Return the columns in `selection.features`, or by default every column that has no other role."""
    if label_column is not None and (label_column is id_column or label_column in ignored_columns):
        parameter = Parameter("id" if label_column is id_column else "ignore")
        raise label_column.build_error(t"it is the label, so it cannot also be named in {parameter}.")
    if not selection.features:
        reserved_columns = {*ignored_columns, label_column, id_column}
        columns = _list_parent_inputs(raw_table, selection.parent) if selection.parent else raw_table.columns
        return [column for column in columns if column not in reserved_columns]
    feature_columns: dict[RawColumn, None] = {}
    for selector in selection.features:
        column = raw_table.get_column(selector, "features")
        if column in feature_columns or column is label_column or column in ignored_columns:
            cause = "is named twice" if column in feature_columns else "is the label"
            raise column.build_error(t"it {cause}. Remove it from {Parameter('features')}.")
        feature_columns[column] = None
    return list(feature_columns)


def _select_rows_and_task(
    raw_table: RawTable, selection: ColumnSelection, label_column: RawColumn | None
) -> tuple[RowSelection, Task]:
    if label_column is None:
        return select_all_rows(raw_table), "clustering" if selection.task == "clustering" else "projection"
    # The task "supervised" is a regression if the label holds amounts, and else a classification.
    if selection.task == "regression" or (selection.task == "supervised" and has_amounts(label_column)):
        if infer_column_type(label_column, None, is_explicit=True) in ("category", "date"):
            raise label_column.build_error(
                t"a regression predicts numbers, and it contains text or dates. Select another column with "
                t"{Parameter('label')}, or train a classifier with {Parameter('algorithm', 'logistic-regression')}."
            )
        return select_labelled_rows(raw_table, label_column, LabelSpec(column=label_column.name), None), "regression"
    label, class_indices = infer_label(label_column, selection.positive, is_binary=selection.task == "binary")
    rows = select_labelled_rows(raw_table, label_column, label, class_indices)
    return rows, "binary" if len(label.classes) == 2 else "multiclass"
