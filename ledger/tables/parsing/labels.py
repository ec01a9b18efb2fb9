"""Parsing of the label column: its classes, and the class index of each row.

A class key is the normalized text by which two cells are the same class. A standard pair is a pair of classes, such
as no and yes, whose positive class is known.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from string.templatelib import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ledger.core.decimals import format_decimal
from ledger.core.label_pairs import BINARY_LABEL_PAIRS, NORMALIZED_LABEL_PAIRS
from ledger.core.normalization import normalize_text
from ledger.errors import Parameter, TableError
from ledger.schema.table_metadata import LabelSpec
from ledger.tables import limits
from ledger.tables.arrays import choose_integer_dtype
from ledger.tables.cell_patterns import MISSING_MARKERS, NUMERIC_MISSING_MARKERS
from ledger.tables.parsing.text_columns import parse_categories
from ledger.tables.quoting import format_quoted, sanitize_text
from ledger.tables.readers.raw_table import RawColumn

_NUMBER = re.compile(r"([-−+(]?)((?:0|[1-9]\d{0,30})(?:[.,]\d{0,30})?(?:[eE][-+]?\d\d?)?)([-)]?)", re.ASCII)
_MAX_DISTINCT_VALUES = 100_000
# A label with more numeric classes than this, some of them fractional, is taken for a regression target.
_MAX_FRACTIONAL_CLASSES = 20
_CELL_REMEDY = "Otherwise correct the cell, or leave it blank to exclude the row."


def parse_number(text: str) -> Decimal | None:
    match = _NUMBER.fullmatch(text.strip())
    if not match or (sign := match[1] + match[3]) not in ("", "+", "-", "−", "()"):
        return None
    number = Decimal(match[2].replace(",", "."))
    return number if sign in ("", "+") else number.copy_negate()


def _is_all_numeric(texts: Sequence[str]) -> bool:
    return None not in map(parse_number, texts)


def _to_canonical_text(text: str) -> str:
    """Return `text` in canonical decimal form if it is a number, and otherwise unchanged."""
    number = parse_number(text)
    return text if number is None else format_decimal(number)


def to_class_key(text: str) -> str:
    return normalize_text(_to_canonical_text(text))


def find_standard_pair(keys: Collection[str]) -> tuple[str, str] | None:
    """Return the first standard pair, as (negative, positive), that contains all of the class `keys`."""
    return next((pair for pair in NORMALIZED_LABEL_PAIRS if keys and set(keys) <= set(pair)), None)


@dataclass(frozen=True, eq=False)
class _LabelValues:
    """The distinct values of a label `column`. The class key of row i is `keys[codes[i]]`."""

    column: RawColumn
    codes: NDArray[Any]
    keys: list[str]
    texts_by_key: dict[str, str]

    def find_first_row(self, keys: Collection[str]) -> int:
        """Return the index of the first row whose class key is in `keys`."""
        return int(np.array([key in keys for key in self.keys], np.bool_).take(self.codes).argmax())

    def list_class_keys(self) -> list[str]:
        """Return the sorted class keys, without missing values.

        NA and None may be classes, except among numbers or a standard pair. So may a dash or a point, beside a plus
        sign or a single other class.
        """
        keys = [key for key in self.texts_by_key if key not in MISSING_MARKERS]
        certain_keys = [key for key in keys if key not in NUMERIC_MISSING_MARKERS]
        if len(certain_keys) > 1 and "+" not in keys:
            is_none_class = "none" in keys and not (_is_all_numeric(certain_keys) or find_standard_pair(certain_keys))
            keys = certain_keys + ["none"] * is_none_class
        if _is_all_numeric(keys):
            return sorted(keys, key=Decimal)
        is_na_class = "na" in self.texts_by_key and not find_standard_pair(keys)
        return sorted([*keys, "na"] if is_na_class else keys)


def _parse_label_values(column: RawColumn) -> _LabelValues:
    categories = parse_categories(column)
    remedy = t"A label has few classes; select another column with {Parameter('label')}."
    limits.check_limit(f"{column.location},", len(categories.keys), _MAX_DISTINCT_VALUES, "values", remedy)
    texts = [_to_canonical_text(text) for text in categories.texts.to_pylist()]
    keys = [normalize_text(text) for text in texts]
    return _LabelValues(column, categories.codes, keys, dict(zip(keys, texts, strict=True)))


def _match_class(key: str, class_keys: Sequence[str], other_keys: Collection[str] = ()) -> int | None:
    """Return the index in `class_keys` of the class that `key` denotes, or None.

    Standard pairs are interchangeable (yes denotes 1), provided that `key` and `other_keys` belong to one pair.
    """
    if key in class_keys:
        return class_keys.index(key)
    class_pair, value_pair = find_standard_pair(class_keys), find_standard_pair({key, *other_keys})
    if class_pair and value_pair and (equivalent_key := class_pair[value_pair.index(key)]) in class_keys:
        return class_keys.index(equivalent_key)
    return None


def find_class_index(value: str, label: LabelSpec) -> int | None:
    """Return the index of the class of `label` that `value` denotes, or None."""
    return _match_class(to_class_key(value), [to_class_key(text) for text in label.classes])


def has_amounts(column: RawColumn) -> bool:
    """Return whether the label `column` cannot be classes: it has many different fractions, or too many numbers."""
    class_keys = _parse_label_values(column).list_class_keys()
    return _is_amount_list(class_keys) or (len(class_keys) > limits.MAX_CLASSES and _is_all_numeric(class_keys))


def _is_amount_list(class_keys: list[str]) -> bool:
    return len(class_keys) > _MAX_FRACTIONAL_CLASSES and _is_all_numeric(class_keys) and "." in "".join(class_keys)


def infer_label(
    column: RawColumn, positive: str | None, *, is_binary: bool, allow_one_class: bool = False
) -> tuple[LabelSpec, NDArray[Any]]:
    """Infer the classes of the label `column`.

    Args:
        column: The label column.
        positive: The positive class. It is required for two classes that are not a standard pair.
        is_binary: Reject a third class. Passing `positive` does so too.
        allow_one_class: Accept a single class if a standard pair or `positive` supplies the other.

    Returns:
        The label, and the class index of each row, which is -1 for an unlabelled row.

    Raises:
        TableError: The column has too few or too many classes, or its positive class is unknown.
    """
    values = _parse_label_values(column)
    class_keys = values.list_class_keys()
    if not class_keys:
        raise column.build_error(
            t"no row has a label. Fill in the column, or select another with {Parameter('label')}."
        )
    if _is_amount_list(class_keys):
        raise column.build_error(
            t"it has {len(class_keys):,} different amounts, not classes. Predict them with "
            t"{Parameter('algorithm', 'linear-regression')}, or select another column with {Parameter('label')}."
        )
    if len(class_keys) > 2 and (is_binary or positive is not None):
        raise _build_third_class_error(values, class_keys, suggest_multiclass=not allow_one_class)
    limits.check_limit(f"{column.location},", len(class_keys), limits.MAX_CLASSES, "classes")
    pair = find_standard_pair(class_keys)
    texts_by_key = dict(values.texts_by_key)
    if len(class_keys) == 1:
        is_other_class_known = pair or (positive and to_class_key(positive) != class_keys[0])
        if not (allow_one_class and is_other_class_known):
            only_class = format_quoted(texts_by_key[class_keys[0]])
            raise column.build_error(f"it has only one class, {only_class}. Pass a table with rows of both classes.")
        if pair:
            for text in BINARY_LABEL_PAIRS[NORMALIZED_LABEL_PAIRS.index(pair)]:
                texts_by_key.setdefault(normalize_text(text), text)
        else:
            text = _to_canonical_text(str(positive).strip())
            texts_by_key.setdefault(normalize_text(text), text)
        class_keys = list(pair or (class_keys[0], to_class_key(str(positive))))
    if len(class_keys) == 2:
        class_names = " and ".join(format_quoted(texts_by_key[key]) for key in class_keys)
        if positive is not None:
            positive_key = to_class_key(str(positive))
        elif pair:
            positive_key = pair[1]
        else:
            raise column.build_error(
                t"its classes are {class_names}. Select the positive class with {Parameter('positive')}."
            )
        positive_index = _match_class(positive_key, class_keys)
        if positive_index is None:
            raise column.build_error(
                t"no row is {format_quoted(str(positive))}; its classes are {class_names}. "
                t"Correct {Parameter('positive')}."
            )
        class_keys = [class_keys[1 - positive_index], class_keys[positive_index]]
    label = LabelSpec(column=column.name, classes=tuple(texts_by_key[key] for key in class_keys))
    return label, _encode_classes(values, label)


def list_class_names(columns: Sequence[RawColumn]) -> tuple[str, ...]:
    """Return the sorted classes that occur in any of `columns`, or raise TableError if they are amounts or too many."""
    names_by_key: dict[str, str] = {}
    for column in columns:
        values = _parse_label_values(column)
        keys = values.list_class_keys()
        if _is_all_numeric(keys) and "." in "".join(keys):
            raise column.build_error(
                "it has fractions, not classes. Select a column that holds one class for each row."
            )
        names_by_key = {key: values.texts_by_key[key] for key in keys} | names_by_key
        limits.check_limit(f"{column.location},", len(names_by_key), limits.MAX_CLASSES, "classes")
    keys = list(names_by_key)
    return tuple(map(names_by_key.__getitem__, sorted(keys, key=Decimal) if _is_all_numeric(keys) else sorted(keys)))


def _build_third_class_error(
    values: _LabelValues, class_keys: Sequence[str], *, suggest_multiclass: bool
) -> TableError:
    """Return an error about the first row that is in neither of the two most frequent classes."""
    row_counts = dict.fromkeys(class_keys, 0)
    for key, row_count in zip(values.keys, np.bincount(values.codes).tolist(), strict=True):
        if key in row_counts:
            row_counts[key] += row_count
    pair = next((pair for pair in NORMALIZED_LABEL_PAIRS if set(pair) <= row_counts.keys()), ())
    main_keys = sorted(class_keys, key=lambda key: (-row_counts[key], key not in pair))[:2]
    main_classes = " and ".join(format_quoted(values.texts_by_key[key]) for key in main_keys)
    message = t"is a third label value, beside {main_classes}, and the label must have two classes. "
    third_keys = row_counts.keys() - set(main_keys)
    third_text = values.texts_by_key[values.keys[values.codes[row := values.find_first_row(third_keys)]]]
    message += t"{_build_label_map_remedy(third_text, [values.texts_by_key[key] for key in main_keys])} {_CELL_REMEDY}"
    if suggest_multiclass:
        message += (
            t" To train on every class, pass {Parameter('algorithm', 'logistic-regression')} "
            t"and omit {Parameter('positive')}."
        )
    return values.column.build_cell_error(row, message)


def _build_label_map_remedy(text: str, classes: Sequence[str]) -> Template:
    """Return the remedy for the unknown label `text`, with the one of `classes` that differs only in punctuation."""
    matches = [name for name in classes if to_class_key(name.rstrip(".;!")) == to_class_key(text.rstrip(".;!"))]
    mapping = f"{sanitize_text(text)}={sanitize_text(matches[0]) if matches else 'CLASS'}"
    return t"If it is another name for a class, pass {Parameter('label_map', mapping)}, once for each such name."


def parse_class_indices(column: RawColumn, label: LabelSpec) -> NDArray[Any]:
    """Return the index among the classes of `label` of each cell of `column`, or -1 for an unlabelled row."""
    return _encode_classes(_parse_label_values(column), label)


def _encode_classes(values: _LabelValues, label: LabelSpec) -> NDArray[Any]:
    class_keys = [to_class_key(text) for text in label.classes]
    if len(set(class_keys)) < len(class_keys):
        raise values.column.build_error(
            "two of the run's classes differ only in letter case or formatting, so a table cannot distinguish them. "
            "Fit the model again with other labels."
        )
    present_keys = [key for key in values.texts_by_key if key in class_keys or key not in NUMERIC_MISSING_MARKERS]
    indices_by_key = {key: _match_class(key, class_keys, present_keys) for key in present_keys}
    if unknown_keys := [key for key in present_keys if indices_by_key[key] is None]:
        # Prefer to report a value that is invalid by itself over one that only mixes two standard pairs.
        invalid_keys = [key for key in unknown_keys if _match_class(key, class_keys) is None] or unknown_keys
        class_names = ", ".join(map(format_quoted, label.classes[:10]))
        raise values.column.build_cell_error(
            values.find_first_row(invalid_keys[:1]),
            t"is not one of the label's classes ({class_names}). "
            t"{_build_label_map_remedy(values.texts_by_key[invalid_keys[0]], label.classes)} {_CELL_REMEDY}",
        )
    class_indices = [indices_by_key.get(key, -1) for key in values.keys]
    return np.array(class_indices, choose_integer_dtype(len(class_keys))).take(values.codes)
