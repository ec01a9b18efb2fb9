"""Converts an MLflow run to entry bodies. What MLflow does not state stays unknown."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any

from ledger.actions.run_lifecycle import build_curve_artifacts
from ledger.backends.run_plan import Artifacts, parse_learning_rate
from ledger.backends.typed_json import encode_typed_fields
from ledger.core.arguments import MAX_NAME_CHARACTERS
from ledger.core.redaction import REDACTED, is_secret_name, redact_secrets
from ledger.errors import InputError
from ledger.schema.imported_runs import ImportedStart, ImportedStop
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.training_metadata import InitialState, TrainingCurve, TrainingResult

_LEARNING_RATE_NAMES = ("learning_rate", "learning_rate_init", "lr", "eta")
_SEED_NAMES = ("seed", "random_state", "random_seed")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _MetricHistory(TrainingCurve, frozen=True):
    """A curve whose `epochs` are MLflow's steps. `timestamps` are in milliseconds since 1970."""

    timestamps: tuple[int, ...]


def build_start(run: Any, experiment_name: str, store_name: str) -> RunStarted:
    """Return the start entry body of the `mlflow.entities.Run` `run`, whose model is named after its experiment."""
    info, params, tags = run.info, run.data.params, run.data.tags
    model = _to_name(experiment_name) or info.experiment_id
    learning_rate = _find_learning_rate(params)
    seed = _find_only_value(params, _SEED_NAMES) or ""
    user = tags.get("mlflow.user") or (None if info.user_id == "unknown" else info.user_id)
    return RunStarted(
        model=f"experiment {model:.40}" if model.isdecimal() else model,  # A number would be read as a run.
        algorithm=_to_name(tags.get("estimator_name")) or "unknown",
        source="declare",
        task="other",
        start=InitialState(
            learning_rate_basis="unknown" if learning_rate is None else "declared",
            learning_rate=learning_rate,
            weights_basis="unknown",
        ),
        software={},
        seed=int(seed) if seed.isdecimal() and len(seed) < 16 else None,
        params=encode_typed_fields(params) or None,
        tags={redact_secrets(key): REDACTED if is_secret_name(key) else redact_secrets(tags[key]) for key in tags},
        imported=ImportedStart(
            system="mlflow",
            store=redact_secrets(store_name),
            run_id=info.run_id,
            experiment=redact_secrets(experiment_name),
            run_name=_to_name(info.run_name),
            user=_to_name(user),
            started_at=_to_datetime(info.start_time),
        ),
    )


def build_stop(run: Any, started: RunStarted) -> RunStopped:
    """Return the stop entry body of `run`, whose recorded start is `started`.

    Only FAILED is a stop reason. FINISHED does not say why training ended, nor KILLED who or what ended it.
    """
    status = run.info.status
    params = encode_typed_fields(run.data.params)
    return RunStopped(
        result=TrainingResult(reason="failed", basis="declared")
        if status == "FAILED"
        else TrainingResult(reason="unknown", basis="unknown"),
        has_model=status == "FINISHED",
        metrics=encode_typed_fields(run.data.metrics) or None,
        imported=ImportedStop(
            status=status,
            ended_at=_to_datetime(run.info.end_time),
            params={name: value for name, value in params.items() if name not in (started.params or {})} or None,
        ),
    )


def encode_histories(histories: Mapping[str, Iterable[Any]]) -> Artifacts:
    """Return the blob "curves" of `histories`, which has the `mlflow.entities.Metric` values of each metric."""
    curves = []
    for name, history in histories.items():
        points = sorted(history, key=attrgetter("step", "timestamp"))
        curves.append(
            _MetricHistory(
                name=redact_secrets(name),
                epochs=tuple(point.step for point in points),
                values=tuple(point.value if math.isfinite(point.value) else None for point in points),
                timestamps=tuple(point.timestamp for point in points),
            )
        )
    return build_curve_artifacts(curves)


def _to_name(text: str | None) -> str | None:
    return redact_secrets(text or "")[:MAX_NAME_CHARACTERS].strip() or None


def _to_datetime(milliseconds: int | None) -> datetime | None:
    """Return None for a missing time, which MLflow's REST API gives as 0, and for one outside 1970 to 9000."""
    if milliseconds is None or not 0 < milliseconds < 222 * 10**12:
        return None
    return _UNIX_EPOCH + timedelta(milliseconds=milliseconds)


def _find_only_value(params: Mapping[str, str], names: Iterable[str]) -> str | None:
    """Return the value of the parameters `names`, or None if they disagree. A word, such as None, is no value."""
    values = {params[name] for name in names if name in params and not params[name].isalpha()}
    return values.pop() if len(values) == 1 else None


def _find_learning_rate(params: Mapping[str, str]) -> Decimal | None:
    with suppress(InputError):
        return parse_learning_rate(_find_only_value(params, _LEARNING_RATE_NAMES))
    return None
