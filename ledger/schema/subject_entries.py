"""The entry that records the erasure of one person's rows, and its invariants."""

from msgspec import Struct

from ledger.schema.body import Body
from ledger.schema.entry import Entry
from ledger.schema.entry_validators import InvariantState

# The blob that gives each remaining row of a training table its original index, or marks it as a holdout row.
ROW_INDEX_ROLE = "row_index"


def format_replacement_role(entry_number: int, role: str) -> str:
    """Return the role under which an erasure stores the replacement of the blob `role` of entry `entry_number`."""
    return f"{entry_number}.{role}"


class BlobChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change to the blob with `role` in entry number `entry` of `run`.

    `sha256` is the blob that the run releases, or None if it had none in that role. The erasure's own blob with the
    role `replacement_role`, if there is one, replaces it. `row_count` is the number of rows removed from a table.
    """

    run: int
    entry: int
    role: str
    sha256: str | None = None
    row_count: int = 0

    @property
    def replacement_role(self) -> str:
        return format_replacement_role(self.entry, self.role)


class SubjectErased(Body, frozen=True, kw_only=True, tag="subject_erased"):
    """The erasure of one person's rows, requested for `model`. Nothing in it is derived from their identifier."""

    model: str
    reason: str
    changes: tuple[BlobChange, ...]


def validate_subject_erasure(entry: Entry[SubjectErased], state: InvariantState) -> str | None:
    """Only a blob that holds rows or the model is released, and every replacement can be erased in turn."""
    changes, violation = entry.body.changes, None
    if not changes or not entry.blobs.keys() <= {change.replacement_role for change in changes}:
        violation = "changes no blob, or stores a blob that replaces none"
    for change in changes:
        if (run := state.runs.get(change.run)) is None:
            if state.is_complete_log:
                violation = f"changes a blob of run {change.run}, which never started"
            continue
        replacement = entry.blobs.get(change.replacement_role)
        is_added_index = change.sha256 is None and change.role == ROW_INDEX_ROLE and replacement is not None
        if not (is_added_index or change.sha256 in run.erasable_digests):
            violation = f"erases a blob that is not the rows or the model of run {change.run}"
        if replacement:
            run.erasable_digests.append(replacement.sha256)
            if replacement.content not in ("rows", "model"):
                violation = "stores a replacement that could not be erased"
    return violation
