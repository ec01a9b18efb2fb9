"""`model register`: a model's owner, purpose and limits of use."""

import re
from collections.abc import Iterable
from copy import replace
from typing import Any, cast

from ledger.actions.scoped_reads import read_scoped_state
from ledger.actions.session import Session
from ledger.core.arguments import validate_int, validate_model_name, validate_name, validate_text, validate_texts
from ledger.core.decimals import parse_decimal
from ledger.errors import InputError, Parameter
from ledger.schema.entry import Entry
from ledger.schema.governance_entries import LIMIT_METRICS, RATE_METRICS, LimitOperator, MetricLimit, ModelRegistered

MAX_REVIEW_MONTHS = 120
MAX_NOTICE_TEXT_LENGTH = 1000  # A notice truncates a longer value.
_LIMIT_PATTERN = re.compile(r"(\w+) ?(>=|<=|>|<) ?(-?[0-9]{0,18}\.?[0-9]{1,18})")


def register_model(
    session: Session,
    name: str,
    owner: str | None,
    purpose: str | None,
    tier: str | int | None,
    uses: Iterable[str] | None,
    limitations: Iterable[str] | None,
    review_months: int | None,
    limits: Iterable[str] | None,
    contact: str | None,
    consequence: str | None,
) -> Entry[ModelRegistered]:
    """Record the description of the model `name`. An argument that is None keeps its registered value."""
    name = validate_model_name(name, "name")
    if review_months is not None:
        review_months = validate_int(review_months, "review_months", 1, MAX_REVIEW_MONTHS)
    values: dict[str, Any] = {
        "owner": None if owner is None else validate_name(owner, "owner"),
        "purpose": None if purpose is None else validate_text(purpose, "purpose"),
        "tier": None if tier is None else validate_name(str(tier), "tier"),
        "uses": None if uses is None else validate_texts(uses, "uses"),
        "limitations": None if limitations is None else validate_texts(limitations, "limitations"),
        "review_months": review_months,
        "limits": None if limits is None else _parse_limits(limits),
        "contact": None if contact is None else validate_text(contact, "contact", MAX_NOTICE_TEXT_LENGTH),
        "consequence": None
        if consequence is None
        else validate_text(consequence, "consequence", MAX_NOTICE_TEXT_LENGTH),
    }
    is_complete = owner is not None and purpose is not None
    with session.open_writer(create=is_complete) as writer:
        registration = read_scoped_state(writer.log, model=name).get_model(name).registration
        if registration is None and not is_complete:
            raise InputError(
                t'"{name}" is a new model, so it needs {Parameter("owner")} and {Parameter("purpose")}.',
                parameter="owner" if owner is None else "purpose",
            )
        changes = {field: value for field, value in values.items() if value is not None}
        return writer.append(replace(registration or ModelRegistered(model=name, owner="", purpose=""), **changes))


def _parse_limits(texts: Iterable[str]) -> tuple[MetricLimit, ...]:
    """Return the limits in `texts`, such as "recall>=0.6". The single text "none" stands for no limit."""
    texts = validate_texts(texts, "limits")
    limits = () if texts == ("none",) else tuple(dict.fromkeys(map(_parse_limit, texts)))
    for limit in limits:
        if limit.metric in RATE_METRICS and not 0 <= limit.bound <= 1:
            raise InputError(t'{Parameter("limits")} must have a bound from 0 to 1 for {limit.metric}, got "{limit}".')
    if len({(limit.metric, limit.operator[0]) for limit in limits}) < len(limits):
        raise InputError(
            t"{Parameter('limits')} may have one lower and one upper bound for each metric, got {', '.join(texts)}."
        )
    return limits


def _parse_limit(text: str) -> MetricLimit:
    match = _LIMIT_PATTERN.fullmatch(" ".join(text.lower().split()))
    if match is None or match[1] not in LIMIT_METRICS:
        raise InputError(
            t'{Parameter("limits")} must be a metric, a comparison and a number, such as "recall>=0.6", got '
            t'"{text[:80]}". In a shell, put it in quotes. The metrics are {", ".join(LIMIT_METRICS)}.'
        )
    return MetricLimit(match[1], cast("LimitOperator", match[2]), parse_decimal(match[3], "limits"))
