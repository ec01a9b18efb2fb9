"""Opens an MLflow tracking store for reading.

MLflow's client creates a missing store and migrates an old one in place, so it never gets write access to the source.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import SQLAlchemyError

from ledger.core.paths import expand_path
from ledger.core.redaction import redact_secrets
from ledger.errors import InputError, Parameter, StorageError
from ledger.options import Address

_CLIENT_ENVIRONMENT = frozendict(
    MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_CONFIGURE_LOGGING="false"
)
# With MLflow's default of 7, a mistyped URL fails after four minutes.
_DEFAULT_ENVIRONMENT = frozendict(MLFLOW_HTTP_REQUEST_MAX_RETRIES="2")
_URI = Parameter("tracking_uri")


class TrackingStore(NamedTuple):
    """`client` is an `MlflowClient`. `name` identifies the store without credentials or local directories."""

    client: Any
    name: str


@contextmanager
def open_tracking_store(tracking_uri: Address) -> Iterator[TrackingStore]:
    """Yield the existing store at `tracking_uri`, with MLflow's telemetry disabled.

    Raises:
        InputError: MLflow is not installed, or `tracking_uri` is not an MLflow store.
        StorageError: The store cannot be read, at any point of the block.
    """
    uri = os.fspath(tracking_uri) if isinstance(tracking_uri, os.PathLike) else tracking_uri
    if not isinstance(uri, str) or not uri.strip() or not uri.isprintable():
        raise InputError(t"{_URI} must be a path or a URL, such as sqlite:///mlflow.db.")
    with ExitStack() as stack:
        stack.enter_context(_set_environment({**_DEFAULT_ENVIRONMENT, **os.environ, **_CLIENT_ENVIRONMENT}))
        try:
            from mlflow import MlflowClient, MlflowException
        except ImportError:
            raise InputError('Importing requires the mlflow extra: pip install ".[mlflow]" in a clone.') from None
        try:
            client_uri, name = _prepare_source(uri, stack)
            yield TrackingStore(MlflowClient(client_uri), name)
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ValueError, ImportError) as error:
            cause = redact_secrets(" ".join(str(getattr(error, "orig", error)).split()))
            raise StorageError(
                t"The MLflow store in {_URI} cannot be read: {cause.rstrip('.'):.400}. Runs that were imported are "
                t"kept, and the same command continues after them."
            ) from None


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name, value in variables.items() if os.environ.get(name) != value}
    os.environ.update({name: variables[name] for name in previous_values})
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _prepare_source(uri: str, stack: ExitStack) -> tuple[str, str]:
    """Return the URI for MLflow's client and the name of the store. `stack` removes temporary files."""
    if "://" not in uri and not uri.startswith("file:"):
        return _prepare_path(expand_path(uri, "tracking_uri"), stack)
    parts = urlsplit(uri)
    scheme = parts.scheme.partition("+")[0]
    if scheme == "file":
        return _prepare_path(Path.from_uri(uri) if parts.path.startswith("/") else Path(parts.path), stack)
    if scheme == "sqlite":
        return _prepare_path(Path(make_url(uri).database or ""), stack)
    if scheme in ("http", "https"):
        return uri, f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if scheme == "postgresql":
        url = make_url(uri)
        options = " ".join((*url.normalized_query.get("options", ()), "-c default_transaction_read_only=on"))
        read_only_uri = url.update_query_dict({"options": options}).render_as_string(hide_password=False)
        name = f"postgresql://{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"
        _require_mlflow_tables(read_only_uri, name)
        return read_only_uri, name
    raise InputError(
        t'{_URI} must be a path, or a file, sqlite, postgresql, http or https URL, got the scheme "{scheme:.40}". '
        t"For another database, pass the URL of its MLflow server."
    )


def _prepare_path(path: Path, stack: ExitStack) -> tuple[str, str]:
    path = path.resolve()
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainledger-mlflow-")))
    if path.is_file():
        source_uri, copy_path = f"{path.as_uri()}?mode=ro", directory / "mlflow.db"
        with closing(sqlite3.connect(source_uri, uri=True)) as source, closing(sqlite3.connect(copy_path)) as copy:
            source.backup(copy)
        _require_mlflow_tables(f"sqlite:///{copy_path}", path.name)
        # MLflow caches its engines forever, and a pool would keep the copy open.
        stack.enter_context(_set_environment({"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}))
        return f"sqlite:///{copy_path}", path.name
    if not (experiment_directories := [metadata.parent for metadata in path.glob("*/meta.yaml")]):
        raise InputError(t'{_URI} must be an existing SQLite file or mlruns directory, got "{path}".')
    if (path / ".trash").is_dir():
        return path.as_uri(), path.name
    for experiment_directory in experiment_directories:  # MLflow creates a missing .trash, so give it another root.
        (directory / experiment_directory.name).symlink_to(experiment_directory)
    return directory.as_uri(), path.name


def _require_mlflow_tables(uri: str, name: str) -> None:
    if not {"experiments", "runs"} <= set(inspect(create_engine(uri, poolclass=NullPool)).get_table_names()):
        raise InputError(t'{_URI} must be an MLflow store, but "{name}" has none of its tables.')
