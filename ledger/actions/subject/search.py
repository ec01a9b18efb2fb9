"""Finds one person's rows in the stored tables, and the text that mentions their identifier."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, cast

import msgspec
import numpy as np

from ledger.actions.subject.row_sets import ArrayRows, RowSet, TableRows
from ledger.actions.subject.segment_rows import SegmentRows, describe_segment
from ledger.audit.verified_view import VerifiedView
from ledger.backends.stored_run import StoredRun
from ledger.core.normalization import normalize_text
from ledger.core.vectors import Mask
from ledger.schema.decision_segments import CASES_ROLE, DecisionEntry
from ledger.schema.entry import AnyEntry, BlobRef
from ledger.schema.table_metadata import DataMetadata
from ledger.state.attachments import list_attachments
from ledger.state.run_state import RunState
from ledger.tables.snapshot import load_table

# Shorter text occurs inside other text by coincidence.
MIN_DISTINCTIVE_LENGTH = 4
_GENERATED_FIELDS = frozenset({"kind", "software", "environment", "key", "origin", "changes", "line_sha256"})

type Cause = Literal["no_identifiers", "rows_erased", "attachment", "class_name", "other_row", "shared_blob"]


@dataclass(frozen=True)
class Exclusion:
    """Why the blob or the field `role` of entry number `entry` cannot be searched, or cannot be erased."""

    run: int
    entry: int
    role: str
    cause: Cause


@dataclass(frozen=True)
class Mention:
    """The identifier occurs in `field` of `entry`. `text` is that field's value, or None if it is a blob."""

    entry: AnyEntry
    field: str
    text: str | None


@dataclass(frozen=True, eq=False)
class StoredTable:
    """The retained blob `ref` with `role` in `entry` of `run`, which holds the rows that `metadata` describes."""

    run: RunState
    entry: AnyEntry
    role: str
    ref: BlobRef
    metadata: DataMetadata

    @property
    def is_training(self) -> bool:
        return self.entry.number == self.run.started.number


class IdentifierPattern:
    """Matches `identifier` as a whole word in any letter case, but not as a part of a decimal number."""

    def __init__(self, identifier: str) -> None:
        self._pattern = re.compile(rf"(?<![^\W_])(?<!\d\.){re.escape(normalize_text(identifier))}(?![^\W_]|\.\d)")

    def matches_text(self, text: str) -> bool:
        return self._pattern.search(normalize_text(text)) is not None


def get_source_key(metadata: DataMetadata) -> tuple[object, ...]:
    """Return a key that two tables share only if a row number denotes the same source row in both."""
    reading = metadata.reading
    return (reading.file_sha256, reading.sheet, reading.header_row) if reading.file_sha256 else (metadata.table_sha256,)


class RowSearch:
    """The rows of `identifier` in the tables of `view`. It retains a mask for each blob, but no table."""

    def __init__(self, view: VerifiedView, identifier: str) -> None:
        self.view, self.identifier = view, identifier
        self.tables = [
            StoredTable(run, entry, role, ref, metadata)
            for run in view.state.runs.values()
            for entry, role, ref in run.iter_retained_blobs()
            if role in ("table", "inputs", CASES_ROLE)
            if (
                metadata := describe_segment(run.started.body, ref)
                if role == CASES_ROLE
                else getattr(entry.body, "data", None)
            )
        ]
        self._id_columns = {normalize_text(name) for table in self.tables if (name := table.metadata.id_column)}
        self._masks: dict[str, Mask | None] = {}

    def load_rows(self, table: StoredTable) -> RowSet:
        content = StoredRun(self.view, table.run.number).load_blob(table.role, table.entry)
        if table.role == CASES_ROLE:
            return SegmentRows(content, table.run.started.body, cast("DecisionEntry", table.entry), self.identifier)
        return TableRows(load_table(content)) if table.role == "table" else ArrayRows(content, self._id_columns)

    def match_tables(self, tables: Iterable[StoredTable]) -> dict[StoredTable, Mask | None]:
        """Return which rows of each of `tables` are the person's, or None for a table where that is unknown.

        A table without identifiers is matched by row number if another of `tables` has them for the same source.
        """
        masks = {table: self._match_identifier(table) for table in tables}
        anonymous_tables = [table for table, mask in masks.items() if mask is None and table.role == "table"]
        source_keys = {get_source_key(table.metadata) for table in anonymous_tables}
        numbers_by_source = defaultdict[tuple[object, ...], list[int]](list)
        for table, mask in masks.items():
            key = get_source_key(table.metadata)
            if mask is not None and table.role == "table" and key in source_keys and mask.any():
                numbers_by_source[key] += self.load_rows(table).row_numbers[mask].tolist()
        for table in anonymous_tables:
            if row_numbers := numbers_by_source.get(get_source_key(table.metadata)):
                masks[table] = np.isin(self.load_rows(table).row_numbers, row_numbers)
        return masks

    def _match_identifier(self, table: StoredTable) -> Mask | None:
        if table.ref.sha256 not in self._masks:
            self._masks[table.ref.sha256] = self.load_rows(table).match_identifier(self.identifier)
        return self._masks[table.ref.sha256]


def find_mentions(view: VerifiedView, identifier: str) -> list[Mention]:
    """Return the text in any entry, issued report or uncompressed attachment that mentions `identifier`."""
    pattern, state = IdentifierPattern(identifier), view.state
    mentions: list[Mention] = []
    for entry in state.entries:
        body = msgspec.to_builtins(entry.body, builtin_types=(Decimal, date, datetime))
        texts = [("actor", entry.actor), *_iter_text_fields(body, "")]
        mentions += (Mention(entry, field, text) for field, text in texts if pattern.matches_text(text))
    documents = [(entry, "report", entry.blobs["report"]) for entry in state.ledger_entries if "report" in entry.blobs]
    documents += ((item.entry, "attachment", item.blob) for item in list_attachments(state) if not item.erasure)
    for entry, role, ref in documents if len(identifier) >= MIN_DISTINCTIVE_LENGTH else ():
        if pattern.matches_text((view.load_blob(ref) or b"").decode(errors="replace")):
            mentions.append(Mention(entry, role, None))
    return sorted(mentions, key=lambda mention: mention.entry.number)


def _iter_text_fields(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of each string in `value`, except those that trainledger generates."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key in value if path else sorted(value.keys() - _GENERATED_FIELDS):
            yield from _iter_text_fields(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_text_fields(item, path)
