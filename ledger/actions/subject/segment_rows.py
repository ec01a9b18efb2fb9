"""The single decisions of one segment as a `RowSet`, and the segments that grow while an erasure is planned."""

import copy
from collections.abc import Callable, Iterator
from typing import override

from ledger.actions.decisions.case_lines import build_case_table, decode_lines, remove_cases
from ledger.actions.subject.row_sets import TableRows
from ledger.core.vectors import Mask
from ledger.schema.decision_segments import CASES_ROLE, DecisionEntry
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import DataMetadata, SourceMetadata
from ledger.state.ledger_state import LedgerState
from ledger.state.use import list_model_runs
from ledger.store.blobs import Blob


class SegmentRows(TableRows):
    """The cases in `content`, the blob of `segment`. `entry_numbers` has the entry that recorded each."""

    def __init__(self, content: bytes, started: RunStarted, segment: DecisionEntry, identifier: str) -> None:
        lines = decode_lines(content)
        table, outputs = build_case_table(started, segment.body, [case for line in lines for case in line.cases])
        super().__init__(copy.replace(table, inputs=(*table.inputs, outputs)))
        self.entry_numbers = [line.entry for line in lines for _ in line.cases]
        self._content, self._identifier = content, identifier

    @override
    def build_blob(self, mask: Mask) -> Blob:
        """`mask` must select the rows that do not have the identifier."""
        return Blob.from_content(remove_cases(self._content, self._identifier)[0], "rows")


def describe_segment(started: RunStarted, ref: BlobRef) -> DataMetadata:
    """Return the metadata by which the blob `ref` of single decisions is searched like a table."""
    exposure_column = started.data.exposure_column if started.data else None
    reading = SourceMetadata(format="frame")
    return DataMetadata(reading=reading, table_sha256=ref.sha256, rows=0, exposure_column=exposure_column)


def index_segment_blobs(state: LedgerState, model: str) -> dict[int, tuple[AnyEntry, BlobRef]]:
    """Return the last entry and the retained blob of each segment of `model`, by that entry's number."""
    return {
        entry.number: (entry, ref)
        for run in list_model_runs(state, model)
        for entry, role, ref in run.iter_retained_blobs()
        if role == CASES_ROLE
    }


def iter_segment_replacements(
    segments: list[tuple[AnyEntry, BlobRef]], identifier: str, load_blob: Callable[[BlobRef], bytes | None]
) -> Iterator[tuple[AnyEntry, BlobRef, Blob, int]]:
    """Yield each of `segments` that has cases of `identifier`, with its replacement and the number of those cases."""
    for entry, ref in segments:
        content, row_count = remove_cases(load_blob(ref) or b"", identifier)
        if row_count:
            yield entry, ref, Blob.from_content(content, "rows"), row_count
