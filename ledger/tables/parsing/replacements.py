"""The options that replace cells before they are parsed: `missing` and `label_map`."""

import copy
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ledger.core.normalization import normalize_text
from ledger.errors import Parameter
from ledger.schema.table_metadata import LabelMap, ReadOptions, SourceMetadata
from ledger.tables import cell_patterns
from ledger.tables.arrays import map_columns, match_regex, to_arrow, to_numpy, to_string_array
from ledger.tables.parsing.labels import parse_number, to_class_key
from ledger.tables.parsing.text_columns import normalize_texts
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.cells import Cells
from ledger.tables.readers.raw_table import RawColumn, RawTable


def apply_replacements(
    raw_table: RawTable,
    label_selector: str | int | None,
    id_selector: str | int | None = None,
    training_source: SourceMetadata | None = None,
) -> RawTable:
    """Return `raw_table` after its options `label_map` and `missing`, which its metadata then states in full.

    The missing values of `training_source` apply too, and so does its label map unless `raw_table` has its own.

    Raises:
        TableError: The labels may be mapped already, and mapping them again would change their classes.
    """
    options, columns = raw_table.metadata.options, list(raw_table.columns)
    inherited = training_source.options if training_source else ReadOptions()
    markers = tuple(dict.fromkeys((*inherited.missing, *options.missing)))
    label_columns = [] if label_selector is None else raw_table.find_columns(label_selector)
    label_map = (options.label_map or inherited.label_map) if label_columns else ()
    if not (markers or label_map or options.label_map):
        return raw_table
    for column in label_columns if label_map else ():
        if not (options.label_map or raw_table.metadata.has_same_file(training_source)):
            _reject_mapped_labels(column, label_map)
        columns[column.position - 1] = _map_labels(column, label_map)
    metadata = copy.replace(raw_table.metadata, options=copy.replace(options, missing=markers, label_map=label_map))
    return _clear_missing_values(
        copy.replace(raw_table, columns=tuple(columns), metadata=metadata), markers, id_selector
    )


def is_possible_marker(text: str, markers: tuple[str, ...]) -> bool:
    """Return False only if `apply_replacements` leaves a cell with `text` unchanged under the missing `markers`."""
    return bool(markers) and to_class_key(text) in _list_marker_keys(markers)


@lru_cache(maxsize=64)
def _list_marker_keys(markers: tuple[str, ...]) -> frozenset[str]:
    return frozenset(to_class_key(value) for marker in markers for value in (marker, marker.partition("=")[2]))


def _clear_missing_values(raw_table: RawTable, markers: Sequence[str], id_selector: str | int | None) -> RawTable:
    """Blank each cell that is one of `markers`, VALUE or COLUMN=VALUE, except in the column `id_selector`."""
    if not markers:
        return raw_table
    id_columns = [] if id_selector is None else raw_table.find_columns(id_selector)

    def clear_column(column: RawColumn) -> RawColumn:
        values = []
        for marker in markers:
            name, separator, value = marker.partition("=")
            if not (named_columns := raw_table.find_columns_by_name(name) if separator else []):
                values.append(marker)
            elif column in named_columns:
                values.append(value)
        is_changed = values and column not in id_columns
        return copy.replace(column, cells=_clear_cells(column.cells, values)) if is_changed else column

    return copy.replace(raw_table, columns=tuple(map_columns(clear_column, raw_table.columns, len(raw_table))))


def _clear_cells(cells: Cells, values: Collection[str]) -> Cells:
    """Return `cells` without `values`. A number matches in any spelling: -999 is -999.0 and -999,00."""
    numbers = {number for value in values if (number := parse_number(value)) is not None}
    if cells.is_numeric:
        floats = to_numpy(cells.values)
        mask = np.isin(
            floats, np.array(list(map(float, numbers))).astype(floats.dtype if floats.dtype.kind == "f" else float)
        )
        return copy.replace(cells, storage=pc.if_else(to_arrow(mask), pa.nulls(1, cells.values.type)[0], cells.values))
    codes, texts = cells.dictionary_encoding
    texts = normalize_texts(cell_patterns.trim_whitespace(texts))
    mask = cell_patterns.is_missing(texts, tuple(map(normalize_text, values)))
    for number in numbers:
        integer, _, fraction = f"{abs(number):f}".partition(".")
        # 1.000 and 1,000 may be a thousand, so three zeros are no fraction.
        decimals = f"[.,]{fraction.rstrip('0')}0*" if fraction.strip("0") else "(?:[.,](?:0{0,2}|0{4,}))?"
        decimals += "|[.,]000" * (len(integer) > 3 and not fraction.strip("0"))
        mask |= match_regex(texts, f"^{'[-−]' * (number < 0)}{integer}(?:{decimals})$")
    if not mask.any():
        return cells
    row_mask, blank = to_arrow(mask[codes]), to_string_array([""])[0]
    number_texts = None if cells.number_texts is None else pc.if_else(row_mask, blank, cells.number_texts)
    return copy.replace(cells, storage=pc.if_else(row_mask, blank, cells.to_text()), number_texts=number_texts)


def _map_labels(column: RawColumn, label_map: LabelMap) -> RawColumn:
    codes, distinct_texts = column.cells.dictionary_encoding
    texts = [text.strip() for text in distinct_texts.to_pylist()]
    targets = {to_class_key(source): target for source, target in label_map}
    mapped_texts = to_string_array(targets.get(to_class_key(text), text) for text in texts)
    values = pa.chunked_array([mapped_texts.take(to_arrow(codes))])
    return copy.replace(column, cells=Cells(values, has_placeholders=column.cells.has_placeholders))


def _reject_mapped_labels(column: RawColumn, label_map: LabelMap) -> None:
    texts = [text.strip() for text in column.cells.dictionary_encoding[1].to_pylist()]
    sources, targets = ({to_class_key(text) for text in side} for side in zip(*label_map, strict=True))
    if sources & targets and (mapped := [text for text in texts if to_class_key(text) in targets - sources]):
        raise column.build_error(
            t"it has {format_quoted(mapped[0])}, so the label map of the training may already have been applied to it. "
            t"Pass the map for this table with {Parameter('label_map')}; if it needs none, pass "
            t"{Parameter('label_map', f'{mapped[0]}={mapped[0]}')}."
        )
