"""Identifies the stop reasons of format 1 that may be wrong. Imports no scikit-learn."""

from ledger.backends.sklearn.typed_steps import find_final_step
from ledger.schema.lifecycle_entries import RunStarted
from ledger.state.run_state import RunState

_SPARSE_OUTPUT_CLASSES = (
    "OneHotEncoder",
    "KBinsDiscretizer",
    "DictVectorizer",
    "CountVectorizer",
    "TfidfVectorizer",
    "TfidfTransformer",
    "HashingVectorizer",
)


def is_stop_reason_unreliable(run: RunState, *, is_sparse: bool | None = None) -> bool:
    """Return whether the rules of format 1 could have recorded the stop reason of `run` for a different kind of stop.

    Args:
        run: Any run.
        is_sparse: Whether its X was sparse, or None if that is not known. Only its layout blob says so.
    """
    started = run.started.body
    if run.started.version != 1 or run.stop is None:
        return False
    result = run.stop.result
    if started.estimator is None or started.params is None or result.fingerprint is None:
        return False
    name, params = find_final_step(started.estimator, started.params)
    has_warned = (result.evidence or "").endswith(", ConvergenceWarning")
    match result.reason, name:
        case "converged", "LogisticRegression":
            solver = params.get("solver")
            may_have_callbacks = run.get_blob_ref("model") is None  # Format 1 stored no model that had callbacks.
            return solver == "newton-cg" or (solver in ("lbfgs", "auto") and may_have_callbacks)
        case "converged", _ if "GradientBoosting" in name:
            return True  # The cause was early stopping or a monitor.
        case "converged", "MLPClassifier" | "MLPRegressor" | "SGDClassifier" | "SGDRegressor" | "Perceptron":
            return bool(params.get("early_stopping")) and params.get("solver") != "lbfgs"
        # The criterion, or a request to stop, may have been met in the last permitted epoch.
        case "epoch_limit", "LogisticRegression" | "Lasso" | "ElasticNet":
            return not has_warned
        case "epoch_limit", "KMeans":
            return True
        case "epoch_limit", "GradientBoostingClassifier" | "GradientBoostingRegressor":
            has_monitor = any(key.endswith("monitor") and value is not None for key, value in started.params.items())
            return has_monitor or params.get("n_iter_no_change") is not None
        case "epoch_limit", "HistGradientBoostingClassifier" | "HistGradientBoostingRegressor":
            return params.get("early_stopping") is True
        case "not_iterative", "Ridge" | "RidgeClassifier" | "LinearRegression":
            if params.get("positive"):
                return name != "LinearRegression"
            solver = params.get("solver", "auto")
            return solver == "sparse_cg" or (solver == "auto" and _may_be_sparse(started, is_sparse))
    return False


def _may_be_sparse(started: RunStarted, is_sparse: bool | None) -> bool:
    """Return whether the final step may have received a sparse matrix, which selects an iterative solver."""
    if is_sparse is None:
        is_sparse = started.source == "fit" and (started.data is None or started.data.reading.format != "frame")
    params_text = repr(started.params)
    return is_sparse or any(f".{name}'" in params_text for name in _SPARSE_OUTPUT_CLASSES)
