"""Metadata about tables. The Structs that entries store contain no cell value except the label's classes."""

from datetime import date
from decimal import Decimal
from typing import Literal

from msgspec import Struct

type Task = Literal["binary", "multiclass", "regression", "clustering", "projection"]
type LabelMap = tuple[tuple[str, str], ...]  # A label value, and the class that it denotes.
type SourceFormat = Literal["csv", "xlsx", "xlsb", "xls", "ods", "parquet", "sas7bdat", "dta", "frame", "array"]
type Compression = Literal["gzip", "zip", "zstd", "bzip2", "xz"]

WORKBOOK_FORMATS = ("xlsx", "xlsb", "xls", "ods")
READER_VERSION = 2


class ReadOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The user's overrides of the reader's detection."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    no_header: bool = False
    sheet: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    label_map: LabelMap = ()


class SourceMetadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings with which a source was read. A field that does not apply to `format` is None.

    `footer` has the lines of notes below the table, which were skipped. `reader_version` identifies the reader's rules,
    so that a recorded file is read again with the same result.
    """

    format: SourceFormat
    file_name: str | None = None
    file_sha256: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    options: ReadOptions = ReadOptions()
    compression: Compression | None = None
    footer: tuple[str, ...] = ()
    reader_version: int = 1

    def has_same_file(self, other: SourceMetadata | None) -> bool:
        return other is not None and self.file_sha256 is not None and self.file_sha256 == other.file_sha256

    @property
    def is_headerless(self) -> bool:
        return self.format in ("csv", *WORKBOOK_FORMATS) and self.header_row is None


class ColumnSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one input column is parsed, in the training data and in all inference data.

    A "number" is exact and a "category" is case-insensitive. A "float" or a "text" is passed unchanged to a model
    that does its own preprocessing. `rounded_to` is the number of decimal places to which floats were rounded on load.
    """

    name: str
    kind: Literal["number", "category", "float", "text"]
    rounded_to: int | None = None


class LabelSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Class i is `classes[i]`: for a binary label, the negative class and then the positive. Regression has none."""

    column: str
    classes: tuple[str, ...] = ()


class ExcludedColumn(Struct, frozen=True):
    column: str
    reason: Literal["identifier", "date", "empty", "ignored", "not_selected", "weight", "exposure"]


class PreprocessingStep(Struct, frozen=True):
    """One fitted step. `count` is the categories of "one_hot", the cells imputed by "median", and otherwise 0."""

    column: str
    kind: Literal["one_hot", "median", "standardize"]
    count: int


class UnseenCategories(Struct, frozen=True):
    """Counts the categories of inference data that training did not contain. Their one-hot features are all 0."""

    column: str
    categories: int
    rows: int


class DateSplit(Struct, frozen=True, kw_only=True):
    """The holdout is the rows whose date in `column` is on or after `cutoff`.

    `mask_sha256` is the digest of one bit for each used row, which is set for a holdout row. The dates are not stored.
    """

    column: str
    cutoff: date
    mask_sha256: str


class DataMetadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`rows` counts the rows used, including the holdout. `steps` and `unseen` describe the encoding of those rows.

    `sparse` is True if `train` gave the estimator a CSR matrix, as every later use of the run then does.
    """

    reading: SourceMetadata
    table_sha256: str
    rows: int
    positives: int | None = None
    unlabelled_rows: int = 0
    columns: tuple[ColumnSpec, ...] = ()
    label: LabelSpec | None = None
    id_column: str | None = None
    left_out: tuple[ExcludedColumn, ...] = ()
    holdout: Decimal | None = None
    holdout_rows: int = 0
    steps: tuple[PreprocessingStep, ...] = ()
    unseen: tuple[UnseenCategories, ...] = ()
    sparse: bool = False
    split: DateSplit | None = None
    weight_column: str | None = None
    exposure_column: str | None = None


class ColumnEncoding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A categorical column has `categories`. A number becomes (value or `median` - `centre`) × `factor`, exactly."""

    column: str
    categories: tuple[str, ...] | None = None
    median: Decimal | None = None
    centre: Decimal | None = None
    factor: Decimal | None = None


class Encoding(Struct, frozen=True):
    """The mapping from columns to features, fitted on the training rows. It has cell values, so it is a blob."""

    columns: tuple[ColumnEncoding, ...]

    def list_feature_names(self) -> list[str]:
        names: list[str] = []
        for encoding in self.columns:
            if encoding.categories is None:
                names.append(encoding.column)
            else:
                names += (f"{encoding.column}={category}" for category in encoding.categories)
        return names


class Overlap(Struct, frozen=True, kw_only=True):
    """`matches` rows equal a training row. `rows` of them count as overlap, because coincidence cannot explain them."""

    method: Literal["id", "values", "table"]
    rows: int
    matches: int
    expected_by_chance: float


class ColumnDrift(Struct, frozen=True):
    column: str
    psi: float
