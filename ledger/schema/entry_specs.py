"""The registry of entry kinds, and the decoder that is derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Literal

import msgspec

from ledger.schema import correction_validators, governance_entries, role_entries, run_entries
from ledger.schema import entry_validators as validators
from ledger.schema.body import Body
from ledger.schema.correction_entries import EntryVoided, FileAttached
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.entry_validators import InvariantState
from ledger.schema.lifecycle_entries import RunStarted, RunStopped
from ledger.schema.monitoring_entries import OutcomesRecorded, RunMonitored
from ledger.schema.monitoring_validators import validate_monitoring, validate_outcomes
from ledger.schema.role_entries import Role
from ledger.schema.subject_entries import SubjectErased, validate_subject_erasure
from ledger.schema.timestamp_entries import CheckpointTimestamped, validate_timestamp
from ledger.schema.void_rules import get_required_role


@dataclass(frozen=True, slots=True)
class EntrySpec[B: Body]:
    """The declaration of one entry kind.

    Attributes:
        body_type: The Struct of the body. Its tag is the stored kind.
        scope: "run" if the entry belongs to a run, "ledger" if its `run` is `NO_RUN`, "any" if either is valid.
        validate: Returns the violated invariant or None, and updates the state for later entries.
        is_signed: Whether the entry must carry its actor's signature. `LogWriter.append` signs it.
        signed_from_version: The lowest entry `version` to which `is_signed` applies.
        required_role: The role that the actor needs once the ledger has an admin, or a function that returns it for an
            entry. The kind must be signed.
    """

    body_type: type[B]
    scope: Literal["run", "ledger", "any"]
    validate: Callable[[Entry[B], InvariantState], str | None] = validators.accept_entry
    is_signed: bool = False
    signed_from_version: int = 1
    required_role: Role | Callable[[Entry[B]], Role | None] | None = None

    def get_required_role(self, entry: Entry[B]) -> Role | None:
        return self.required_role(entry) if callable(self.required_role) else self.required_role


def _index_specs(*specs: EntrySpec[Any]) -> frozendict[type[Body], EntrySpec[Any]]:
    return frozendict({spec.body_type: spec for spec in specs})


ENTRY_SPECS = _index_specs(
    EntrySpec(RunStarted, "run", validators.validate_start),
    EntrySpec(RunStopped, "run", validators.validate_stop),
    EntrySpec(run_entries.ThresholdShifted, "run", validators.validate_shift, is_signed=True, signed_from_version=2),
    EntrySpec(run_entries.ShiftProposed, "run", validators.validate_proposal, is_signed=True),
    EntrySpec(run_entries.RunReplayed, "run"),
    EntrySpec(run_entries.RunEvaluated, "run", validators.validate_has_model),
    EntrySpec(run_entries.RunDiagnosed, "run", validators.validate_has_model),
    EntrySpec(run_entries.BatchScored, "run", validators.validate_batch),
    EntrySpec(OutcomesRecorded, "run", validate_outcomes),
    EntrySpec(RunMonitored, "run", validate_monitoring),
    EntrySpec(run_entries.CasesDecided, "run", validators.validate_decisions),
    EntrySpec(run_entries.RunReviewed, "run", validators.validate_review, is_signed=True, required_role="validator"),
    EntrySpec(run_entries.DataErased, "any", validators.validate_erasure, is_signed=True, signed_from_version=2),
    EntrySpec(EntryVoided, "any", correction_validators.validate_void, is_signed=True, required_role=get_required_role),
    EntrySpec(FileAttached, "any", correction_validators.validate_attachment, is_signed=True),
    EntrySpec(governance_entries.LedgerCreated, "ledger", validators.validate_settings),
    EntrySpec(governance_entries.KeyPublished, "ledger", is_signed=True),
    EntrySpec(governance_entries.LedgerRestored, "ledger", is_signed=True, signed_from_version=2),
    EntrySpec(governance_entries.ModelRegistered, "ledger", is_signed=True, signed_from_version=2),
    EntrySpec(
        governance_entries.ModelDeployed,
        "ledger",
        validators.validate_deployment,
        is_signed=True,
        signed_from_version=2,
    ),
    EntrySpec(governance_entries.ModelRetired, "ledger", is_signed=True, signed_from_version=2),
    EntrySpec(
        governance_entries.FindingOpened,
        "ledger",
        validators.validate_finding_opened,
        is_signed=True,
        signed_from_version=2,
    ),
    EntrySpec(
        governance_entries.FindingAmended,
        "ledger",
        validators.validate_finding_amended,
        is_signed=True,
        required_role="validator",
    ),
    EntrySpec(
        governance_entries.FindingClosed,
        "ledger",
        validators.validate_finding_closed,
        is_signed=True,
        signed_from_version=2,
        required_role="validator",
    ),
    EntrySpec(
        governance_entries.FlagWaived, "ledger", is_signed=True, signed_from_version=2, required_role="validator"
    ),
    EntrySpec(governance_entries.PolicySet, "ledger", is_signed=True, signed_from_version=2, required_role="admin"),
    EntrySpec(governance_entries.ReportIssued, "ledger", validators.validate_report, is_signed=True),
    EntrySpec(role_entries.RoleGranted, "ledger", is_signed=True, required_role="admin"),
    EntrySpec(role_entries.RoleRevoked, "ledger", is_signed=True, required_role="admin"),
    EntrySpec(SubjectErased, "ledger", validate_subject_erasure, is_signed=True),
    EntrySpec(CheckpointTimestamped, "ledger", validate_timestamp, is_signed=True),
)

# strict=False, because measured floats are stored as strings.
_DECODER = msgspec.json.Decoder(Entry[reduce(or_, ENTRY_SPECS)], strict=False)  # type: ignore[misc]


def decode_entry(data: bytes) -> AnyEntry:
    """Decode the stored bytes `data`.

    Raises:
        ValueError: `data` is not an entry of this format version.
    """
    try:
        entry: AnyEntry = _DECODER.decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return entry
