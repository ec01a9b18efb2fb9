"""Observes `lightgbm.train`, which LightGBM's scikit-learn estimators call too."""

import copy
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import _ConfigAliases
from lightgbm.callback import EarlyStopException, _EarlyStoppingCallback

from ledger.backends.boosting.rounds import (
    EARLY_STOPPING_EVIDENCE,
    NO_SPLIT_EVIDENCE,
    BoosterStart,
    RoundCallback,
    RoundLog,
    get_caller_variables,
)
from ledger.schema.training_metadata import InitialState, WeightsOrigin

# The parameters on which the initial score, the learning rate and the seed depend.
_START_PARAMETERS = frozenset(
    "objective num_class boost_from_average sigmoid is_unbalance scale_pos_weight alpha fair_c reg_sqrt "  # noqa: SIM905
    "poisson_max_delta_step tweedie_variance_power learning_rate seed".split()
)
_ZERO_START_OBJECTIVE = re.compile(r"^(none|null|custom|na)$|rank|ndcg", re.IGNORECASE)
_PARAMETER_LINE = re.compile(r"^\[(\w+): (.*)\]$", re.MULTILINE)


@cache
def get_canonical_names() -> Mapping[str, str]:
    """Return the canonical name for each parameter name and alias of the installed LightGBM."""
    return {alias: name for name, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases}


@cache
def _list_rate_aliases() -> tuple[str, ...]:
    return tuple(alias for alias, name in get_canonical_names().items() if name == "learning_rate")


def select_aliases(params: Mapping[str, Any], *canonical_names: str) -> dict[str, Any]:
    """Return the items of `params` that set one of `canonical_names`, under any alias."""
    return {key: value for key, value in params.items() if get_canonical_names().get(key) in canonical_names}


def read_config(booster: Any) -> dict[str, str]:
    """Return the effective parameters of the native `booster`, with aliases and defaults resolved by LightGBM."""
    return dict(_PARAMETER_LINE.findall(booster.model_to_string(num_iteration=1).rpartition("\nparameters:\n")[2]))


def probe_start(params: Mapping[str, Any], labels: Any, weights: Any, origin: WeightsOrigin) -> BoosterStart:
    """Return the start of training with the native `params` on rows that have `labels` and `weights`.

    LightGBM adds its initial score to the leaves of the first tree and exposes it nowhere. With one constant feature
    that tree cannot split, so its only leaf is the initial score. There is none unless `origin` is "init_score".
    """
    probe_params = select_aliases(params, *_START_PARAMETERS) | {"metric": "None", "num_threads": 1}
    objective = params.get("objective") or "regression"
    if origin != "init_score" or callable(objective) or _ZERO_START_OBJECTIVE.search(objective):
        probe_params = select_aliases(probe_params, "learning_rate", "seed") | {"boost_from_average": False}
        labels, weights = np.zeros(2), None
    dataset = lightgbm.Dataset(np.zeros((len(labels), 1), np.float32), labels, weight=weights)
    probe = lightgbm.train(probe_params | {"verbosity": -1, "force_col_wise": True}, dataset, 1)
    config = read_config(probe)
    scores = np.ravel(probe.predict(np.zeros((1, 1)), raw_score=True))
    if config["boost_from_average"] == "0":  # A tree that cannot split gets the average regardless.
        scores = np.zeros_like(scores)
    has_scores = origin == "init_score" and bool(np.isfinite(scores).all())
    state = InitialState(
        learning_rate_basis="observed",
        learning_rate=_get_learning_rate(config, params),
        weights_basis="observed" if has_scores or origin == "row_offsets" else "unknown",
        weights=tuple(Decimal(repr(score)) for score in scores.tolist()) if has_scores else None,
        origin=origin,
    )
    has_seed = any(value is not None for value in select_aliases(params, "seed").values())
    return BoosterStart(state, int(config["seed"]) if has_seed else None)


def _get_learning_rate(config: Mapping[str, str], params: Mapping[str, Any]) -> Decimal:
    """`config` has the effective rate to six digits, and one of the aliases in `params` has all of its digits."""
    rate = float(config["learning_rate"])
    values = [float(value) for value in select_aliases(params, "learning_rate").values() if value is not None]
    return Decimal(repr(next((value for value in values if f"{value:g}" == f"{rate:g}"), rate)))


class LightGBMObserver:
    """Fills `log` during one call of `lightgbm.train`. Call `finish` after that call has returned.

    Args:
        on_round: Called after each round, and may end training.
        start: The result of `probe_start` for this call, if it is already known.

    Attributes:
        booster: The native model. After training it has the kept rounds only, unless `keep_training_booster` is set.
        training_sample: A (name, row indices) pair. The metrics on those rows are added to `log` in each round. It
            is for a call without validation sets.
        captures_outputs: Whether to set `training_outputs`, the predictions that training cached for its own rows.
    """

    order = -1_000_000  # A callback that ends training hides the round from those with a higher order.

    def __init__(self, on_round: RoundCallback | None = None, start: BoosterStart | None = None) -> None:
        self.log, self._on_round, self._known_start = RoundLog(), on_round, start
        self.booster: Any = None
        self.training_sample: tuple[str, Any] | None = None
        self.captures_outputs = False
        self.training_outputs: Any = None

    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self._begin(env)
        results = list(env.evaluation_result_list)
        if self.training_sample and env.iteration == env.begin_iteration:
            name, indices = self.training_sample
            results = env.model.eval(env.model.train_set.subset(indices), name)
        elif self.training_sample:  # `eval` made it a validation set, which the caller's callbacks must not see.
            env.evaluation_result_list.clear()
        self._tree_counts.append(env.model.current_iteration())
        metrics = {f"{result[0]}.{result[1]}": result[2] for result in results}
        should_stop = self.log.add_round(self._read_learning_rate(env), metrics, self._on_round)
        if self.captures_outputs and (should_stop or env.iteration + 1 == env.end_iteration):
            env.model.eval_train(self._capture_outputs)
        if should_stop:
            raise EarlyStopException(env.iteration, env.evaluation_result_list)

    def finish(self) -> None:
        """Complete `log` with the round that LightGBM kept."""
        log, booster = self.log, self.booster
        log.early_stopping_rounds = [rule.stopping_rounds for rule in self._rules if rule.enabled]
        tree_count = booster.current_iteration()
        if booster.best_iteration:
            log.best_round = booster.best_iteration - self._earlier_round_count
            tree_count = min(tree_count, booster.best_iteration)
        kept_round = self._tree_counts.index(tree_count) + 1 if tree_count in self._tree_counts else 0
        if log.early_stopping_rounds or kept_round != log.round_count:
            log.kept_round = kept_round
        if unchanged_count := self._earlier_round_count + log.round_count - self._tree_counts[-1]:
            log.notes.append(f"{unchanged_count} {NO_SPLIT_EVIDENCE}")
            if log.early_stopping_rounds:  # Such rounds can set `kept_round` too, so it does not show this.
                log.notes.append(EARLY_STOPPING_EVIDENCE)

    def _begin(self, env: Any) -> None:
        callbacks = get_caller_variables("lightgbm.engine", "train")["callbacks_set"]
        self._rules = [callback for callback in callbacks if isinstance(callback, _EarlyStoppingCallback)]
        self.booster, self._earlier_round_count, dataset = env.model, env.begin_iteration, env.model.train_set
        self._tree_counts: list[int] = []
        self._rate_params: dict[str, Any] | None = None
        origin = get_origin(is_warm_start=env.begin_iteration > 0, has_row_offsets=dataset.get_init_score() is not None)
        start = self._known_start or probe_start(env.params, dataset.get_label(), dataset.get_weight(), origin)
        start = start._replace(state=copy.replace(start.state, learning_rate=self._read_learning_rate(env)))
        if read_config(env.model)["boosting"] == "rf":  # A forest averages its trees without shrinkage.
            start = start._replace(state=remove_learning_rate(start.state))
        self.log = RoundLog(env.end_iteration - env.begin_iteration, start)

    def _read_learning_rate(self, env: Any) -> Decimal:
        params = env.model.params
        if (rate_params := {key: params[key] for key in _list_rate_aliases() if key in params}) != self._rate_params:
            self._rate_params, self._rate = rate_params, _get_learning_rate(read_config(env.model), rate_params)
        return self._rate

    def _capture_outputs(self, outputs: Any, dataset: Any) -> list[Any]:
        self.training_outputs = np.array(outputs)
        return []


def get_origin(*, is_warm_start: bool, has_row_offsets: bool) -> WeightsOrigin:
    """Return where the first round's predictions come from."""
    return "warm_start" if is_warm_start else "row_offsets" if has_row_offsets else "init_score"


def remove_learning_rate(state: InitialState) -> InitialState:
    """Return `state` for the boosting type "rf", which ignores the learning rate."""
    return copy.replace(state, learning_rate_basis="not_applicable", learning_rate=None)
