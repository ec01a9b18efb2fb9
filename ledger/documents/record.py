"""The accountability record of one run. It is also written into bundles, so it describes no other run."""

import copy
from datetime import date
from decimal import Context, Decimal
from typing import Literal

from msgspec.structs import asdict

from ledger.audit.verified_view import VerifiedView
from ledger.backends.base import Capability
from ledger.backends.registry import find_blocker, has_capability
from ledger.backends.sklearn.format_1_stops import is_stop_reason_unreliable
from ledger.core.garbage_collection import pause_collection
from ledger.core.normalization import normalize_text
from ledger.documents.attachment_summaries import RecordAttachment, build_record_attachments
from ledger.documents.common import (
    DOCUMENT_FORMAT,
    CheckpointInfo,
    LedgerInfo,
    build_checkpoint_info,
    build_ledger_info,
)
from ledger.documents.data_provenance import (
    BlobInfo,
    DataSummary,
    Erasure,
    Preprocessing,
    build_data_summary,
    build_preprocessing,
    has_erased_training_rows,
    partition_blobs,
)
from ledger.documents.diagnosis_summary import DiagnosisSummary, build_diagnosis
from ledger.documents.evaluation import EffectiveMeasurement, Evaluation, build_effective_measurement, build_evaluation
from ledger.documents.flag_summaries import FlagSummary, build_flag_summary, collect_cautions, collect_open_flags
from ledger.documents.group_measurements import EffectiveGroups, build_effective_groups
from ledger.documents.json_struct import (
    IsoDate,
    IsoTimestamp,
    JsonMap,
    JsonStruct,
    JsonValue,
    convert_optional,
    to_iso_timestamp,
)
from ledger.documents.metric_summaries import TaskSummary, build_training_summary
from ledger.documents.model_inventory import (
    DeploymentPeriod,
    FindingSummary,
    Registration,
    build_deployment_periods,
    build_finding_summary,
    build_registration,
)
from ledger.documents.replay_summaries import RecordedReplay, build_recorded_replay
from ledger.documents.role_summaries import RoleChange, build_signer_role_changes
from ledger.documents.run_summary import (
    Approval,
    Review,
    RunSummary,
    build_approval,
    build_review,
    build_run_summary,
    get_learning_rate_source,
)
from ledger.documents.scored_batches import BatchSummary, build_batch_summaries
from ledger.documents.search_summary import SearchSummary, build_search_summary, decode_typed_values
from ledger.documents.threshold_shifts import Shift, build_shift
from ledger.documents.training_progress import (
    Curve,
    DecisionBoundary,
    EpochWeights,
    SeparabilityProof,
    build_curves,
    build_decision_boundary,
    build_epoch_history,
    get_separability,
    list_feature_names,
    list_weight_names,
)
from ledger.documents.verification_summary import VerificationSummary, build_verification_summary
from ledger.documents.void_summaries import Void, build_run_voids
from ledger.schema.run_entries import (
    RunDiagnosed,
    RunEvaluated,
    RunReplayed,
    RunReviewed,
    ThresholdShifted,
)
from ledger.schema.training_metadata import INITIAL_PREDICTION_ORIGINS, Basis, ScoreScale, WeightsOrigin
from ledger.state.run_state import RunState

_FACTOR_CONTEXT = Context(prec=15, traps=[])

type ReplayInput = Literal["stored", "table", "arrays"]


class ArrayDigest(JsonStruct, frozen=True, kw_only=True):
    """The shapes and the digest of weight arrays that are stored in a blob."""

    shapes: list[list[int]]
    sha256: str


class WeightCycle(JsonStruct, frozen=True, kw_only=True):
    first_epoch: int
    period: int


class CodeInfo(JsonStruct, frozen=True, kw_only=True):
    """The script that called the Python API, and the state of its git tree."""

    script: str | None
    script_sha256: str | None
    commit: str | None
    dirty: bool | None


class Integrity(JsonStruct, frozen=True, kw_only=True):
    """The run's `entries` are proved to be in `checkpoint`, which extends `remembered_entries` cached entries."""

    checkpoint: CheckpointInfo
    entries: list[int]
    remembered_entries: int
    verification: VerificationSummary | None


class BlockerInfo(JsonStruct, frozen=True, kw_only=True):
    """Why a run cannot be replayed or cannot score. `code` is that of a `Blocker`, and `detail` is in English."""

    code: str
    detail: str


class BundleInfo(JsonStruct, frozen=True, kw_only=True):
    with_data: bool


class Record(RunSummary, frozen=True, kw_only=True):
    """The accountability record. `cautions` are the flags that the run would raise once it is under review."""

    document: Literal["record"]
    format: int
    account: str
    host: str
    database_role: str | None
    role_changes: list[RoleChange]
    note: str | None
    tags: dict[str, str]
    parent_run: int | None
    supplier: str | None
    claims: list[str]
    description: Registration | None
    data: DataSummary | None
    preparation: Preprocessing | None
    features: list[str] | None
    weight_names: list[str] | None
    learning_rate_basis: Basis
    learning_rate_schedule: str | None
    initial_weights: list[Decimal] | None
    initial_bias: Decimal | None
    initial_weights_basis: Basis
    initial_weights_origin: WeightsOrigin | None
    initial_arrays: ArrayDigest | None
    seed: int | None
    row_order: Literal["file", "shuffled"] | None
    tie_rule: Literal["strictly_above"] | None
    scale: ScoreScale | None
    planned_stop: int | None
    planned_reason: str | None
    epoch_limit: int | None
    estimator: str | None
    software: JsonMap[str]
    code: CodeInfo | None
    threshold_assumed: bool
    exact: bool
    params: dict[str, JsonValue] | None
    library_config: dict[str, bool | int | str] | None
    search: SearchSummary | None
    last_known_epoch: int | None
    own_rule: bool
    corrections: int | None
    cycle: WeightCycle | None
    final_weights: list[Decimal] | None
    final_bias: Decimal | None
    final_arrays: ArrayDigest | None
    fingerprint: str | None
    training_figures: TaskSummary | None
    declared_metrics: dict[str, JsonValue] | None
    separable: bool | None
    separability_proof: SeparabilityProof | None
    errors_per_epoch: list[int] | None
    weights_by_epoch: list[EpochWeights] | None
    curves: list[Curve]
    initial_threshold: Decimal | None
    fitted_threshold: Decimal | None
    threshold_entry: int | None
    threshold_shifts: list[Shift]
    proposed_shifts: list[Shift]
    decision_line: DecisionBoundary | None
    measured: EffectiveMeasurement | None
    evaluations: list[Evaluation]
    group_measurements: list[EffectiveGroups]
    diagnosis: DiagnosisSummary | None
    replayable: bool
    replay_blocker: BlockerInfo | None
    scoring_blocker: BlockerInfo | None
    replays: list[RecordedReplay]
    approval: Approval
    reviews: list[Review]
    in_use: bool
    use: list[DeploymentPeriod]
    scored_batches: list[BatchSummary]
    erasures: list[Erasure]
    stored: list[BlobInfo]
    attachments: list[RecordAttachment]
    voids: list[Void]
    findings: list[FindingSummary]
    flags: list[FlagSummary]
    cautions: list[FlagSummary]
    ledger_flags: list[FlagSummary]
    integrity: Integrity
    bundle: BundleInfo | None
    ledger: LedgerInfo
    as_of: IsoDate
    today: IsoDate
    made_at: IsoTimestamp
    observed_library: str | None = None  # Set if a callback observed a native booster inside `track`.
    rating_factors: list[Decimal] | None = None  # For a GLM with a log link, the exponential of each final weight.
    base_value: Decimal | None = None  # The exponential of its final bias.


@pause_collection()  # A confusion matrix can have a million cells.
def build_record(
    view: VerifiedView, run_number: int, as_of: date | None = None, *, bundle: BundleInfo | None = None
) -> Record:
    """Return the record of the run `run_number`.

    Args:
        view: A view that holds the run's entries.
        run_number: The run to describe.
        as_of: The date that selects the threshold and the errors counted at it. Everything else is as of today.
        bundle: The bundle that the record is written into, if any.
    """
    state, today = view.state, view.today
    run, as_of = state.get_run(run_number), as_of or today
    started, body, stop = run.started, run.started.body, run.stop
    start, result = run.initial_state, stop.result if stop else None
    model = state.get_model(body.model)
    effective_shift = run.get_effective_shift(as_of)
    last_evaluation, last_diagnosis = run.get_latest(RunEvaluated), run.get_latest(RunDiagnosed)
    separable, separability_proof = get_separability(run)
    errors_per_epoch, weights_by_epoch = build_epoch_history(view, run)
    stored_blobs, erasures = partition_blobs(run)
    flags, cautions, ledger_flags = _build_flags(view, run)
    rate_source, replay_blocker = get_learning_rate_source(run), _build_blocker(run, Capability.REPLAY)
    has_weights = (start.weights and start.origin not in INITIAL_PREDICTION_ORIGINS) or (result and result.weights)
    weight_names = list_weight_names(view, run) if has_weights else None
    params = body.params
    if stop and stop.imported and stop.imported.params:
        params = stop.imported.params | (params or {})
    observed_model = stop.observed_model if stop else None
    data = None if observed_model else body.data  # A callback does not see the rows.
    rating_factors = base_value = None
    if stop and stop.has_log_link and stop.result.weights and stop.result.bias is not None:
        *rating_factors, base_value = map(_FACTOR_CONTEXT.exp, (*stop.result.weights, stop.result.bias))
    return Record(
        **asdict(_build_summary(view, run, as_of)),
        document="record",
        format=DOCUMENT_FORMAT,
        account=started.account,
        host=started.host,
        database_role=started.database_role,
        role_changes=build_signer_role_changes(state, run_number),
        note=body.note,
        tags=body.tags,
        parent_run=body.parent_run,
        supplier=body.supplier,
        claims=list(body.claims),
        description=build_registration(model),
        data=build_data_summary(data) if data else None,
        preparation=build_preprocessing(data) if data else None,
        observed_library=observed_model.library if observed_model else None,
        features=weight_names if weight_names and body.source == "fit" else list_feature_names(view, run),
        weight_names=weight_names,
        learning_rate_basis=rate_source.learning_rate_basis,
        learning_rate_schedule=rate_source.schedule,
        initial_weights=None if start.weights is None else list(start.weights),
        initial_bias=start.bias,
        initial_weights_basis=start.weights_basis,
        initial_weights_origin=start.origin,
        initial_arrays=convert_optional(start.arrays, ArrayDigest),
        seed=run.seed,
        row_order=body.row_order,
        tie_rule=body.tie_rule,
        scale=body.scale,
        planned_stop=body.planned_stop,
        planned_reason=body.planned_reason,
        epoch_limit=body.epoch_limit,
        estimator=body.estimator,
        software=JsonMap(body.software),
        code=convert_optional(body.code, CodeInfo),
        threshold_assumed=body.threshold_assumed,
        exact=has_capability(body, Capability.EXACT_ARITHMETIC),
        params=None if params is None else decode_typed_values(params),
        library_config=body.library_config,
        search=build_search_summary(view, run),
        last_known_epoch=run.progress.epoch if run.progress and not stop else None,
        own_rule=bool(stop and stop.has_custom_decision_rule),
        corrections=result.corrections if result else None,
        cycle=convert_optional(result.cycle, WeightCycle) if result else None,
        final_weights=list(result.weights) if result and result.weights is not None else None,
        final_bias=result.bias if result else None,
        final_arrays=convert_optional(result.arrays, ArrayDigest) if result else None,
        rating_factors=rating_factors,
        base_value=base_value,
        fingerprint=result.fingerprint if result else None,
        training_figures=build_training_summary(run),
        declared_metrics=decode_typed_values(stop.metrics) if stop and stop.metrics is not None else None,
        separable=separable,
        separability_proof=separability_proof,
        errors_per_epoch=errors_per_epoch,
        weights_by_epoch=weights_by_epoch,
        curves=build_curves(view, run),
        initial_threshold=run.initial_threshold,
        fitted_threshold=stop.fitted_threshold if stop else None,
        threshold_entry=effective_shift.number if effective_shift else None,
        threshold_shifts=[build_shift(state, entry, today) for entry in run.list_entries(ThresholdShifted)],
        proposed_shifts=[build_shift(state, entry, today) for entry in run.list_pending_proposals()],
        decision_line=build_decision_boundary(run, run.get_effective_threshold(as_of)),
        measured=build_effective_measurement(run, last_evaluation, as_of) if last_evaluation else None,
        evaluations=[build_evaluation(view, entry) for entry in run.list_entries(RunEvaluated)],
        group_measurements=build_effective_groups(view, run, as_of),
        diagnosis=build_diagnosis(last_diagnosis) if last_diagnosis else None,
        replayable=replay_blocker is None,
        replay_blocker=replay_blocker,
        scoring_blocker=_build_blocker(run, Capability.PREDICT),
        replays=[build_recorded_replay(entry) for entry in run.list_entries(RunReplayed)],
        approval=build_approval(state, run, as_of),
        reviews=[build_review(state, entry) for entry in run.list_entries(RunReviewed)],
        in_use=run_number in state.get_active_deployments(today),
        use=[period for period in build_deployment_periods(state, model) if period.run == run_number],
        scored_batches=build_batch_summaries(state, run),
        erasures=erasures,
        stored=stored_blobs,
        attachments=build_record_attachments(state, run),
        voids=build_run_voids(state, run),
        findings=[
            build_finding_summary(state, finding, today)
            for finding in state.findings.values()
            if finding.applies_to(run)
        ],
        flags=flags,
        cautions=cautions,
        ledger_flags=ledger_flags,
        integrity=Integrity(
            checkpoint=build_checkpoint_info(view.checkpoint),
            entries=[entry.number for entry in run.entries],
            remembered_entries=view.anchored_size,
            verification=build_verification_summary(view.verification) if view.verification else None,
        ),
        bundle=bundle,
        ledger=build_ledger_info(state),
        as_of=as_of.isoformat(),
        today=today.isoformat(),
        made_at=to_iso_timestamp(view.now),
    )


def find_replay_input(record: Record) -> ReplayInput | None:
    """Return where a replay gets its rows: the ledger or the bundle of `record`, or the caller's table or X and y.

    It is None if no replay is possible, as after the erasure of a person's training rows, of which no copy may stay.
    """
    if record.replay_blocker and record.replay_blocker.code != "rows_erased":
        return None
    if any(erasure.training_row_count for erasure in record.erasures):
        return None
    if has_erased_training_rows(record.erasures) or (record.bundle and not record.bundle.with_data):
        return "arrays" if record.source == "fit" else "table"
    return "stored"


def _build_summary(view: VerifiedView, run: RunState, as_of: date) -> RunSummary:
    """Return the summary of `run`, with the full message of a failure for as long as its blob is stored."""
    summary, blob_ref = build_run_summary(view.state, run, as_of), run.get_blob_ref("error")
    if (
        summary.stop
        and summary.stop.is_reason_unreliable
        and (layout := view.load_json_blob(run.get_blob_ref("layout"), dict))
    ):
        is_unreliable = is_stop_reason_unreliable(run, is_sparse=layout.get("kind") == "sparse")
        return copy.replace(summary, stop=copy.replace(summary.stop, is_reason_unreliable=is_unreliable))
    if summary.stop and blob_ref and not run.find_erasure(blob_ref) and (message := view.load_blob(blob_ref)):
        return copy.replace(summary, stop=copy.replace(summary.stop, error=message.decode(errors="replace")))
    return summary


def _build_blocker(run: RunState, capability: Capability) -> BlockerInfo | None:
    blocker = find_blocker(run, capability)
    if blocker is None and capability is Capability.REPLAY and run.has_erased_training_rows():
        return BlockerInfo(code="rows_erased", detail=f"Training rows of run {run.number} were erased.")
    return None if blocker is None else BlockerInfo(code=blocker.code, detail=blocker.detail)


def _build_flags(view: VerifiedView, run: RunState) -> tuple[list[FlagSummary], list[FlagSummary], list[FlagSummary]]:
    """Return the open flags of `run` and its model, those that it would raise under review, and the ledger's."""
    flags = collect_open_flags(view)
    cautions = collect_cautions(view, run.number, flags) if run.stop and run.stop.has_model else []
    summaries = [build_flag_summary(view.state, flag) for flag in flags if flag.run in (None, run.number)]
    model = normalize_text(run.started.body.model)
    return (
        [flag for flag in summaries if flag.model and normalize_text(flag.model) == model],
        [build_flag_summary(view.state, flag) for flag in cautions],
        [flag for flag in summaries if flag.model is None],
    )
