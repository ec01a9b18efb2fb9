"""The one function that loads a run's model, so that no model scores differently after a library upgrade."""

import sys

from ledger.backends.model import Model
from ledger.backends.registry import get_backend
from ledger.backends.stored_run import StoredRun
from ledger.core.logger import logger
from ledger.core.software_versions import (
    VersionChanges,
    compare_software_versions,
    get_distribution,
    is_plain_version,
    parse_minor_version,
)
from ledger.errors import LedgerError, UnavailableError
lazy from ledger.backends.output_check import compare_recorded_outputs

_NUMERIC_STACK = ("numpy", "scipy", "pandas")
# The checks that passed in this process: the blobs of the stop entry, and the versions that it was checked under.
_passed_checks: set[tuple[str, str]] = set()


class LibraryChangedError(UnavailableError):
    """A model is not known to score under the installed library versions as it did under the recorded ones."""


def load_model(run: StoredRun) -> Model:
    """Return the model of `run`. Under other library versions it must give its recorded outputs.

    Raises:
        UnavailableError: The model was not stored, was erased or cannot be loaded.
        LibraryChangedError: A library has changed, and the outputs differ or cannot be compared.
    """
    backend = get_backend(run.started)
    if not backend.libraries:
        return backend.load_model(run)
    try:
        model = backend.load_model(run)
    except UnavailableError as error:
        # Only a failure to deserialize has a cause. A missing blob is not the libraries' fault.
        if error.__cause__ and not isinstance(error.__cause__, ImportError) and (changes := _find_changes(run)):
            raise _build_rejection(run, changes, str(error)) from error
        raise
    if (changes := _find_changes(run)) and (stopped := run.state.stopped):
        check_key = (repr(stopped.blobs), repr(changes))
        if check_key not in _passed_checks:
            _check_outputs(run, model, changes)
            _passed_checks.add(check_key)
    return model


def _find_changes(run: StoredRun) -> VersionChanges:
    libraries = get_backend(run.started).libraries
    if run.started.source == "track":  # A native booster, with no preprocessing.
        libraries = (run.started.algorithm,)
    return compare_software_versions({name: text for name, text in run.started.software.items() if name in libraries})


def _check_outputs(run: StoredRun, model: Model, changes: VersionChanges) -> None:
    try:
        comparison = compare_recorded_outputs(run, model)
    except UnavailableError as error:
        cause = f"Its outputs cannot be compared with the record. {error}"
        raise _build_rejection(run, changes, cause, is_comparable=False) from error
    except LedgerError as error:
        raise _build_rejection(run, changes, f"It cannot be applied to its recorded inputs. {error}") from error
    if comparison.verdict == "differs":
        raise _build_rejection(run, changes, comparison.detail or "")
    if comparison.verdict == "within_tolerance":
        logger.warning(
            "Run %d: %s. Its outputs differ from the record by at most %.3g, and no decision changes.",
            run.number,
            _describe_changes(changes),
            comparison.largest_difference,
        )


def _describe_changes(changes: VersionChanges) -> str:
    return "; ".join(f"{name} was {then} at training and is {now or 'absent'}" for name, (then, now) in changes.items())


def _build_rejection(
    run: StoredRun, changes: VersionChanges, cause: str, *, is_comparable: bool = True
) -> LibraryChangedError:
    """Return the error with the remedies that can work. `is_comparable` is False if the outputs cannot be compared."""
    names, recorded = list(changes), run.started.software
    if parse_minor_version(recorded.get("python")) != sys.version_info[:2]:
        # An older numeric stack has no wheels for this Python, so it stays changed and the outputs are still compared.
        names = [name for name in names if is_comparable and name not in _NUMERIC_STACK]
    requirements = [f"{get_distribution(name)}=={recorded[name]}" for name in names if is_plain_version(recorded[name])]
    remedy = "Train the model again under the installed versions, and have the new run approved."
    if requirements:
        remedy += f" To keep this model, install what it was trained with: `pip install {' '.join(requirements)}`."
    return LibraryChangedError(
        f"The model of run {run.number} is not used: {_describe_changes(changes)}. {cause} {remedy}"
    )
