"""The names of the features that the weights of a fitted estimator apply to."""

import msgspec

from ledger.schema.lifecycle_entries import RunStarted
lazy from ledger.backends.run_plan import Artifact, Artifacts
lazy from ledger.backends.sklearn.predictor import Predictor


def wraps_steps(started: RunStarted) -> bool:
    """Return whether the estimator of `started` is a pipeline or a search, whose last step may not receive X."""
    return bool((started.params or {}).keys() & {"steps", "estimator"})


def list_column_names(started: RunStarted) -> list[str] | None:
    """Return the column names of the X of `started`, or None if it has none."""
    data = started.data
    return [column.name for column in data.columns] if data and data.reading.format == "frame" else None


def list_feature_names(predictor: Predictor) -> list[str] | None:
    """Return the names of the inputs of the final step of `predictor`, unless they only number the columns."""
    names = predictor.get_feature_names()
    if not names or names == tuple(f"x{index}" for index in range(len(names))):
        return None
    return list(names) if len(names) == predictor.final_step.n_features_in_ else None


def encode_feature_names(predictor: Predictor, started: RunStarted) -> Artifacts:
    """Return the blob feature_names. A name that is not a column's may contain a cell, and is erasable."""
    if (names := list_feature_names(predictor)) is None:
        return {}
    column_names = set(list_column_names(started) or ())
    contains_cells = any(not {name, name.partition("__")[2]} & column_names for name in names)
    return {"feature_names": Artifact(msgspec.json.encode(names), "rows" if contains_cells else "figures")}
