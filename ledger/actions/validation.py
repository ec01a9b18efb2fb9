"""Preconditions on the state of a run that several commands share."""

from datetime import date
from decimal import Decimal

from ledger.core.decimals import format_decimal
from ledger.errors import InputError, Parameter, RuleError
from ledger.schema.lifecycle_entries import RunStopped
from ledger.schema.run_entries import DataErased
from ledger.state.run_state import RunState


def require_model(run: RunState) -> RunStopped:
    """Return the stop of `run`, or raise RuleError if the run is live or produced no model."""
    if run.stop is None:
        raise RuleError(
            f"Run {run.number} has not stopped. Wait for it, or end it with `trainledger stop`.", code="not_stopped"
        )
    if not run.stop.has_model:
        raise RuleError(f"Run {run.number} left no model ({run.stop.result.reason}). Train it again.", code="no_model")
    return run.stop


def require_threshold(run: RunState, as_of: date) -> Decimal:
    """Return the threshold of `run` on `as_of`, or raise RuleError if the run has no model or no threshold."""
    require_model(run)
    if (threshold := run.get_effective_threshold(as_of)) is None:
        started = run.started.body
        raise RuleError(
            f"Run {run.number} ({started.algorithm}, {started.task}) has no threshold. "
            "Only a binary classifier that gives a score has one.",
            code="no_threshold",
        )
    return threshold


def require_no_new_erasure(run: RunState, measured_run: RunState) -> None:
    """Raise RuleError if `run` has an erasure that its earlier state `measured_run` lacks.

    What was measured on the rows of `measured_run`, such as the names of groups, must not be stored after it.
    """
    if (run.subject_erasures, run.get_latest(DataErased)) != (
        measured_run.subject_erasures,
        measured_run.get_latest(DataErased),
    ):
        raise RuleError(f"Rows of run {run.number} were erased while they were measured. Try again.")


def validate_threshold(run: RunState, threshold: Decimal) -> Decimal:
    """Return `threshold`, or raise InputError if `run` scores by probability and it is not from 0 to 1."""
    if run.started.body.scale == "probability" and not 0 <= threshold <= 1:
        raise InputError(
            t"Run {run.number} scores by probability, from 0 to 1, so {Parameter('threshold')} cannot be "
            t"{format_decimal(threshold)}.",
            code="not_a_probability",
        )
    return threshold
