"""The description of a model file that `export --model-only` wrote."""

from decimal import Decimal

from ledger.documents.data_provenance import Preprocessing
from ledger.documents.json_struct import IsoDate, JsonStruct


class ModelExport(JsonStruct, frozen=True, kw_only=True):
    """A native model file, and what it lacks.

    `entry` is the number of the entry that records `sha256`, or None if the file was built from that run's recorded
    weights. The file has neither the `preparation` of `train`, nor the Pipeline steps in `omitted_steps`, nor the
    `threshold` in force on `as_of`. `features` are its inputs in order, and `classes` the run's classes by index.
    """

    run: int
    file: str
    format: str
    size: int
    sha256: str
    entry: int | None
    loader: str
    preparation: Preprocessing | None
    features: list[str] | None
    omitted_steps: list[str]
    classes: list[str]
    exposure_column: str | None
    threshold: Decimal | None
    as_of: IsoDate
    may_hold_rows: bool
