"""The stop classification of format 1, which a replay of a format 1 run repeats. These rules must never change."""

from collections.abc import Sequence
from typing import Any

from ledger.backends.sklearn.introspection import get_class_name
from ledger.backends.sklearn.stop_reasons import get_iteration_count
from ledger.schema.training_metadata import StopReason, TrainingResult

# The classes that had traits in format 1, by stop rule. Any other had an unknown start and stop.
_CLASS_NAMES_BY_RULE = frozendict(
    none="""DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor RandomForestClassifier
        RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor LinearRegression Ridge RidgeClassifier GaussianNB
        MultinomialNB BernoulliNB ComplementNB LinearDiscriminantAnalysis PCA TruncatedSVD DummyClassifier
        DummyRegressor KNeighborsClassifier KNeighborsRegressor DBSCAN AgglomerativeClustering""",
    warning="LogisticRegression MLPClassifier MLPRegressor Lasso ElasticNet LinearSVC LinearSVR",
    status="SVC SVR NuSVC NuSVR",
    flag="GaussianMixture",
    count="""Perceptron SGDClassifier SGDRegressor KMeans GradientBoostingClassifier GradientBoostingRegressor
        HistGradientBoostingClassifier HistGradientBoostingRegressor""",
    boosting="AdaBoostClassifier AdaBoostRegressor",
)
_RULE_BY_CLASS_NAME = frozendict({name: rule for rule, names in _CLASS_NAMES_BY_RULE.items() for name in names.split()})


def has_format_1_traits(step: Any) -> bool:
    """Return whether format 1 recorded the initial state and the stop of `step`."""
    return get_class_name(step).startswith("sklearn.") and type(step).__name__ in _RULE_BY_CLASS_NAME


def infer_format_1_result(step: Any, messages: Sequence[str]) -> TrainingResult:
    """Return the reason and epoch that format 1 gives the fitted `step`, whose ConvergenceWarnings have `messages`."""
    reason, epoch = _classify_stop(step, messages) if has_format_1_traits(step) else ("unknown", None)
    return TrainingResult(reason=reason, basis="unknown" if reason == "unknown" else "observed", epoch=epoch)


def _classify_stop(step: Any, messages: Sequence[str]) -> tuple[StopReason, int | None]:
    rule = _RULE_BY_CLASS_NAME[type(step).__name__]
    if rule == "none":
        has_count = getattr(step, "n_iter_", None) is not None
        return ("unknown", get_iteration_count(step)) if has_count else ("not_iterative", None)
    if rule == "boosting":
        epoch = len(step.estimators_)
        if step.estimator_errors_[epoch - 1] == 0:
            return "converged", epoch
        return "epoch_limit" if epoch == step.n_estimators else "unknown", epoch
    if hasattr(step, "n_estimators_"):
        return "converged" if step.n_estimators_ < step.n_estimators else "epoch_limit", int(step.n_estimators_)
    epoch = get_iteration_count(step)
    if rule == "warning" and messages:
        has_reached_limit = epoch >= step.max_iter or any("EXCEEDS LIMIT" in message for message in messages)
        return "epoch_limit" if has_reached_limit else "unknown", epoch
    if rule == "status":
        has_converged = step.fit_status_ == 0
    elif rule == "flag":
        has_converged = step.converged_
    else:
        has_converged = epoch < step.max_iter or hasattr(step, "loss_curve_")
    return "converged" if has_converged else "epoch_limit", epoch
