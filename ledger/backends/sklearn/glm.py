"""The loss and the link of a scikit-learn regressor, read from its parameters."""

from typing import Any

from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

from ledger.backends.sklearn.introspection import get_class_name

_POWER_BY_LOSS = frozendict(poisson=1.0, gamma=2.0)


def is_glm(step: Any) -> bool:
    """Return whether `step` is one of scikit-learn's GLMs. A subclass is not, because it may override `predict`."""
    return type(step) in (PoissonRegressor, GammaRegressor, TweedieRegressor)


def get_variance_power(step: Any) -> float:
    """Return the Tweedie power of the loss that `step` minimizes, or 0 for any other loss."""
    if isinstance(step, TweedieRegressor):
        return float(step.power)
    if isinstance(step, PoissonRegressor | GammaRegressor):
        return 1.0 if isinstance(step, PoissonRegressor) else 2.0
    if not get_class_name(step).startswith("sklearn."):
        return 0.0
    return _POWER_BY_LOSS.get(str(getattr(step, "loss", None) or getattr(step, "criterion", None)), 0.0)


def has_log_link(step: Any) -> bool:
    """Return whether `step` is a GLM that predicts the exponential of its linear terms."""
    if type(step) is TweedieRegressor:
        return bool(step.link == "log" or (step.link == "auto" and step.power > 0))
    return is_glm(step)
