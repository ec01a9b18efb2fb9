"""Converts the arguments of `Ledger.decide` to a request."""

from ledger.actions.decisions.case_scorer import CaseRequest, DecisionTarget, validate_identifier, validate_values
from ledger.actions.score import parse_declaration
from ledger.api.conversion import check_option_names, parse_run_or_name
from ledger.core.arguments import validate_choice, validate_name
from ledger.options import DecideOptions, RunNumber
from ledger.schema.table_metadata import ReadOptions


def build_case_request(
    model: RunNumber | str, values: object, identifier: object, options: DecideOptions
) -> CaseRequest:
    """Return the request for one case, or raise InputError. A `model` that is a string of digits is a run's number."""
    check_option_names(options, DecideOptions)
    if isinstance(run := parse_run_or_name(model, "model"), str):
        run = validate_name(run, "model")
    scores, decimal = options.get("scores"), options.get("decimal")
    target = DecisionTarget(
        run, None if scores is None else validate_name(scores, "scores"), *parse_declaration(options)
    )
    read_options = ReadOptions(decimal=None if decimal is None else validate_choice(decimal, (".", ","), "decimal"))
    return CaseRequest(target, validate_identifier(identifier), validate_values(values), read_options)
