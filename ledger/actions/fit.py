"""`fit`: fits a caller's estimator in place on X and y, and records the run."""

import copy
from typing import Any, Literal

import numpy as np
import pandas as pd

from ledger.actions.backend_runner import execute_plan
from ledger.actions.calling_code import get_calling_code
from ledger.actions.session import Session
from ledger.backends.inputs.arrow_inputs import convert_arrow_argument, convert_arrow_input
from ledger.backends.inputs.input_codec import list_input_buffers, to_id_array
from ledger.backends.inputs.input_layout import dump_layout
from ledger.backends.inputs.training_data import ArrayData
from ledger.backends.registry import get_estimator_backend
from ledger.backends.run_plan import RunConfig
from ledger.core.arguments import resolve_seed, validate_model_name, validate_optional_text
from ledger.core.logger import logger
from ledger.core.tags import validate_tags
from ledger.errors import InputError, Parameter
from ledger.options import Params
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.training_metadata import InitialState
from ledger.store.blobs import Blob
from ledger.tables.parsing.labels import find_standard_pair, to_class_key


def fit_estimator(
    session: Session,
    estimator: Any,
    X: Any,
    y: Any,
    fit_params: Params,
    *,
    model: str | None,
    note: str | None,
    seed: int | None,
    positive: object = None,
    tags: object = None,
    ids: object = None,
    parent_run: int | None = None,
) -> int:
    """Call `estimator.fit(X, y, **fit_params)`, and return the number of the recorded run.

    The run belongs to `model`, and `seed` is set on every part of `estimator` that has none. An exception from the
    estimator is recorded as the stop, and propagates unchanged. `positive` is the positive one of two classes in `y`.
    `ids` are stored with the rows, and the estimator does not receive them.
    """
    X, y = convert_arrow_input(X), convert_arrow_input(y)
    fit_params = {name: convert_arrow_argument(value) for name, value in fit_params.items()}
    inputs_blob = Blob.from_content(list_input_buffers(X, y, to_id_array(ids, X)), "rows")
    positive_index = None if positive is None else _find_positive_index(y, positive)
    started = RunStarted(
        model=validate_model_name("unnamed" if model is None or (isinstance(model, str) and not model) else model),
        algorithm="unknown",  # The backend infers the algorithm and the task.
        source="fit",
        task="other",
        start=InitialState(learning_rate_basis="unknown", weights_basis="unknown"),
        software={},
        note=validate_optional_text(note, "note"),
        code=get_calling_code(),
        tags=validate_tags(tags),
        parent_run=parent_run,
        positive_index=positive_index,
    )
    backend, data = get_estimator_backend(estimator), ArrayData(X, y, positive_index)
    config = RunConfig(
        seed=resolve_seed(seed), estimator=estimator, fit_params=fit_params, positive_index=positive_index
    )
    plan = backend.plan_run(started, data, config)
    if positive is not None and len(plan.classes) != 2:
        raise InputError(
            t"{Parameter('positive')} is for a binary classifier, got {type(estimator).__name__}. Omit it."
        )
    metadata = data.build_metadata(plan.started.task, plan.classes, inputs_blob.ref.sha256)
    plan = copy.replace(plan, started=copy.replace(plan.started, data=metadata))
    is_positive_assumed = positive is None and len(plan.classes) == 2
    if is_positive_assumed and not find_standard_pair([to_class_key(name) for name in plan.classes]):
        logger.warning(
            'The positive class is "%s", as in scikit-learn. To make the other one positive, pass positive="%s".',
            *reversed(plan.classes),
        )
    blobs = {"inputs": inputs_blob, "layout": Blob.from_content(dump_layout(X), "figures")}
    return execute_plan(session, backend, plan, blobs)


def _find_positive_index(y: Any, positive: object) -> Literal[0, 1]:
    """Return the index of `positive` among the two sorted classes of `y`. It may be a label or a label's text."""
    try:
        labels = np.ravel(np.asarray(y))
        classes = np.sort(pd.unique(labels[~pd.isna(labels)])).tolist()
    except TypeError, ValueError:
        raise InputError(t"{Parameter('y')} must contain one label for each row, all of one type.") from None
    if len(classes) != 2:
        raise InputError(t"{Parameter('positive')} needs two classes in y, got {len(classes):,}. Omit it.")
    matches = [pd.api.types.is_scalar(positive) and not pd.isna(positive) and label == positive for label in classes]
    if not any(matches):
        matches = [to_class_key(str(label)) == to_class_key(str(positive)) for label in classes]
    if sum(matches) != 1:
        raise InputError(
            t"{Parameter('positive')} must be a class of y, {classes[0]!r:.40} or {classes[1]!r:.40}, "
            t"got {positive!r:.40}."
        )
    return 1 if matches[1] else 0
