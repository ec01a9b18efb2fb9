"""`stop`: asks a run in another process to stop."""

import time

from ledger.actions.run_lifecycle import POLL_SECONDS
from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.core.arguments import validate_text
from ledger.errors import RuleError
from ledger.store import heartbeats

STOP_TIMEOUT_SECONDS = 10


def request_stop(session: Session, number: int, reason: str) -> None:
    """Ask run `number` to stop for `reason`, and wait for it. After STOP_TIMEOUT_SECONDS the request stays pending.

    Raises:
        RuleError: The run has already stopped.
    """
    request = heartbeats.StopRequest(session.author.actor, validate_text(reason, "reason"))
    if stop := read_scoped_view(session, number).state.get_run(number).stop:
        raise RuleError(f"Run {number} has already stopped ({stop.result.reason}).")
    with session.open_writer() as writer:
        heartbeats.request_stop(writer.connection, number, request)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while time.monotonic() < deadline and read_scoped_view(session, number).state.get_run(number).stop is None:
        time.sleep(POLL_SECONDS)
