"""External runs as a `Backend`."""

from typing import override

from ledger.backends.base import Backend, Capability
from ledger.errors import Parameter, RuleError
lazy from ledger.backends.model import Model
lazy from ledger.backends.stored_run import StoredRun
lazy from ledger.schema.lifecycle_entries import RunStarted


class ExternalBackend(Backend):
    """Has no capability: the record holds only what was declared, and scores come in a column of a table."""

    name = "external"
    capabilities = frozenset[Capability]()

    @override
    def matches_run(self, started: RunStarted) -> bool:
        return started.source in ("track", "declare")

    @override
    def load_model(self, run: StoredRun) -> Model:
        raise RuleError(
            t"Run {run.number} was trained outside trainledger, which cannot compute its scores. "
            t"Put them in a column of the table, and name it with {Parameter('scores')}."
        )
