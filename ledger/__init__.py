"""An audit-grade record of model training. Start with `Ledger`."""

# The imports are lazy so that `trainledger --help` loads no database library.
from ledger.errors import (
    EvidenceError,
    InputError,
    LedgerError,
    ReadOnlyError,
    RuleError,
    StorageError,
    TableError,
    TimestampError,
    UnavailableError,
)
from ledger.version import VERSION as __version__  # noqa: N811
lazy from ledger.api.bundles import reproduce_bundle, verify_bundle
lazy from ledger.api.ledger import Ledger
lazy from ledger.api.loaded_model import LoadedModel
lazy from ledger.api.results.audit_results import (
    BundleVerificationResult,
    ReplayListResult,
    ReplayResult,
    VerificationResult,
)
lazy from ledger.api.results.decision_results import DecisionResult
lazy from ledger.api.results.evaluation_results import EvaluationResult
lazy from ledger.api.results.governance_results import CheckResult, ModelResult
lazy from ledger.api.results.log_results import RunListResult
lazy from ledger.api.results.monitoring_results import MonitoringResult, OutcomesResult
lazy from ledger.api.results.notice_results import NoticeDocument
lazy from ledger.api.results.operation_results import ErasurePlanResult
lazy from ledger.api.results.perceptron_results import DiagnosisResult, WorksheetResult
lazy from ledger.api.results.record_results import ComparisonResult, Run, StoppedRun
lazy from ledger.api.results.report_results import Report
lazy from ledger.api.results.result import Document, Listing, Result
lazy from ledger.api.results.reuse_results import ModelExportResult, RetrainedRun
lazy from ledger.api.results.threshold_results import ShiftResult, ThresholdChoiceResult

__all__ = [
    "BundleVerificationResult",
    "CheckResult",
    "ComparisonResult",
    "DecisionResult",
    "DiagnosisResult",
    "Document",
    "ErasurePlanResult",
    "EvaluationResult",
    "EvidenceError",
    "InputError",
    "Ledger",
    "LedgerError",
    "Listing",
    "LoadedModel",
    "ModelExportResult",
    "ModelResult",
    "MonitoringResult",
    "NoticeDocument",
    "OutcomesResult",
    "ReadOnlyError",
    "ReplayListResult",
    "ReplayResult",
    "Report",
    "Result",
    "RetrainedRun",
    "RuleError",
    "Run",
    "RunListResult",
    "ShiftResult",
    "StoppedRun",
    "StorageError",
    "TableError",
    "ThresholdChoiceResult",
    "TimestampError",
    "UnavailableError",
    "VerificationResult",
    "WorksheetResult",
    "__version__",
    "reproduce_bundle",
    "verify_bundle",
]
