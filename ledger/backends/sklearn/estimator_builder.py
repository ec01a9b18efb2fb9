"""Builds the estimator of a family from the parameters that a user gives `train`."""

import ast
import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ledger.backends.sklearn.families import FAMILIES, import_object
from ledger.errors import InputError, Parameter
lazy from ledger.backends.sklearn.fit_warnings import ignore_warnings

_NAMED_LITERALS: Mapping[str, object] = frozendict(
    true=True, false=False, none=None, null=None, inf=math.inf, infinity=math.inf, nan=math.nan
)


def build_estimator(algorithm: str, params: Mapping[str, object], learning_rate: Decimal | None) -> Any:
    """Return an unfitted estimator whose parameters are validated.

    Args:
        algorithm: A key of `FAMILIES`.
        params: Constructor parameters.
        learning_rate: The value for the family's learning rate parameter, or None to leave it as it is.

    Raises:
        InputError: The estimator does not accept `params` or `learning_rate`.
    """
    family = FAMILIES[algorithm]
    estimator = import_object(family.estimator_class)(**family.default_params)
    validate_param_names(algorithm, params, sorted(estimator.get_params(deep=False)))
    estimator.set_params(**params)
    if learning_rate is not None:
        rate_name = family.traits.rate
        if rate_name is None or params.get("solver") == "lbfgs":
            qualifier = " with the solver lbfgs" if rate_name else ""
            raise InputError(t"{algorithm}{qualifier} has no learning rate. Omit {Parameter('learning_rate')}.")
        if rate_name in params:
            raise InputError(
                t'The learning rate is set twice, by {Parameter("learning_rate")} and by "{rate_name}" in '
                t"{Parameter('params')}. Omit one."
            )
        estimator.set_params(**{rate_name: float(learning_rate)})
    try:
        estimator._validate_params()
        if trial_params := {name: params[name] for name in family.fit_validated_params if name in params}:
            _run_trial_fit(type(estimator)(**trial_params))
    except (ValueError, TypeError, MemoryError) as error:
        is_rate_invalid = learning_rate is not None and f"'{family.traits.rate}' parameter" in str(error)
        parameter = Parameter("learning_rate" if is_rate_invalid else "params")
        raise InputError(t"Invalid {parameter} for {algorithm}: {error}") from error
    return estimator


def validate_param_names(
    algorithm: str, names: Iterable[str], valid_names: Sequence[str], listed_names: Sequence[str] = ()
) -> None:
    """Raise InputError if one of `names` is not in `valid_names`. The message lists `listed_names`, if any, instead."""
    for name in names:
        if name not in valid_names:
            matches = difflib.get_close_matches(name, valid_names, 1) or list({name.upper()} & set(valid_names))
            hint = f'Did you mean "{matches[0]}"? ' if matches else ""
            listing = f"Its {'main ' * bool(listed_names)}parameters are: {', '.join(listed_names or valid_names)}."
            raise InputError(f'{algorithm} has no parameter "{name}". {hint}{listing}', parameter="params")


def _run_trial_fit(estimator: Any) -> None:
    minimal_limits = {name: 1 for name in ("max_iter", "n_estimators") if hasattr(estimator, name)}
    with ignore_warnings():
        estimator.set_params(**minimal_limits).fit([[0], [1], [2], [3]], [0, 0, 1, 1])


def parse_param(assignment: str) -> tuple[str, object]:
    """Parse `assignment`, written KEY=VALUE. A VALUE that is not a literal or a collection of literals is a string.

    Raises:
        InputError: `assignment` has no "=" or no key.
    """
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator or not key:
        raise InputError(t'{Parameter("params")} must be KEY=VALUE, such as max_iter=200, got "{assignment[:60]}".')
    try:
        return key, _evaluate_literal(ast.parse(text.replace("−", "-"), mode="eval").body)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        return key, text


def _evaluate_literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return value
        case ast.Name(id=name):
            return _NAMED_LITERALS.get(name.lower(), name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate_literal(operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_evaluate_literal(operand)
        case ast.Tuple(elts=items):
            return tuple(map(_evaluate_literal, items))
        case ast.List(elts=items):
            return list(map(_evaluate_literal, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_evaluate_literal, keys), map(_evaluate_literal, values), strict=True))
    raise ValueError("not a literal")
