"""The blob of a segment: one line of JSON for each `decided` entry, with the cases of that entry."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ledger.backends.base import Capability
from ledger.backends.registry import has_capability
from ledger.errors import EvidenceError
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.run_entries import CasesDecided
from ledger.schema.table_metadata import ColumnSpec
from ledger.tables.arrays import to_string_array
from ledger.tables.case_cells import Cell, build_column
from ledger.tables.parsing.text_columns import to_id_key
from ledger.tables.table import Column, Table, TextColumn


class StoredCase(Struct, array_like=True, gc=False):
    """`row` is the position of the case in its entry, from 1. `output` is its score or its prediction."""

    row: int
    id: str
    output: str
    exposure: float | None
    cells: list[Cell]

    def measure_size(self) -> int:
        """Return the number of bytes that the case takes in a line."""
        return len(_ENCODER.encode(self))


class CaseLine(Struct, gc=False):
    """The random `salt` keeps the digest in the entry from confirming a guess of an erased case."""

    entry: int
    salt: str
    cases: list[StoredCase]


_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(CaseLine)


def encode_line(cases: list[StoredCase], entry_number: int) -> bytes:
    """Return the line of `cases`, with a new salt and a line feed."""
    return _ENCODER.encode(CaseLine(entry_number, secrets.token_hex(16), cases)) + b"\n"


def decode_lines(content: bytes) -> list[CaseLine]:
    """Return the lines of `content`, or raise EvidenceError if one is malformed."""
    try:
        return _DECODER.decode_lines(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EvidenceError(f"A stored line of decisions is malformed: {error}.") from None


def iter_matching_lines(content: bytes, identifier: str) -> Iterator[tuple[slice, CaseLine, list[StoredCase]]]:
    """Yield the position in `content` of each line with a case of `identifier`, the line, and those cases."""
    key = to_id_key(identifier)
    needle, end = _ENCODER.encode(key.encode(errors="replace").decode())[:-1], 0  # The key of "12.0" is "12".
    while (offset := content.find(needle, end)) >= 0:
        start, end = content.rfind(b"\n", 0, offset) + 1, content.find(b"\n", offset) + 1 or len(content)
        for line in decode_lines(content[start:end]):
            if cases := [case for case in line.cases if case.id.startswith(key) and to_id_key(case.id) == key]:
                yield slice(start, end), line, cases


def remove_cases(content: bytes, identifier: str) -> tuple[bytes, int]:
    """Return `content` without the cases of `identifier`, and their number. A changed line gets a new salt."""
    parts, offset, count = [], 0, 0
    for position, line, cases in iter_matching_lines(content, identifier):
        parts.append(content[offset : position.start])
        if other_cases := [case for case in line.cases if case not in cases]:
            parts.append(encode_line(other_cases, line.entry))
        offset, count = position.stop, count + len(cases)
    remainder = b"".join([*parts, content[offset:]])
    if count and remainder.count(b"\n") == 1:  # The segment's first line alone would have the segment's own key.
        [line] = decode_lines(remainder)
        return encode_line(line.cases, line.entry), count
    return remainder, count


def list_input_specs(started: RunStarted, body: CasesDecided) -> tuple[ColumnSpec, ...]:
    """Return the columns whose cells the cases of `body` have. There are none if their scores were supplied."""
    return started.data.columns if started.data and body.scores_column is None else ()


def build_input_table(specs: Sequence[ColumnSpec], cases: Sequence[StoredCase]) -> Table:
    """Return the inputs and the exposures of `cases`. A case without an exposure has one unit."""
    exposures = [case.exposure for case in cases]
    has_exposures = any(exposure is not None for exposure in exposures)
    return Table(
        tuple(build_column(spec, [case.cells[index] for case in cases]) for index, spec in enumerate(specs)),
        np.array([case.row for case in cases], np.int64),
        exposures=np.array([exposure or 1.0 for exposure in exposures]) if has_exposures else None,
    )


def build_case_table(started: RunStarted, body: CasesDecided, cases: Sequence[StoredCase]) -> tuple[Table, Column]:
    """Return the stored `cases` of the segment of `body` as a table with identifiers, and their outputs."""
    kind: Any = "number" if has_capability(started, Capability.EXACT_ARITHMETIC) else "float"
    name = "score" if started.task == "binary" else "prediction"
    output_spec = ColumnSpec(name=name, kind="text" if started.task == "multiclass" else kind)
    try:
        table = build_input_table(list_input_specs(started, body), cases)
        outputs = build_column(output_spec, [case.output for case in cases])
    except IndexError, ValueError, ArithmeticError:
        raise EvidenceError("A stored decision does not have the columns of its run.") from None
    identifiers = [case.id for case in cases]
    keys = (to_id_key(text) if text.endswith((".0", ",0")) else text for text in identifiers)
    id_name = (started.data and started.data.id_column) or "id"
    ids = TextColumn(id_name, np.arange(len(cases)), to_string_array(identifiers), to_string_array(keys))
    return Table(table.inputs, table.row_numbers, ids=ids, exposures=table.exposures), outputs
