"""Loading of inference data, whose columns are parsed as they were in the training of an existing run."""

import copy
from collections.abc import Collection, Sequence

lazy import pandas as pd

from ledger.core.normalization import normalize_text
from ledger.errors import Parameter
from ledger.schema.table_metadata import (
    ColumnSpec,
    DataMetadata,
    DateSplit,
    LabelSpec,
    ReadOptions,
    SourceMetadata,
)
from ledger.tables.parsing.labels import infer_label, parse_class_indices
from ledger.tables.parsing.replacements import apply_replacements
from ledger.tables.parsing.row_weights import WeightRole, resolve_weight_columns
from ledger.tables.parsing.subtotals import reject_subtotals
from ledger.tables.parsing.summary_rows import reject_summary_rows
from ledger.tables.parsing.text_columns import parse_categories
from ledger.tables.preprocessing.date_split import split_by_date
from ledger.tables.readers.header_detection import HeaderHint
from ledger.tables.readers.raw_table import RawColumn, RawTable
from ledger.tables.readers.sources import Source, read_source
from ledger.tables.table import Table
from ledger.tables.table_builder import build_table, select_all_rows, select_labelled_rows


def load_inference_table(
    source: Source | RawTable,
    columns: Sequence[ColumnSpec],
    options: ReadOptions,
    *,
    label: LabelSpec | None = None,
    id: str | int | None = None,
    is_id_optional: bool = False,
    group: str | int | None = None,
    weight: str | int | None = None,
    exposure: str | int | None = None,
    optional_roles: Collection[WeightRole] = (),
    training_metadata: DataMetadata | None = None,
    explicit_columns: Collection[str] = (),
    split: DateSplit | None = None,
    inherited_source: SourceMetadata | None = None,
) -> tuple[Table, DataMetadata]:
    """Load a table whose columns are parsed as they were in training.

    Args:
        source: The path of a CSV, xlsx or Parquet file, a DataFrame, or a table that was read already.
        columns: The input columns to parse. Other columns of `source` are ignored.
        options: Overrides of the reader's detected settings.
        label: The label to parse, if any. Unlabelled rows are dropped.
        id: The name or position of the identifier column.
        is_id_optional: Whether `source` may lack the `id` column.
        group: The name or position of the group column.
        weight: The name or position of the weight column.
        exposure: The name or position of the exposure column.
        optional_roles: Which of `weight` and `exposure` may be absent from `source`.
        training_metadata: The metadata of the run's training table.
        explicit_columns: The names in `columns` and `label` that the user passed. Only these may be positions.
        split: The out-of-time holdout to mark again, in a copy of the training table.
        inherited_source: Without `training_metadata`, the source whose label map and missing values apply.

    Raises:
        InputError: An option is invalid. Its subclass `TableError` means that a column is missing or cannot be parsed.
    """
    training_source = training_metadata.reading if training_metadata else None
    if training_source and training_source.is_headerless:
        header_hint = HeaderHint(is_headerless=True)
    else:
        names = [spec.name for spec in columns] + ([label.column] if label else [])
        header_hint = HeaderHint(
            frozenset(normalize_text(name) for name in names if not (name in explicit_columns and name.isdigit()))
        )
    # These kinds belong to an estimator that does its own preprocessing.
    is_verbatim = any(spec.kind in ("float", "text") for spec in columns)
    raw_table = (
        source
        if isinstance(source, RawTable)
        else read_source(source, options, header_hint, training_source=training_source, keep_blanks=is_verbatim)
    )
    raw_table = apply_replacements(raw_table, label.column if label else None, id, training_source or inherited_source)

    def resolve_column(name: str) -> RawColumn:
        if name in explicit_columns:
            return raw_table.get_column(name)
        return raw_table.get_column_by_name(name, prefer_exact=is_verbatim)

    is_positional = training_source is not None and (training_source.is_headerless or training_source.format == "array")
    if is_positional:
        _reject_named_columns(raw_table, columns)
    inputs = []
    for spec in columns:
        column = resolve_column(spec.name)
        inputs.append((column, copy.replace(spec, name=column.name) if spec.name in explicit_columns else spec))
    label_column = resolve_column(label.column) if label else None
    id_column = None
    if id is not None and (not is_id_optional or raw_table.find_columns(id)):
        id_column = raw_table.get_column(id, "id")
    group_column = None if group is None else raw_table.get_column(group, "group")
    if training_metadata and is_positional and raw_table.metadata.is_headerless:
        _reject_moved_columns(raw_table, training_metadata, label_column, id_column, group_column)
    may_have_summary_rows = not (is_verbatim and raw_table.metadata.format == "frame")
    if may_have_summary_rows:
        used_columns = [column for column, _ in inputs] + ([label_column] if label_column else [])
        categorical_columns = {column for column, spec in inputs if spec.kind in ("category", "text")}
        reject_summary_rows(raw_table, used_columns, categorical_columns)
    rows = select_all_rows(raw_table)
    if label and label_column:
        label = copy.replace(label, column=label_column.name) if label.column in explicit_columns else label
        class_indices = parse_class_indices(label_column, label) if label.classes else None
        rows = select_labelled_rows(raw_table, label_column, label, class_indices)
    weight_columns = resolve_weight_columns(raw_table, weight, exposure, optional_roles)
    table, metadata = build_table(rows, inputs, id_column, is_training=False, weight_columns=weight_columns)
    if may_have_summary_rows and raw_table.metadata.reader_version > 1:
        reject_subtotals(rows.used_rows, table)
    if split is not None:
        holdout_mask, actual_split = split_by_date(rows, resolve_column(split.column), split.cutoff)
        table, metadata = copy.replace(table, holdout_mask=holdout_mask), copy.replace(metadata, split=actual_split)
    if group_column is not None:
        groups = parse_categories(rows.get_used_column(group_column), metadata.reading.decimal)
        table = copy.replace(table, groups=groups)
    return table, metadata


def resolve_label(source: Source, column: str | int, positive: str | None, options: ReadOptions) -> LabelSpec:
    """Infer the binary label in `column` of evaluation data. One class is enough if the other can be deduced."""
    raw_table = apply_replacements(read_source(source, options, HeaderHint.from_selectors([column])), column)
    label_column = raw_table.get_column(column, "label")
    reject_summary_rows(raw_table, [label_column])
    return infer_label(label_column, positive, is_binary=True, allow_one_class=True)[0]


def infer_column_specs(frame: pd.DataFrame) -> tuple[ColumnSpec, ...]:
    """Return specs that keep each column of `frame` verbatim, for an estimator that does its own preprocessing."""
    return tuple(
        ColumnSpec(name=str(name), kind="float" if dtype.kind in "biuf" else "text")
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
    )


def _reject_named_columns(raw_table: RawTable, specs: Sequence[ColumnSpec]) -> None:
    """Raise `TableError` if the column names of `raw_table` are not the 1-based positions that `specs` uses."""
    first_column = raw_table.columns[0]
    if first_column.name != "1" and (
        raw_table.find_columns_by_name("0") or not raw_table.find_columns_by_name(specs[0].name)
    ):
        raise first_column.build_error(
            "the run's columns had no names, and are numbered from 1. "
            "Pass them in the same order, with no header or named 1, 2, 3."
        )


def _reject_moved_columns(
    raw_table: RawTable,
    training_metadata: DataMetadata,
    label_column: RawColumn | None,
    id_column: RawColumn | None,
    group_column: RawColumn | None,
) -> None:
    """Raise `TableError` if a headerless `raw_table` may have an inserted column, which would shift the inputs."""
    input_names = {spec.name for spec in training_metadata.columns}
    known_names = input_names | {excluded.column for excluded in training_metadata.left_out}
    if training_metadata.label and label_column is None:
        known_names.add(training_metadata.label.column)
    remedy = (
        "With no header, columns are matched by position: keep the training columns in their positions, "
        "and put others after them."
    )
    for column in raw_table.columns:
        if column in (label_column, id_column) and column.name in input_names - {training_metadata.id_column}:
            raise column.build_error(f"it was an input in training. {remedy}")
        if column.name not in known_names and column not in (label_column, id_column, group_column):
            raise column.build_error(
                t"it is not an input, nor named by {Parameter('id')}, {Parameter('label')} or {Parameter('group')}. "
                t"{remedy}"
            )
