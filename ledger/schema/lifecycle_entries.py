"""The bodies of the two entries that make a run, its start and its stop, and the progress between them."""

import copy
from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct, field

from ledger.schema.body import Body
from ledger.schema.imported_runs import ImportedStart, ImportedStop
from ledger.schema.metrics import ConfusionMatrix, TaskMetrics
from ledger.schema.table_metadata import DataMetadata, Task
from ledger.schema.training_metadata import Basis, InitialState, ScoreScale, TrainingResult, TypedValue

type StopTrigger = Literal["planned", "interrupt", "request"]


class CodeProvenance(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The script that called the Python API, and the state of its git working tree."""

    script: str | None = None
    script_sha256: str | None = None
    commit: str | None = None
    dirty: bool | None = None


class RunStarted(Body, frozen=True, kw_only=True, tag="run_started"):
    """The start of a run, committed before the first epoch.

    `source` is the API call that created the run. `threshold` is None if the run has none, and `threshold_assumed`
    is True if it is the default for a custom training loop that declared none.
    `positive_index` is the index, among the sorted labels, of a positive class that the caller of `fit` named.
    `library_config` holds scikit-learn's global settings. `replay_blocker` says why the recipe cannot be loaded.
    `parent_run` is the run whose settings `retrain` repeated.
    Blob roles: table and encoding (`train`); inputs and layout (`fit`); recipe (an estimator); start_weights.
    """

    model: str
    algorithm: str
    source: Literal["train", "fit", "track", "declare"]
    task: Task | Literal["other"]
    start: InitialState
    software: dict[str, str]
    note: str | None = None
    data: DataMetadata | None = None
    seed: int | None = None
    row_order: Literal["file", "shuffled"] | None = None
    tie_rule: Literal["strictly_above"] | None = None
    scale: ScoreScale | None = None
    threshold: Decimal | None = None
    threshold_assumed: bool = False
    planned_stop: int | None = None
    planned_reason: str | None = None
    epoch_limit: int | None = None
    estimator: str | None = None
    params: dict[str, TypedValue] | None = None
    code: CodeProvenance | None = None
    supplier: str | None = None
    claims: tuple[str, ...] = ()
    process: int | None = None
    positive_index: Literal[0, 1] | None = None
    library_config: dict[str, bool | int | str] | None = None
    replay_blocker: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    parent_run: int | None = None
    imported: ImportedStart | None = None


class SearchResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The best candidate of a hyperparameter search, with the class and the learning rate of its final step.

    `best_score` is its mean test score over `split_count` splits, by the metric `scoring`; None if it is not finite.
    """

    best_params: dict[str, TypedValue]
    estimator: str
    scoring: str
    candidate_count: int
    split_count: int
    learning_rate_basis: Basis
    best_score: float | None = None
    learning_rate: Decimal | None = None
    schedule: str | None = None


class SearchCandidate(Struct, frozen=True, kw_only=True):
    """An item of the blob `search`. A score is None if it is not finite, as after a failed fit."""

    params: dict[str, TypedValue]
    mean_score: float | None
    std_score: float | None
    rank: int


class ObservedModel(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a callback observed of a native booster inside `track`, after the start entry was committed.

    `data` has the row count and the input columns. Its digest is empty, because a callback does not see the rows.
    """

    library: Literal["xgboost", "lightgbm"]
    version: str
    task: Literal["binary", "multiclass", "regression", "other"]
    epoch_limit: int
    params: dict[str, TypedValue]
    data: DataMetadata
    scale: ScoreScale | None = None

    def complete_start(self, started: RunStarted) -> RunStarted:
        """Return `started` with what was observed in place of what was declared."""
        is_binary = self.task == "binary"
        return copy.replace(
            started,
            algorithm=self.library,
            estimator=f"{self.library}.Booster",
            software=started.software | {self.library: self.version},
            task=self.task,
            scale=self.scale,
            threshold=started.threshold if is_binary else None,
            threshold_assumed=is_binary and started.threshold_assumed,
            tie_rule=started.tie_rule if is_binary else None,
            epoch_limit=self.epoch_limit,
            params=(started.params or {}) | self.params,
            data=self.data,
            seed=None,  # The stop has the seed that was used.
        )


class RunStopped(Body, frozen=True, kw_only=True, tag="run_stopped"):
    """The end of a run.

    `by` and `why` are the actor and the reason of a manual stop. `error` is the exception type of a failure.
    `training_confusion` and `training_metrics` are measured on the training rows; `metrics` are declared by the user.
    For an abandoned run, `result.epoch` is the last known epoch. `has_model` is True if training produced a model,
    even one that could not be stored; `registry.find_blocker` says what can be done with it.
    `has_custom_decision_rule` is True if the fitted estimator does not decide by the threshold of the start entry.
    `observed_start` and `observed_seed` are what a booster reported in training, where the start entry has otherwise.
    `fitted_threshold` is the estimator's own threshold, at or above which it predicts a class. `threshold` is then the
    run's initial one: the value that gives the same decisions by the rule "strictly above".
    `has_log_link` is True for a GLM whose prediction is the exponential of its linear terms.
    `stopped_at` is when the run ended, by its own host's clock. It is set only if an outage delayed the entry.
    Blob roles: history (the perceptron); model, reference, search and feature_names (an estimator); curves;
    final_weights; error.
    """

    result: TrainingResult = field(name="ending")
    has_model: bool = False
    has_custom_decision_rule: bool = field(name="own_rule", default=False)
    trigger: StopTrigger | None = None
    by: str | None = None
    why: str | None = None
    error: str | None = None
    training_confusion: ConfusionMatrix | None = None
    training_metrics: TaskMetrics | None = field(name="training_figures", default=None)
    metrics: dict[str, TypedValue] | None = None
    search: SearchResult | None = None
    stopped_at: datetime | None = None
    threshold: Decimal | None = None
    fitted_threshold: Decimal | None = None
    observed_start: InitialState | None = None
    observed_seed: int | None = None
    imported: ImportedStop | None = None
    observed_model: ObservedModel | None = None
    has_log_link: bool = False


class RunProgress(Struct, frozen=True):
    """The last heartbeat of a run that has no stop entry. It is stored outside the log and is not verified."""

    epoch: int | None
    seen_at: datetime | None
    dead: bool
