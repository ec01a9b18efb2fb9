"""`train`: reads a table, and records a run of the backend that provides the chosen algorithm."""

import copy
from collections.abc import Mapping
from pathlib import Path

from ledger.actions.backend_runner import execute_plan
from ledger.actions.pricing_checks import validate_label_domain, validate_weight_options
from ledger.actions.run_lifecycle import format_exception
from ledger.actions.session import Session
from ledger.backends.inputs.training_data import TableData
from ledger.backends.registry import get_algorithm_backend
from ledger.backends.run_plan import RunConfig
from ledger.backends.workers import WorkerDiedError
from ledger.core.arguments import to_list, validate_bool, validate_model_name, validate_optional_text
from ledger.core.decimals import parse_decimal
from ledger.core.normalization import normalize_text
from ledger.core.tags import validate_tags
from ledger.errors import InputError, Parameter
from ledger.options import EpochCallback, Params, TableSource, TrainOptions
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.table_metadata import DataMetadata, ReadOptions, SourceMetadata
from ledger.schema.training_metadata import InitialState
from ledger.state.fiscal_calendar import parse_date
from ledger.store.blobs import Blob
from ledger.tables.training_table import ColumnSelection, PreparedTable, prepare_table
from ledger.tlog.canonical_json import encode_canonical
lazy from ledger.backends.sklearn.feature_layout import configure_sparse_input
lazy from ledger.tables.readers.sources import STANDARD_INPUT_NAME
lazy from ledger.tables.snapshot import dump_table

DEFAULT_ALGORITHM = "perceptron"


def train_model(
    session: Session,
    source: TableSource,
    options: TrainOptions,
    read_options: ReadOptions,
    on_progress: EpochCallback | None,
    *,
    parent_run: int | None = None,
    parent_data: DataMetadata | None = None,
) -> int:
    """Train on the table in `source`, and return the number of the recorded run.

    Args:
        session: The ledger and the actor.
        source: A file or a DataFrame.
        options: The options that the caller passed. A value may be None.
        read_options: The validated overrides for the table reader.
        on_progress: Called as epochs complete, by a backend that reports them.
        parent_run: The run that this one retrains.
        parent_data: The table of that run, whose input columns are the default features.

    Raises:
        InputError: An option or the table is invalid, and nothing is recorded. Also if the backend's library
            rejects the data during the fit; the run is then recorded as failed.
    """
    session.store.has_ledger()  # Rejects a file that is not a ledger before the table is read, which can be slow.
    algorithm = normalize_text(str(options.get("algorithm", DEFAULT_ALGORITHM)))
    options = _validate_types(options)
    backend = get_algorithm_backend(algorithm)
    config = backend.configure_run(algorithm, options, source)
    validate_weight_options(algorithm, config)
    prepared = _prepare_table(source, algorithm, config, read_options, parent_data)
    validate_label_domain(algorithm, prepared, config.variance_power)
    metadata, encoding = prepared.metadata, prepared.encoding
    if config.estimator is not None:
        row_count = metadata.rows - metadata.holdout_rows
        is_sparse = configure_sparse_input(config.estimator, encoding, row_count, options.get("params") or ())
        prepared = copy.replace(prepared, metadata=copy.replace(metadata, sparse=is_sparse))
    started = copy.replace(_build_start(algorithm, config, prepared), parent_run=parent_run)
    blobs = {
        "table": Blob.from_content(dump_table(prepared.table), "rows"),
        "encoding": Blob.from_content(encode_canonical(encoding), "model"),
    }
    plan = backend.plan_run(started, TableData(started, prepared.table, encoding), config)
    try:
        return execute_plan(session, backend, plan, blobs, on_progress)
    except (MemoryError, WorkerDiedError) as error:
        cause = error if isinstance(error, WorkerDiedError) else "It ran out of memory."
        raise InputError(
            f"{algorithm} failed, and the run is recorded as failed. {cause} Use fewer rows or columns, or a machine "
            "with more memory."
        ) from error
    except backend.data_errors as error:
        raise InputError(f"{algorithm} failed, and the run is recorded as failed. {format_exception(error)}") from error


def validate_params(params: object) -> Params:
    """Return the argument `params`, which must be a mapping by parameter name. None is an empty one."""
    if params is not None and not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
        raise InputError(t'{Parameter("params")} must be a dict by parameter name, such as {{"max_iter": 200}}.')
    return params or {}


def _validate_types(options: TrainOptions) -> TrainOptions:
    """Return `options` with its flags as bools. Each other option is validated where it is used."""
    validate_params(options.get("params"))
    standardize = options.get("standardize")
    if (options.get("split_by") is None) != (options.get("cutoff") is None):
        raise InputError(t"Pass {Parameter('split_by')} and {Parameter('cutoff')} together.")
    if options.get("split_by") is not None and options.get("holdout") is not None:
        raise InputError(t"Pass either {Parameter('holdout')} or {Parameter('split_by')}, not both.")
    return options | {
        "tags": validate_tags(options.get("tags")),
        "shuffle": validate_bool(options.get("shuffle"), "shuffle"),
        "standardize": None if standardize is None else validate_bool(standardize, "standardize"),
    }


def _prepare_table(
    source: TableSource, algorithm: str, config: RunConfig, read_options: ReadOptions, parent_data: DataMetadata | None
) -> PreparedTable:
    options = config.options
    holdout = None if (fraction := options.get("holdout")) is None else parse_decimal(fraction, "holdout")
    if holdout is not None and not 0 < holdout < 1:
        raise InputError(t"{Parameter('holdout')} must be a fraction above 0 and below 1, such as 0.2, got {fraction}.")
    cutoff = None if (day := options.get("cutoff")) is None else parse_date(day, "cutoff")
    if (holdout or cutoff) and config.task in ("clustering", "projection"):
        parameter = Parameter("holdout" if holdout else "split_by")
        raise InputError(t"{algorithm} has no label, so there are no errors to measure. Omit {parameter}.")
    selection = ColumnSelection(
        task=config.task,
        label=options.get("label"),
        positive=None if (positive := options.get("positive")) is None else str(positive),
        features=to_list(options.get("features")),
        ignore=to_list(options.get("ignore")),
        id=options.get("id"),
        split_by=options.get("split_by"),
        cutoff=cutoff,
        parent=parent_data,
        weight=options.get("weight"),
        exposure=options.get("exposure"),
    )
    if (standardize := options.get("standardize")) is None:
        standardize = config.standardize
    return prepare_table(source, selection, read_options, holdout=holdout, seed=config.seed, standardize=standardize)


def _get_file_stem(source: SourceMetadata) -> str:
    """Return the name of the file `source` without its extensions: "claims" for claims.csv.gz."""
    if source.file_name in (None, STANDARD_INPUT_NAME):
        return "unnamed"
    stem = Path(str(source.file_name)).stem
    return Path(stem).stem if source.compression else stem


def _build_start(algorithm: str, config: RunConfig, prepared: PreparedTable) -> RunStarted:
    """Return the start entry body with the fields that do not depend on the backend."""
    options, stem = config.options, _get_file_stem(prepared.metadata.reading)
    return RunStarted(
        model=validate_model_name(options.get("model") or (f"model-{stem}" if stem.isdecimal() else stem)),
        algorithm=algorithm,
        source="train",
        task=prepared.task,
        start=InitialState(learning_rate_basis="unknown", weights_basis="unknown"),
        software={},
        note=validate_optional_text(options.get("note"), "note"),
        tags=validate_tags(options.get("tags")),
        data=prepared.metadata,
        seed=config.seed,
        row_order="shuffled" if options.get("shuffle") else "file",
    )
