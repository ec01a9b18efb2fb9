"""What every page of one run shows above its content."""

from dataclasses import dataclass

from ledger.backends.base import Capability
from ledger.backends.registry import has_capability
from ledger.documents.run_summary import RunSummary, build_approval, build_run_summary
from ledger.render.blocks import Text
from ledger.render.sections.governance_sections import format_approval
lazy from ledger.web.context import PageContext


@dataclass(frozen=True, kw_only=True)
class RunHeader:
    run: int
    summary: RunSummary
    approval: Text
    is_in_use: bool
    has_worksheet: bool


def build_run_header(page: PageContext) -> RunHeader:
    """Return the header of the run in the path of `page`, or raise InputError if there is no such run."""
    state, today = page.view.state, page.view.today
    run = state.get_run(page.path_params["run"])
    summary, is_in_use = build_run_summary(state, run, today), run.number in state.get_active_deployments(today)
    return RunHeader(
        run=run.number,
        summary=summary,
        approval=format_approval(build_approval(state, run, today), page.formatter, is_in_use=is_in_use),
        is_in_use=is_in_use,
        has_worksheet=bool(run.stop and run.stop.has_model) and has_capability(run.started.body, Capability.TRACE),
    )
