"""Builds the estimator for `train --algorithm xgboost` or `lightgbm`, and validates its options."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ledger.backends.boosting.fitting import VALIDATION_FRACTION
from ledger.backends.boosting.library import BoosterLibrary
from ledger.backends.run_plan import RunConfig, parse_learning_rate
from ledger.backends.sklearn.backend import reject_perceptron_options, resolve_estimator_seed
from ledger.backends.sklearn.estimator_builder import validate_param_names
from ledger.backends.sklearn.fit_warnings import ignore_warnings
from ledger.backends.sklearn.predictor import summarize_error
from ledger.core.arguments import validate_int
from ledger.errors import InputError, Parameter
from ledger.options import TrainOptions

DEFAULT_VALIDATION_FRACTION = 0.1
LIGHTGBM_SEED_COUNT = 2**31  # LightGBM's seed is a signed 32-bit integer.
_EARLY_STOPPING_PARAMETERS = ("early_stopping_rounds", "early_stopping_round")
# A trial fit cannot check these, because their validity depends on the table.
_TABLE_DEPENDENT_PARAMETERS = re.compile(
    r"constraints$|^feature_(types|weights|contri)$|^cegb_penalty_feature|^max_bin_by_feature$|^categorical_feature$"
    r"|^class_weight$|^num_class$|^early_stopping_round"
)
_SOURCE_LOCATION = re.compile(r"\[[\d:]+\] \S+:\d+: | at \S+, line \d+ ?")  # In the libraries' messages.


def configure_run(library: BoosterLibrary, options: TrainOptions) -> RunConfig:
    """Return the configuration of `train` for `options`. The objective, or an exposure, selects regression.

    Raises:
        InputError: An option is invalid, or does not apply to a booster.
    """
    reject_perceptron_options(library.name, options)
    params = _resolve_aliases(library, options.get("params") or {})
    if (learning_rate := parse_learning_rate(options.get("learning_rate"))) is not None:
        if "learning_rate" in params:
            raise InputError(
                t"The learning rate is set twice, by {Parameter('learning_rate')} and in {Parameter('params')}. "
                t"Omit one."
            )
        params["learning_rate"] = float(learning_rate)
    if params.get("n_estimators") is not None:
        validate_int(params["n_estimators"], "n_estimators")
    fit_params = _extract_validation_fraction(params)
    seed = _resolve_seed(library, options.get("seed"), params.get("random_state"))
    if options.get("exposure") is not None:
        params.setdefault("objective", library.poisson_objective)
    objective = params.get("objective")
    is_regression = objective is not None and library.is_regression_objective(str(objective))
    estimator_class = library.regressor if is_regression else library.classifier
    if library.name == "lightgbm":
        params.setdefault("verbosity", -1)  # It logs to standard output.
    _run_trial_fit(library, estimator_class, params)
    return RunConfig(
        seed=seed,
        task="supervised" if objective is None else "regression" if is_regression else "classification",
        options=options,
        estimator=estimator_class(**params),
        fit_params=fit_params,
        supports_weight=True,
        variance_power=library.get_variance_power(objective, params.get("tweedie_variance_power")),
    )


def convert_to_regressor(library: BoosterLibrary, classifier: Any) -> Any:
    """Return a regressor with the parameters of `classifier` and the default objective."""
    params = classifier.get_params(deep=False)
    return library.regressor(**{name: value for name, value in params.items() if name != "objective"})


def _resolve_aliases(library: BoosterLibrary, params: Mapping[str, object]) -> dict[str, Any]:
    """Return `params` under the constructor's names. An alias would lose against the default of such an argument."""
    names = {**library.list_param_names(), VALIDATION_FRACTION: VALIDATION_FRACTION}
    validate_param_names(library.name, params, sorted(names), listed_names=sorted(library.classifier().get_params()))
    aliases_by_name: dict[str, str] = {}
    for alias in params:
        if (earlier := aliases_by_name.setdefault(names[alias], alias)) != alias:
            raise InputError(t'"{earlier}" and "{alias}" in {Parameter("params")} are the same parameter. Omit one.')
    return {name: params[alias] for name, alias in aliases_by_name.items()}


def _extract_validation_fraction(params: dict[str, Any]) -> dict[str, float]:
    """Remove the share of validation rows from `params`, and return it as a fit parameter if any rows are needed."""
    stopping_rounds = [params[name] for name in _EARLY_STOPPING_PARAMETERS if params.get(name) is not None]
    for rounds in stopping_rounds:
        validate_int(rounds, "early_stopping_rounds")
    fraction = params.pop(VALIDATION_FRACTION, DEFAULT_VALIDATION_FRACTION if stopping_rounds else None)
    if fraction is None and not stopping_rounds:
        return {}
    if not isinstance(fraction, float) or not 0 < fraction < 1:
        raise InputError(
            t"{VALIDATION_FRACTION} in {Parameter('params')} must be above 0 and below 1, such as 0.1, "
            t"got {fraction!r:.40}."
        )
    return {VALIDATION_FRACTION: fraction}


def _resolve_seed(library: BoosterLibrary, option: int | None, random_state: object) -> int:
    seed = resolve_estimator_seed(option, random_state)
    if library.name != "lightgbm":
        return seed
    is_generated = option is None and random_state is None
    return seed % LIGHTGBM_SEED_COUNT if is_generated else validate_int(seed, "seed", 0, LIGHTGBM_SEED_COUNT - 1)


def _run_trial_fit(library: BoosterLibrary, estimator_class: Any, params: Mapping[str, Any]) -> None:
    """Both libraries validate their parameters only in `fit`."""
    trial_params = {name: value for name, value in params.items() if not _TABLE_DEPENDENT_PARAMETERS.search(name)}
    objective, rejections = str(params.get("objective")), library.errors + (OverflowError,)  # noqa: RUF005
    labels = np.arange(60) % (3 if "multi" in objective or objective in ("softmax", "ova", "ovr") else 2)
    try:
        with ignore_warnings():
            trial = estimator_class(**trial_params | {"n_estimators": 1, "n_jobs": 1})
            trial.fit(
                np.arange(60.0).reshape(-1, 1), labels / 2 + 0.25 if estimator_class is library.regressor else labels
            )
    except rejections as error:
        message = _SOURCE_LOCATION.sub("", summarize_error(error))
        raise InputError(t"Invalid {Parameter('params')} for {library.name}: {message}.") from error
