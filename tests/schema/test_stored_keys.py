"""Pins the stored keys and tags, so that renaming an attribute cannot change the storage format."""

import importlib
import pkgutil

import pytest
from msgspec import Struct

from ledger import schema
from ledger.schema.body import Body
from ledger.schema.entry import EntryHeader
from ledger.schema.entry_specs import ENTRY_SPECS
from ledger.schema.entry_validators import RunInvariantState
from ledger.schema.lifecycle_entries import RunProgress

# By class name: the tag, if any, as field=value, then the keys. Never change or remove a released key.
STORED_KEYS = {
    "BlobRef": "sha256 size holds chain lines",
    "Signature": "key root value",
    "Entry": "version number at actor account host run links body blobs signature database_role",
    "CodeProvenance": "script script_sha256 commit dirty",
    "RunStarted": (
        "kind=run_started model algorithm source task start software note data seed row_order "
        "tie_rule scale threshold threshold_assumed planned_stop planned_reason epoch_limit "
        "estimator params code supplier claims process positive_index library_config replay_blocker tags parent_run "
        "imported"
    ),
    "ImportedStart": "system store run_id experiment run_name user started_at",
    "ImportedStop": "status ended_at params",
    "SearchResult": (
        "best_params estimator scoring candidate_count split_count learning_rate_basis best_score learning_rate "
        "schedule"
    ),
    "DateSplit": "column cutoff mask_sha256",
    "SearchCandidate": "params mean_score std_score rank",
    "RunStopped": (
        "kind=run_stopped ending has_model own_rule trigger by why error training_confusion training_figures metrics "
        "search stopped_at threshold fitted_threshold observed_start observed_seed imported "
        "observed_model has_log_link"
    ),
    "ObservedModel": "library version task epoch_limit params data scale",
    "ShiftImpact": "rows evaluation before after is_partial",
    "Recount": "threshold confusion evaluation disparity",
    "ThresholdShifted": (
        "kind=threshold_shifted threshold previous effective_on reason bias impacts recounts proposal proposed_by "
        "without_approval"
    ),
    "ShiftProposed": "kind=shift_proposed threshold previous reason not_before bias impacts",
    "RunReplayed": "kind=replayed comparison rows_from environment software recorded_environment on_cluster",
    "RunEvaluated": (
        "kind=evaluated source data rows as_of figures scores_column overlap drift group_column disparity "
        "recounts fingerprints compared_group_count"
    ),
    "RunDiagnosed": "kind=diagnosed diagnosis",
    "BatchScored": "kind=scored data day threshold flagged shift is_trial reason declared",
    "CasesDecided": (
        "kind=decided day rows threshold flagged shift is_trial reason scores_column line_sha256 "
        "total_rows total_flagged previous_segment authors"
    ),
    "DeclaredDecisions": "time_column periods decision_column",
    "DeclaredPeriod": "since day rows threshold shift flagged disagreement_count",
    "RunReviewed": "kind=reviewed approved comment conditions threshold shifts attachments",
    "BlobChange": "run entry role sha256 row_count",
    "SubjectErased": "kind=subject_erased model reason changes",
    "DataErased": "kind=erased reason digests shared",
    "EntryVoided": "kind=voided target target_kind target_actor reason",
    "FileAttached": "kind=attached attachment file_name title model",
    "Policy": (
        "drift_psi disparity_ratio overlap_share backdating_days shifts_per_90_days "
        "runs_per_test_set replay_days review_months max_waiver_days monitoring_days"
    ),
    "LedgerCreated": "kind=ledger_created origin name timezone fiscal_year_start policy",
    "KeyPublished": "kind=key_published key",
    "LedgerRestored": "kind=ledger_restored size root reason",
    "ModelRegistered": (
        "kind=model_registered model owner purpose tier uses limitations review_months limits contact consequence"
    ),
    "ModelDeployed": "kind=deployed model run effective_on approval reason",
    "ModelRetired": "kind=retired model effective_on reason",
    "FindingOpened": "kind=finding_opened finding title severity owner due_on run model",
    "FindingAmended": "kind=finding_amended finding reason severity owner due_on",
    "FindingClosed": "kind=finding_closed finding reason",
    "FlagWaived": "kind=waived code reason expires_on run",
    "PolicySet": "kind=policy_set policy reason",
    "ReportIssued": "kind=report_issued period starts_on ends_on as_of size root verified pages",
    "RoleGranted": "kind=role_granted name role key",
    "RoleRevoked": "kind=role_revoked name role reason",
    "ArraySummary": "shapes sha256",
    "InitialState": "learning_rate_basis weights_basis learning_rate schedule weights bias arrays origin",
    "TrainingResult": "reason basis epoch errors evidence corrections cycle weights bias arrays fingerprint best_epoch",
    "Comparison": ("verdict detail epochs_compared first_different_epoch largest_difference decisions_changed"),
    "TrainingCurve": "name epochs values",
    "Metric": "value low high undefined",
    "WeightedConfusion": "tp fp tn fn",
    "ConfusionMatrix": "tp fp tn fn weighted",
    "CalibrationBin": "low high rows predicted observed",
    "BinaryMetrics": (
        "task=binary threshold confusion accuracy precision recall fpr f1 auc baseline roc calibration "
        "average_precision ks brier"
    ),
    "ClassMetrics": "name rows precision recall fpr",
    "MulticlassMetrics": "task=multiclass matrix accuracy baseline classes weighted",
    "DecileTotals": "decile rows weight actual expected",
    "RegressionMetrics": (
        "task=regression rmse mae rae rse weighted deviance gini actual_to_expected deciles variance_power has_exposure"
    ),
    "ClusteringMetrics": "task=clustering sizes noise silhouette silhouette_rows",
    "ProjectionMetrics": "task=projection explained_variance_ratio",
    "GroupMetrics": "name rows error_rate fpr fnr confusion mae",
    "Disparity": "rate highest lowest",
    "Cycle": "first_epoch period",
    "LinearWeights": "weights bias",
    "NearbyStop": "epoch decisions_changed errors",
    "Diagnosis": (
        "separable undecided separating_line witness_rows closest_rows margin best_margin errors "
        "nearby_stops best_epoch best_epoch_errors epochs_searched"
    ),
    "ReadOptions": "separator decimal encoding header_row no_header sheet categorical missing label_map",
    "SourceMetadata": (
        "format file_name file_sha256 encoding separator decimal header_row sheet options compression footer "
        "reader_version"
    ),
    "ColumnSpec": "name kind rounded_to",
    "LabelSpec": "column classes",
    "ExcludedColumn": "column reason",
    "PreprocessingStep": "column kind count",
    "UnseenCategories": "column categories rows",
    "DataMetadata": (
        "reading table_sha256 rows positives unlabelled_rows columns label id_column left_out "
        "holdout holdout_rows steps unseen sparse split weight_column exposure_column"
    ),
    "ColumnEncoding": "column categories median centre factor",
    "Encoding": "columns",
    "Overlap": "method rows matches expected_by_chance",
    "MetricLimit": "metric operator bound",
    "OutcomesRecorded": (
        "kind=outcomes data matched_count unmatched_count repeated_count superseded_count changed_count"
    ),
    "DriftResult": "row_count score_psi score_reference is_score_checked features",
    "PerformanceResult": (
        "outcome_count latest_on revised_count metrics confusion matrix actual expected is_selective total_weight"
    ),
    "PeriodResult": (
        "period starts_on ends_on decision_count first_entry predicted_positives erased_count drift performance"
    ),
    "RunMonitored": "kind=monitored size results",
    "ColumnDrift": "column psi",
    "CheckpointTimestamped": "kind=timestamped size time url",
}


def list_stored_structs():
    modules = [importlib.import_module(f"ledger.schema.{info.name}") for info in pkgutil.iter_modules(schema.__path__)]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Struct) and value.__module__ == module.__name__
        if value not in (Body, EntryHeader, RunInvariantState, RunProgress)
    ]


def test_every_stored_struct_is_pinned():
    assert {struct.__name__ for struct in list_stored_structs()} == STORED_KEYS.keys()


@pytest.mark.parametrize("struct", list_stored_structs(), ids=lambda struct: struct.__name__)
def test_struct_has_pinned_keys_and_tag(struct):
    config = struct.__struct_config__
    tags = [f"{config.tag_field}={config.tag}"] if config.tag else []
    assert [*tags, *struct.__struct_encode_fields__] == STORED_KEYS[struct.__name__].split()


def test_every_body_type_has_entry_spec():
    assert {struct for struct in list_stored_structs() if issubclass(struct, Body)} == set(ENTRY_SPECS)


def test_only_observations_and_the_first_entry_are_unsigned():
    unsigned_kinds = {spec.body_type.__struct_config__.tag for spec in ENTRY_SPECS.values() if not spec.is_signed}
    observations = {"run_started", "run_stopped", "replayed", "evaluated", "diagnosed", "outcomes", "monitored"}
    assert unsigned_kinds == {"ledger_created", "scored", "decided", *observations}


def test_every_kind_that_needs_role_is_signed():
    assert all(spec.is_signed for spec in ENTRY_SPECS.values() if spec.required_role)
