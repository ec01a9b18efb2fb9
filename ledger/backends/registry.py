"""The list of backends, and the look-ups that select one. Importing it loads no numeric library."""

from ledger.backends.base import Backend, Blocker, Capability
from ledger.backends.boosting.backend import BoosterBackend
from ledger.backends.external.backend import ExternalBackend
from ledger.backends.perceptron.backend import PerceptronBackend
from ledger.backends.sklearn.backend import SklearnBackend
from ledger.errors import EvidenceError, InputError, Parameter
lazy from ledger.schema.lifecycle_entries import RunStarted
lazy from ledger.state.run_state import RunState

# The first match wins. SklearnBackend accepts any estimator, so a backend for particular estimators goes before it.
BACKENDS: tuple[Backend, ...] = (
    PerceptronBackend(),
    BoosterBackend("xgboost"),
    BoosterBackend("lightgbm"),
    SklearnBackend(),
    ExternalBackend(),
)


def get_backend(started: RunStarted) -> Backend:
    """Return the backend of the run whose start entry has the body `started`."""
    for backend in BACKENDS:
        if backend.matches_run(started):
            return backend
    raise EvidenceError(f'No backend matches a run of the algorithm "{started.algorithm}". Upgrade trainledger.')


def has_capability(started: RunStarted, capability: Capability) -> bool:
    """Return whether runs like `started` can have `capability`. For one particular run, call `has_run_capability`."""
    if capability is Capability.PREPARED_TABLE:
        return started.source == "train"
    if capability is Capability.REPLAY and started.source == "track":  # Even a callback does not see the rows.
        return False
    return capability in get_backend(started).capabilities


def find_blocker(run: RunState, capability: Capability) -> Blocker | None:
    """Return why `run` lacks `capability`, or None if its backend and its stored blobs both allow it.

    Only the entries of `run` are read.
    """
    backend, stop = get_backend(run.started.body), run.stop
    if not has_capability(run.started.body, capability):
        if run.started.body.source == "track" and backend.capabilities:
            return Blocker("unsupported", "It was trained inside `track`, which stores no training rows.")
        if backend.capabilities:
            return Blocker("unsupported", f"The {backend.name} backend does not support it.")
        return Blocker(
            "unsupported", "It was trained outside trainledger, which holds only what was declared about it."
        )
    if stop is None:
        return Blocker("not_stopped", "It has no stop yet.")
    if not stop.has_model:
        return Blocker("no_model", f"It left no model ({stop.result.reason}).")
    if capability is Capability.REPLAY and (reason := backend.find_recipe_blocker(run)):
        return Blocker("not_stored", f"The estimator cannot be fitted again: {reason}.")
    for role in backend.required_roles.get(capability, ()):
        if (blob_ref := run.get_blob_ref(role)) is None:
            return Blocker("not_stored", f"Run {run.number} has no stored {role}.")
        if run.find_erasure(blob_ref):
            return Blocker("erased", f"The {role} of run {run.number} was erased.")
    needs_encoding = capability in (Capability.PREDICT, Capability.REPLAY)
    if needs_encoding and (blob_ref := run.get_blob_ref("encoding")) and run.find_erasure(blob_ref):
        return Blocker("erased", f"The encoding of run {run.number} was erased.")
    return None


def has_run_capability(run: RunState, capability: Capability) -> bool:
    """Return whether `find_blocker` finds no blocker."""
    return find_blocker(run, capability) is None


def has_model(run: RunState) -> bool:
    """Return whether a model of `run` was recorded: stored by its backend, or declared by an external run."""
    blocker = find_blocker(run, Capability.PREDICT)
    return bool(run.stop and run.stop.has_model) and not (blocker and blocker.code == "not_stored")


def list_algorithms() -> list[str]:
    """Return every value of the `algorithm` option of `train`."""
    return [algorithm for backend in BACKENDS for algorithm in backend.list_algorithms()]


def get_algorithm_backend(algorithm: str) -> Backend:
    """Return the backend that trains `algorithm`, or raise InputError if there is none."""
    for backend in BACKENDS:
        if algorithm in backend.list_algorithms():
            return backend
    raise InputError(t'{Parameter("algorithm")} must be one of {", ".join(list_algorithms())}, got "{algorithm}".')


def get_estimator_backend(estimator: object) -> Backend:
    """Return the backend that fits `estimator` in `Ledger.fit`."""
    return next(backend for backend in BACKENDS if backend.supports_estimator(estimator))
