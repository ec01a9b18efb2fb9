"""Converts the arguments of the public API to the types that actions take."""

import re
from collections.abc import Mapping
from datetime import date
from numbers import Number
from typing import Any

from ledger.core.arguments import to_list, validate_bool, validate_int, validate_name
from ledger.errors import InputError, Parameter
from ledger.options import Day, RunNumber, TableOptions, TableSource
from ledger.schema.table_metadata import LabelMap, ReadOptions
from ledger.state.fiscal_calendar import parse_date
lazy from ledger.actions.inference_data import DataRequest


def parse_run_number(run: RunNumber, parameter: str = "run") -> int:
    """Return the number of `run`, which is a positive integer or a Run."""
    return validate_int(run, parameter)


def parse_run_or_name(value: RunNumber | str, parameter: str = "run") -> int | str:
    """Return `value` as the number of a run, or unchanged if it is text that does not consist of digits."""
    if isinstance(value, str):
        if not value.isdecimal():
            return value
        value = int(value.lstrip("0")[:20] or "0")  # 20 digits exceed any run number, and `int` rejects thousands.
    return parse_run_number(value, parameter)


def parse_optional_run_number(run: RunNumber | None) -> int | None:
    return None if run is None else parse_run_number(run)


def parse_optional_date(value: Day | None, parameter: str) -> date | None:
    return None if value is None else parse_date(value, parameter)


def check_option_names(options: Mapping[str, object], declaration: Any) -> None:
    """Raise InputError if `options` has a key that the TypedDict `declaration` lacks."""
    if unknown_names := options.keys() - declaration.__optional_keys__:
        raise InputError(t"There is no option {Parameter(min(unknown_names))}. Check its spelling.")


def parse_read_options(options: TableOptions, declaration: Any = TableOptions) -> ReadOptions:
    """Check `options` against the TypedDict `declaration`, and return the table reader's part of them."""
    check_option_names(options, declaration)
    values: dict[str, Any] = {
        name: value for name, value in options.items() if name in TableOptions.__optional_keys__ and value is not None
    }
    values |= {name: str(values[name]) for name in values.keys() & {"separator", "decimal", "encoding", "sheet"}}
    if "header_row" in values:
        values["header_row"] = validate_int(values["header_row"], "header_row")
    values["no_header"] = validate_bool(values.get("no_header"), "no_header")
    values["categorical"] = tuple(map(str, to_list(values.get("categorical"))))
    values["missing"] = tuple(_format_cell_value(value, "missing") for value in to_list(values.get("missing")))
    values["label_map"] = _parse_label_map(values.get("label_map"))
    return ReadOptions(**values)


def _format_cell_value(value: object, parameter: str) -> str:
    if not isinstance(value, str | Number):
        raise InputError(t"{Parameter(parameter)} must contain text or numbers, got {value!r:.40}.")
    return validate_name(text, parameter) if (text := str(value).strip()) else ""


def _parse_label_map(label_map: object) -> LabelMap:
    """Return the pairs of `label_map`, a mapping, pairs or FROM=TO strings. The = of a label like <=50K is no split."""
    if isinstance(label_map, Mapping):
        pairs: list[Any] = list(label_map.items())
    else:
        items = to_list(label_map)
        pairs = [item if isinstance(item, tuple) else re.split(r"(?<![<>])=", str(item), maxsplit=1) for item in items]
    targets: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2:
            raise InputError(
                t"{Parameter('label_map')} must have the form FROM=TO, got {'='.join(map(str, pair))!r:.40}."
            )
        source, target = (_format_cell_value(value, "label_map") for value in pair)
        if targets.setdefault(source, target) != target:
            raise InputError(t"{Parameter('label_map')} maps {source!r:.40} twice. Omit one.")
    return tuple(targets.items())


def build_data_request(
    data: TableSource, options: TableOptions, declaration: Any = TableOptions, **columns: Any
) -> DataRequest:
    """Return a request for the table `data`, with the column roles that `options` and `columns` name."""
    columns |= {name: value for name, value in options.items() if name in ("id", "label", "positive", "scores")}
    return DataRequest(source=data, options=parse_read_options(options, declaration), **columns)
