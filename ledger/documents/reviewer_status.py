"""What the controls will make of an actor's review of a run, known before it is signed."""

from typing import cast

from ledger.documents.json_struct import JsonStruct
from ledger.schema.access_control import AccessControl
from ledger.schema.entry_specs import ENTRY_SPECS
from ledger.schema.role_entries import Role
from ledger.schema.run_entries import RunReviewed
from ledger.state.independence import find_same_account, find_same_person
from ledger.state.ledger_state import LedgerState
lazy from ledger.store.writer import Author


class ReviewerStatus(JsonStruct, frozen=True, kw_only=True):
    """`is_author` rules out an approval, and `missing_role` any review. `shares_account` gets an approval flagged."""

    is_author: bool
    shares_account: bool
    missing_role: str | None


def build_reviewer_status(state: LedgerState, run_number: int, reviewer: Author) -> ReviewerStatus:
    author_entries = state.get_run(run_number).list_author_entries()
    role = cast("Role", ENTRY_SPECS[RunReviewed].required_role)
    return ReviewerStatus(
        is_author=find_same_person(reviewer.actor, author_entries) is not None,
        shares_account=find_same_account(reviewer, author_entries) is not None,
        missing_role=role if AccessControl(state.ledger_entries).is_missing_role(reviewer.actor, role) else None,
    )
