"""`deploy`: puts a run into use for its model."""

from datetime import date

from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session
from ledger.actions.shift import validate_effective_date
from ledger.actions.validation import require_model
from ledger.core.arguments import validate_optional_text, validate_text
from ledger.core.logger import logger
from ledger.errors import Parameter, RuleError
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import ModelDeployed
from ledger.schema.run_entries import RunReviewed

_APPROVAL_PROBLEMS = frozendict(
    none="has not been approved",
    rejected="was rejected in its latest review",
    stale="was shifted after its approval",
)


def deploy_run(
    session: Session, run_number: int, effective: date | None, *, without_approval: bool, reason: str | None
) -> Entry[ModelDeployed]:
    """Put `run_number` into use from `effective`, by default today.

    Raises:
        RuleError: No approval covers the run on that date, and `without_approval` is False.
    """
    reason = validate_text(reason, "reason") if without_approval else validate_optional_text(reason, "reason")
    with session.open_writer() as writer:
        state = read_scoped_state(writer.log, run_number)
        run = state.get_run(run_number)
        require_model(run)
        effective_on = validate_effective_date(state, run, effective or state.to_local_date(writer.now))
        model = state.get_model(run.started.body.model)
        if (deployment := model.get_effective_deployment(effective_on)) and deployment.body.run == run_number:
            raise RuleError(f"Run {run_number} is in use already, since {deployment.body.effective_on}.")
        review, problem = run.get_latest(RunReviewed), _APPROVAL_PROBLEMS.get(run.get_approval_status())
        if review and not problem and effective_on < (approved_on := state.to_local_date(review.timestamp)):
            problem = f"has its latest approval from {approved_on}, which does not cover {effective_on}"
        if problem and not without_approval:
            raise RuleError(
                t"Run {run_number} {problem}. Have a reviewer approve it with `trainledger review`, or declare the "
                t"exception with {Parameter('without_approval', True)} and {Parameter('reason')}."
            )
        approval = review.number if review and not problem else None
        entry = writer.append(
            ModelDeployed(model=model.name, run=run_number, effective_on=effective_on, approval=approval, reason=reason)
        )
    if model.registration is None:
        logger.warning(
            'The model "%s" has no owner or purpose yet. Give them with `trainledger model register`.', model.name
        )
    return entry
