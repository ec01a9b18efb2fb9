"""Seeds every source of randomness in an estimator, through its parameters, so that its recipe holds the seeds."""

__lazy_modules__ = ["sklearn.model_selection"]

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from ledger.backends.sklearn.introspection import get_class_name, get_final_step, get_search_grid, iter_components
from ledger.backends.typed_json import get_constructor_params
from ledger.core.seeds import SEED_COUNT
from ledger.errors import InputError

# scikit-learn's name for a seed parameter, then the names in other libraries.
_SEED_PARAMETERS = ("random_state", "seed", "random_seed")
GENERATOR_TYPES = (np.random.RandomState, np.random.Generator)


def set_seeds(estimator: Any, y: Any, default_seed: int) -> int | None:
    """Give every unseeded source of randomness in `estimator` an integer seed, in place.

    Args:
        estimator: The estimator to fit.
        y: The labels, which decide whether the folds of a target encoder are stratified.
        default_seed: The seed to set if `estimator` has none of its own.

    Returns:
        The run's seed: the first that the user set, else `default_seed`. None if `estimator` does not receive it.

    Raises:
        InputError: A `random_state` is outside the range that scikit-learn accepts.
    """
    components = _list_trained_components(estimator)
    seeds_by_component = [(component, _read_seeds(component)) for component in components]
    grid_entries = list(_iter_grid_entries(components))
    overridden_ids = {id(component) for component, name, _, _ in grid_entries if name in _SEED_PARAMETERS}
    own_seeds = [
        distinct_seeds.pop()
        for component, seeds in seeds_by_component
        # If two parameters of one component disagree, it is unknown which of them is used.
        if len(distinct_seeds := set(filter(_is_valid_seed, seeds.values()))) == 1
        and id(component) not in overridden_ids
    ]
    seed = int(own_seeds[0]) if own_seeds else default_seed
    is_seed_used = bool(own_seeds)
    for component, seeds in seeds_by_component:
        if seeds and all(value is None or value is np.random for value in seeds.values()):
            _set_param(component, next(iter(seeds)), seed)
            is_seed_used |= id(component) not in overridden_ids
        elif _has_unseeded_folds(component) and _is_integer(component.cv):
            component.cv = _create_encoder_folds(component, component.cv, y, components, seed)
            is_seed_used = True
    for component, name, grid, key in grid_entries:
        if name in _SEED_PARAMETERS and any(value is None for value in grid[key]):
            grid[key] = [seed if value is None else value for value in grid[key]]
            is_seed_used = True
        elif name == "cv" and _has_unseeded_folds(component):
            grid[key] = [
                _create_encoder_folds(component, value, y, components, seed) if _is_integer(value) else value
                for value in grid[key]
            ]
    return seed if is_seed_used else None


def _list_trained_components(estimator: Any) -> list[Any]:
    """Return the components of `estimator`, its final step first, without those that were fitted before this run."""
    components = {id(component): component for component in (get_final_step(estimator), *iter_components(estimator))}
    for component in list(components.values()):
        params = get_constructor_params(component) or {}
        is_prefit = params.get("prefit") is True or (isinstance(cv := params.get("cv"), str) and cv == "prefit")
        if is_prefit or get_class_name(component) == "sklearn.frozen.FrozenEstimator":
            for fitted in iter_components([params.get("estimator"), params.get("estimators")]):
                components.pop(id(fitted), None)
    return list(components.values())


def _read_seeds(component: Any) -> dict[str, Any]:
    """Return the seed parameters of `component`, after replacing each generator among them with an integer."""
    if not hasattr(component, "fit") and not getattr(component, "shuffle", True):
        return {}  # A splitter that does not shuffle rejects a seed.
    params = get_constructor_params(component) or {}
    attributes = getattr(component, "__dict__", {})  # XGBoost's `get_params` draws a new integer from a generator.
    seeds: dict[str, Any] = {
        name: value if isinstance(value := attributes.get(name), GENERATOR_TYPES) else params[name]
        for name in _SEED_PARAMETERS
        if name in params
    }
    if _is_target_encoder(component) and not (_is_integer(component.cv) and getattr(component, "shuffle", True)):
        return {}
    for name, value in seeds.items():
        if isinstance(value, GENERATOR_TYPES):
            seeds[name] = _derive_seed(value)
            _set_param(component, name, seeds[name])
        elif name == "random_state" and _is_integer(value) and not _is_valid_seed(value):
            message = f"The estimator's random_state must be between 0 and {SEED_COUNT - 1:,}, got {value}."
            raise InputError(message, parameter="estimator")
    return seeds


def _iter_grid_entries(components: list[Any]) -> Iterator[tuple[Any, str, Any, str]]:
    """Yield (component, parameter name, grid, key) for each seed or `cv` whose values a search lists in `grid[key]`."""
    for search in components:
        grids = get_search_grid(search)
        for grid in [grids] if isinstance(grids, Mapping) else grids if isinstance(grids, list | tuple) else ():
            for key, values in grid.items() if isinstance(grid, dict) else ():
                path, _, name = str(key).rpartition("__")
                if name in (*_SEED_PARAMETERS, "cv") and isinstance(values, list | tuple | range | np.ndarray):
                    base = getattr(search, "estimator", None)
                    component = base.get_params().get(path) if path and base is not None else base
                    yield component, name, grid, key


def _is_target_encoder(component: Any) -> bool:
    return get_class_name(component) == "sklearn.preprocessing.TargetEncoder"


def has_unseeded_encoder(estimator: Any) -> bool:
    """Return whether `estimator` has a target encoder whose folds differ on every fit, as format 1 permitted."""
    return any(_has_unseeded_folds(component) and _is_integer(component.cv) for component in iter_components(estimator))


def _has_unseeded_folds(component: Any) -> bool:
    """A target encoder shuffles an integer `cv` with NumPy's global generator. Its `random_state` is deprecated."""
    return (
        _is_target_encoder(component)
        and bool(getattr(component, "shuffle", True))
        and not _is_integer(getattr(component, "random_state", None))
    )


def _create_encoder_folds(encoder: Any, fold_count: int, y: Any, components: list[Any], seed: int) -> Any:
    """Return the splitter that `encoder` would create for `fold_count` and `y`, with `seed`."""
    # The encoder does not receive `y` itself if the target is transformed.
    is_transformed = any(get_class_name(other) == "sklearn.compose.TransformedTargetRegressor" for other in components)
    try:
        is_stratified = not is_transformed and encoder.target_type != "continuous"
        return check_cv(fold_count, y, classifier=is_stratified, shuffle=True, random_state=seed)
    except (ValueError, TypeError):  # The fit will raise the same error, and be recorded as failed.
        return fold_count


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_valid_seed(value: Any) -> bool:
    return _is_integer(value) and 0 <= value < SEED_COUNT


def _set_param(component: Any, name: str, value: int) -> None:
    if hasattr(component, "set_params"):
        component.set_params(**{name: value})
    else:
        setattr(component, name, value)


def _derive_seed(rng: np.random.RandomState | np.random.Generator) -> int:
    """Return n if `rng` is an unused RandomState(n), which gives the same model. Otherwise draw a seed from `rng`."""
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(SEED_COUNT))
    state: Any = rng.get_state(legacy=False)["state"]
    if "key" in state:
        seed = int(state["key"][0])
        unused_state: Any = np.random.RandomState(seed).get_state(legacy=False)["state"]
        if unused_state["pos"] == state["pos"] and np.array_equal(unused_state["key"], state["key"]):
            return seed
    return int(rng.randint(SEED_COUNT, dtype=np.int64))
