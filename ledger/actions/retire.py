"""`retire`: takes a model out of use."""

from datetime import date

from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session
from ledger.core.arguments import validate_model_name, validate_text
from ledger.errors import RuleError
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import ModelRetired


def retire_model(session: Session, name: str, reason: str, effective: date | None) -> Entry[ModelRetired]:
    """Take the model `name` out of use from `effective`, by default today. It must be in use on that date."""
    name, reason = validate_model_name(name), validate_text(reason, "reason")
    with session.open_writer() as writer:
        state = read_scoped_state(writer.log, model=name)
        model, effective_on = state.get_model(name), effective or state.to_local_date(writer.now)
        if model.get_effective_deployment(effective_on) is None:
            raise RuleError(
                f'No run of a model "{name[:80]}" is in use on {effective_on}. '
                "`trainledger model list` shows the models in use.",
                parameter="model",
            )
        return writer.append(ModelRetired(model=model.name, effective_on=effective_on, reason=reason))
