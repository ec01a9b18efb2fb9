"""`retrain`: repeats the settings of a recorded run on new data."""

import os
from collections.abc import Collection, Mapping
from typing import Any, cast

lazy import sklearn

from ledger.actions.recorded_options import PERCEPTRON_READERS, read_recorded_options
from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.backends.registry import get_backend
from ledger.backends.stored_run import StoredRun
from ledger.core.arguments import to_list
from ledger.core.logger import logger
from ledger.core.normalization import normalize_text
from ledger.core.tags import validate_tags
from ledger.errors import InputError, Parameter, RuleError, UnavailableError
from ledger.options import TableSource, TrainOptions
lazy from ledger.actions.fit import fit_estimator
lazy from ledger.actions.train import validate_params
lazy from ledger.backends.sklearn.library_config import load_config
lazy from ledger.backends.typed_json import encode_typed
lazy from ledger.backends.typed_json_decoder import decode_typed

_ALGORITHM_OPTIONS = (*PERCEPTRON_READERS, "params", "standardize")
# Passing the key, with another value than the parent's, discards the parent's values of these options.
_SUPERSEDED_OPTIONS: Mapping[str, tuple[str, ...]] = frozendict(
    algorithm=_ALGORITHM_OPTIONS,
    label=("positive",),
    holdout=("split_by", "cutoff"),
    split_by=("holdout",),
    max_epochs=("stop_at_epoch", "reason"),
    stop_at_epoch=("max_epochs", "reason"),
    no_header=("header_row",),
    header_row=("no_header",),
)
_LEARNING_RATE_PARAMS = ("learning_rate", "learning_rate_init", "eta")
_FIT_OPTIONS = ("model", "note", "tags", "params", "positive")


def load_parent_run(session: Session, number: int) -> StoredRun:
    """Return the run `number`, or raise RuleError if trainledger did not train it."""
    parent = StoredRun(read_scoped_view(session, number), number)
    if parent.started.source not in ("train", "fit"):
        raise RuleError(
            f"Run {number} was trained outside trainledger, which does not have its recipe. "
            "Train it again where it was trained, and record that with `track` or `declare`."
        )
    return parent


def parse_unset_names(unset: object) -> set[str]:
    """Return the option names in `unset`, which may be spelled as on the command line."""
    names = {str(name).strip().lstrip("-").replace("-", "_") for name in to_list(unset)}
    names = {f"{name}s" if name in ("param", "tag") else name for name in names}
    if unknown_names := names - TrainOptions.__optional_keys__:
        raise InputError(t'{Parameter("unset")} must name an option of `train`, got "{min(unknown_names):.40}".')
    return names


def merge_train_options(
    parent: StoredRun, source: TableSource, overrides: Mapping[str, Any], unset: Collection[str]
) -> TrainOptions:
    """Return the options of the `train` run `parent`, without those in `unset` and with `overrides` applied.

    Parameters and tags are merged by key. An override that is None selects the default of `train`.
    """
    recorded, discarded = read_recorded_options(parent.started), set(unset)
    for name, value in overrides.items():
        if value is None:
            discarded.add(name)
        elif normalize_text(str(value)) != normalize_text(str(recorded.get(name))):
            discarded.update(_SUPERSEDED_OPTIONS.get(name, ()))
    if "algorithm" in discarded and recorded["algorithm"] != "perceptron":
        discarded.update(_ALGORITHM_OPTIONS)
    if "split_by" in discarded:
        discarded.add("cutoff")
    if "stop_at_epoch" in discarded:
        discarded.add("reason")
    if not (isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith((".xlsx", ".xlsm"))):
        discarded.add("sheet")
    inherited = {name: value for name, value in recorded.items() if name not in discarded}
    options = inherited | {name: value for name, value in overrides.items() if value is not None}
    options["tags"] = inherited.get("tags", {}) | validate_tags(overrides.get("tags"))
    new_params = validate_params(overrides.get("params"))
    if parent.started.estimator is not None and "params" not in discarded:
        params = _load_params(parent, source)
        if "learning_rate" in options or "learning_rate" in discarded:  # A schedule of that name is text.
            params = {
                name: value
                for name, value in params.items()
                if name not in _LEARNING_RATE_PARAMS or isinstance(value, str)
            }
        options["params"] = {**params, **new_params}
    if "random_state" in new_params and "seed" not in overrides:
        options.pop("seed", None)
    if "cutoff" in inherited and "cutoff" not in overrides:
        logger.warning(
            "The cutoff stays %s, as in run %d: no later row is trained on.", options["cutoff"], parent.number
        )
    return cast("TrainOptions", options)


def _load_params(parent: StoredRun, source: TableSource) -> dict[str, object]:
    """Return the parameters of the estimator of `parent` that are not today's defaults, except its seed."""
    started = parent.started
    defaults = get_backend(started).configure_run(started.algorithm, {}, source).estimator.get_params(deep=False)
    typed_defaults, params = {name: encode_typed(value) for name, value in defaults.items()}, {}
    for name, typed in (started.params or {}).items():
        is_removed = name not in defaults and typed in (None, "deprecated")  # From an earlier release of the library.
        is_default = name in defaults and typed == typed_defaults[name]
        if is_removed or is_default or name in ("random_state", "fit.sample_weight"):
            continue
        try:
            params[name.removeprefix("fit.")] = decode_typed(typed)
        except UnavailableError:  # An entry has only the digest of an array.
            params[name] = _load_recipe(parent)[0].get_params(deep=False)[name]
    return params


def _is_setting(value: object) -> bool:
    """Return whether the fit parameter `value` is a scalar or a list of names, and so has no item for each row."""
    if isinstance(value, list | tuple):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | int | float | None)


def _load_recipe(parent: StoredRun) -> tuple[Any, dict[str, Any]]:
    try:
        return get_backend(parent.started).load_recipe(parent)
    except UnavailableError as error:
        raise UnavailableError(
            f"The settings of run {parent.number} cannot be repeated: {str(error).rstrip('.')}. "
            f"Pass them to `{parent.started.source}` yourself."
        ) from error


def refit_estimator(
    session: Session, parent: StoredRun, data: object, overrides: Mapping[str, Any], unset: Collection[str]
) -> int:
    """Fit the recorded estimator of the `fit` run `parent` to `data`, (X, y) or (X, y, id), as a new run.

    Raises:
        InputError: `data` is not (X, y), or an option does not apply to such a run.
        RuleError: The recorded fit had arguments that belong to its rows, such as sample weights.
    """
    started, number = parent.started, parent.number
    if not isinstance(data, tuple) or len(data) not in (2, 3):
        raise InputError(
            f"Run {number} was fitted in Python, on the X and y that its script prepared. "
            f"Pass the new rows there: ledger.retrain({number}, (X, y)).",
            parameter="data",
        )
    if invalid_names := (overrides.keys() - set(_FIT_OPTIONS)) | (set(unset) - {"tags"}):
        raise InputError(
            t"{Parameter(min(invalid_names))} cannot be changed for run {number}, which was fitted in Python. "
            t"Omit it, or change the estimator with {Parameter('params')}."
        )
    estimator, fit_params = _load_recipe(parent)
    if row_params := [name for name, value in fit_params.items() if not _is_setting(value)]:
        raise RuleError(
            f"Run {number} was fitted with {', '.join(row_params)}, which cannot be carried over to new rows. "
            "Call `fit` with the new rows and their own values."
        )
    try:
        estimator.set_params(**validate_params(overrides.get("params")))
    except ValueError as error:
        raise InputError(t"Invalid {Parameter('params')}: {error}") from error
    recorded = read_recorded_options(started)
    inherited_tags = {} if "tags" in unset else started.tags
    with sklearn.config_context(**load_config(parent)):
        return fit_estimator(
            session,
            estimator,
            data[0],
            data[1],
            fit_params,
            ids=data[2] if len(data) == 3 else None,
            model=overrides.get("model") or started.model,
            note=overrides.get("note"),
            seed=started.seed,
            positive=overrides.get("positive", recorded.get("positive")),
            tags=inherited_tags | validate_tags(overrides.get("tags")),
            parent_run=number,
        )
