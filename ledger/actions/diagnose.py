"""`diagnose`: checks a run for separability, margin and sensitivity to its stop, and records the result."""

from ledger.actions.scoped_reads import read_scoped_view
from ledger.actions.session import Session
from ledger.actions.validation import require_model
from ledger.backends.base import Capability
from ledger.backends.inputs.run_inputs import open_inputs
from ledger.backends.registry import get_backend, has_capability
from ledger.backends.stored_run import StoredRun
from ledger.core.decimals import parse_decimal
from ledger.core.logger import logger
from ledger.errors import InputError, Parameter, ReadOnlyError, RuleError
from ledger.options import Number
from ledger.schema.entry import FORMAT_VERSION, Entry
from ledger.schema.run_entries import RunDiagnosed


def diagnose_run(session: Session, number: int, time_limit: Number) -> Entry[RunDiagnosed]:
    """Diagnose run `number` within about `time_limit` seconds.

    Returns:
        The recorded entry. For a read-only ledger it is not recorded, and its number is 0.

    Raises:
        InputError: `time_limit` is not a number above zero.
        RuleError: The run left no model, or its backend has no diagnosis.
    """
    if (timeout := float(parse_decimal(time_limit, "time_limit"))) <= 0:
        raise InputError(t"{Parameter('time_limit')} must be a number of seconds above zero, got {time_limit}.")
    view = read_scoped_view(session, number)
    run = StoredRun(view, number)
    require_model(run.state)
    if not has_capability(run.started, Capability.DIAGNOSE):
        raise RuleError(f"Run {number} has no diagnosis: only the built-in perceptron has one.")
    data = open_inputs(run).load_training_data()
    body = RunDiagnosed(diagnosis=get_backend(run.started).diagnose_run(run, data, timeout))
    try:
        with session.open_writer() as writer:
            return writer.append(body, number)
    except ReadOnlyError:
        logger.warning("The ledger is read-only, so this diagnosis is not recorded.")
    author = session.author
    return Entry(
        version=FORMAT_VERSION,
        number=0,
        timestamp=view.now,
        actor=author.actor,
        account=author.account,
        host=author.host,
        run=number,
        links=(),
        body=body,
    )
