"""The out-of-time holdout: the rows dated on or after a cutoff."""

from datetime import date
from hashlib import sha256

import numpy as np

from ledger.core.vectors import Mask
from ledger.errors import InputError, Parameter
from ledger.schema.table_metadata import DateSplit
from ledger.tables.parsing.dates import parse_dates
from ledger.tables.quoting import format_quoted
from ledger.tables.readers.raw_table import RawColumn
from ledger.tables.table_builder import RowSelection


def split_by_date(rows: RowSelection, column: RawColumn, cutoff: date) -> tuple[Mask, DateSplit]:
    """Return which of the used `rows` have a date on or after `cutoff` in `column`, and the split for an entry.

    Raises:
        InputError: A cell is not a date, one side of `cutoff` has no row, or a class has no row before it.
    """
    dates = parse_dates(rows.get_used_column(column))
    holdout_mask, parameter = dates >= np.datetime64(cutoff), Parameter("cutoff")
    if holdout_mask.all() or not holdout_mask.any():
        raise InputError(
            t"{parameter} {cutoff} leaves no row to {'train' if holdout_mask.any() else 'test'} on: the dates in "
            t"{column.location} are from {dates.min()} to {dates.max()}. Pass a date within them."
        )
    if rows.label and rows.class_indices is not None:
        row_counts = np.bincount(rows.class_indices[~holdout_mask], minlength=len(rows.label.classes))
        if not row_counts.all():
            raise InputError(
                t"{parameter} {cutoff} leaves no row of the class "
                t"{format_quoted(rows.label.classes[row_counts.argmin()])} to train on. Pass a later date."
            )
    digest = sha256(np.packbits(holdout_mask, bitorder="little").tobytes()).hexdigest()
    return holdout_mask, DateSplit(column=column.name, cutoff=cutoff, mask_sha256=digest)
