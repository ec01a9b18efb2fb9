"""`runs`: the runs that match a filter."""

from datetime import date, datetime

from ledger.audit.verified_view import VerifiedView
from ledger.core.arguments import validate_choice, validate_name
from ledger.core.normalization import normalize_text
from ledger.core.tags import validate_tags
from ledger.schema.training_metadata import STOP_REASONS
from ledger.state.fiscal_calendar import Quarter
from ledger.state.run_state import RunState


def filter_runs(
    view: VerifiedView,
    model: str | None,
    stop_reason: str | None,
    quarter: str | None,
    since: date | None,
    until: date | None,
    tags: object = None,
) -> list[RunState]:
    """Return the runs in `view` that match every filter that is not None. The dates apply to a run's start."""
    state, first_date, last_date = view.state, since or date.min, until or date.max
    stop_reason = stop_reason and validate_choice(stop_reason, STOP_REASONS, "stop_reason")
    model_key = None if model is None else normalize_text(validate_name(model, "model"))
    required_tags = validate_tags(tags).items()
    if quarter is not None:
        period = Quarter.parse(quarter, state.settings.fiscal_year_start)
        first_date, last_date = max(first_date, period.starts_on), min(last_date, period.ends_on)
    return [
        run
        for run in state.runs.values()
        if first_date <= state.to_local_date(get_start_time(run)) <= last_date
        and (model_key is None or normalize_text(run.started.body.model) == model_key)
        and (not stop_reason or (run.stop and run.stop.result.reason == stop_reason))
        and required_tags <= run.started.body.tags.items()
    ]


def get_start_time(run: RunState) -> datetime:
    """Return when `run` started: for an imported run, according to its source."""
    imported = run.started.body.imported
    return (imported and imported.started_at) or run.started.timestamp
