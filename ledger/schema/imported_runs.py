"""What another tracking system states about a run that was imported from it. The ledger observed none of it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ledger.schema.training_metadata import TypedValue

UNFINISHED_STATUSES = ("RUNNING", "SCHEDULED")

type _AwareTime = Annotated[datetime, Meta(tz=True)]


class ImportedStart(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The identity of the run in its `store`, which is a file name or a URL without credentials."""

    system: Literal["mlflow"]
    store: str
    run_id: str
    experiment: str
    run_name: str | None = None
    user: str | None = None
    started_at: _AwareTime | None = None


class ImportedStop(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state of the run at the import. `params` were logged after an earlier import recorded it as unfinished."""

    status: str
    ended_at: _AwareTime | None = None
    params: dict[str, TypedValue] | None = None

    @property
    def is_unfinished(self) -> bool:
        """Whether a later import may record another stop."""
        return self.status in UNFINISHED_STATUSES
