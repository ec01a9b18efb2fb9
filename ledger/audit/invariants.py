"""Checks each entry against the invariants that all kinds share, and against its `EntrySpec`."""

from datetime import MAXYEAR, MINYEAR
from sys import intern
from typing import Any

from ledger.audit.verification import Problem
from ledger.core.normalization import normalize_text
from ledger.schema.access_control import AccessControl
from ledger.schema.entry import NO_RUN, AnyEntry
from ledger.schema.entry_specs import ENTRY_SPECS, EntrySpec
from ledger.schema.entry_validators import InvariantState
from ledger.schema.governance_entries import KeyPublished, LedgerCreated
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.void_rules import TRACKED_TYPES
from ledger.store.entry_signatures import verify_entry_signature

_RANGE_VIOLATION = "has a time or a number that is out of range"


def build_problem(code: str, entry: AnyEntry, predicate: str) -> Problem:
    """Return the problem `code` of `entry`. `predicate` is worded to follow "Entry 7 (kind)"."""
    return Problem(code, f"Entry {entry.number} ({entry.kind}) {predicate}.", entry.number)


class InvariantChecker:
    """Checks entries in log order. See `InvariantState` for `is_complete_log`."""

    def __init__(self, *, is_complete_log: bool) -> None:
        self.state = InvariantState(is_complete_log)
        self._access = AccessControl()
        self._highest_version = 0

    def check_entry(self, entry: AnyEntry, data: bytes | None, previous_root: bytes | None) -> list[Problem]:
        """Return the problems of `entry`, and update the state for later entries.

        Args:
            entry: The next entry.
            data: Its stored bytes, read only if it is signed. None if its signature value is verified already.
            previous_root: The log's root before `entry`, or None to skip comparing it with the signed root.
        """
        spec, problems = ENTRY_SPECS[type(entry.body)], []
        # A lower version would exempt a forged entry from the invariants that later formats add.
        if entry.version < self._highest_version:
            predicate = f"has version {entry.version}, after an entry of version {self._highest_version}"
            problems.append(build_problem("rule_broken", entry, predicate))
        else:
            self._highest_version = entry.version
        if violation := self._validate_body(entry, spec):
            problems.append(build_problem("rule_broken", entry, violation))
        if (spec.is_signed or entry.signature) and (problem := self._check_signer(entry, spec, data, previous_root)):
            problems.append(problem)
        return problems

    def _check_signer(
        self, entry: AnyEntry, spec: EntrySpec[Any], data: bytes | None, previous_root: bytes | None
    ) -> Problem | None:
        """Check the signature and the role. A role change that fails either check has no effect on later entries."""
        if is_key := isinstance(entry.body, KeyPublished):
            self._access.apply_entry(entry)
        needs_signature = entry.signature or entry.version >= spec.signed_from_version
        if needs_signature and (violation := self._validate_signature(entry, data, previous_root)):
            return build_problem("bad_signature", entry, violation)
        if violation := self._access.validate_authority(entry, spec.get_required_role(entry)):
            return build_problem("rule_broken", entry, violation)
        if not is_key:
            self._access.apply_entry(entry)
        return None

    def has_key(self, key: str) -> bool:
        """Return whether `key` is some actor's latest published key."""
        return key in self._access.published_keys.values()

    def _validate_body(self, entry: AnyEntry, spec: EntrySpec[Any]) -> str | None:
        state, run, body_type = self.state, entry.run, spec.body_type
        if (entry.number == 1) != (body_type is LedgerCreated):
            return "is out of order: the first entry, and only the first, creates the ledger"
        if spec.scope == ("run" if run == NO_RUN else "ledger"):
            return "is assigned to the wrong run"
        if body_type in TRACKED_TYPES:
            state.void_index.add_entry(entry)
        if run != NO_RUN and body_type is not RunStarted and run not in state.runs:
            return f"belongs to run {run}, which never started"
        try:
            violation = spec.validate(entry, state)
        except ArithmeticError:  # From a signalling NaN, or a time that overflows in the ledger's time zone.
            violation = _RANGE_VIOLATION
        if run != NO_RUN:
            erasable_digests = state.runs[run].erasable_digests
            for blob in entry.blobs.values():
                # A segment that continues has added the latest digest, unless its first entry was not read.
                if blob.content != "figures" and (blob.line_count < 2 or erasable_digests[-1:] != [blob.sha256]):
                    erasable_digests.append(intern(blob.sha256))
        return violation if MINYEAR < entry.timestamp.year < MAXYEAR else _RANGE_VIOLATION

    def _validate_signature(self, entry: AnyEntry, data: bytes | None, previous_root: bytes | None) -> str | None:
        signature = entry.signature
        if signature is None:
            return "must be signed and is not"
        if signature.key != self._access.published_keys.get(normalize_text(entry.actor)):
            return "is not signed with its actor's published key"
        if data is not None and not verify_entry_signature(data, signature):
            return "has a signature that does not match it"
        if previous_root is not None and signature.root != previous_root.hex():
            return "signs a root that differs from the root of the entries before it"
        return None
