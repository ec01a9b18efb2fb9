"""scikit-learn's global settings. A model is replayed and applied under those that it was fitted under."""

from contextlib import suppress

import sklearn

from ledger.backends.array_codec import unpack_arrays
from ledger.backends.stored_run import StoredRun
from ledger.errors import UnavailableError

type LibraryConfig = dict[str, bool | int | str]

# These do not affect a result, and a stored record must not be able to switch validation off.
_UNRECORDED_SETTINGS = ("display", "print_changed_only", "skip_parameter_validation")


def capture_config() -> LibraryConfig:
    """Return the current settings that can affect a result. An entry holds no float, so one becomes an integer."""
    return {
        name: value if isinstance(value, bool | str) else int(value)
        for name, value in sklearn.get_config().items()
        if name not in _UNRECORDED_SETTINGS
    }


def load_config(run: StoredRun) -> LibraryConfig:
    """Return the recorded settings of `run` that this scikit-learn has. Format 1 has only `transform_output`."""
    config = run.started.library_config
    if config is None:
        config = {}
        with suppress(UnavailableError):
            config["transform_output"] = unpack_arrays(run.load_blob("recipe"))[1]["output"]
    return {name: config[name] for name in capture_config() if name in config}
