"""The changes of a model's description that loosen its oversight, and the review interval that applies."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ledger.core.normalization import normalize_text
from ledger.schema.entry import AnyEntry, Entry
from ledger.schema.governance_entries import SEVERITIES, FlagWaived, MetricLimit, ModelRegistered, PolicySet
from ledger.state.independence import is_independent
from ledger.state.ledger_state import LedgerState, ModelState
from ledger.state.run_state import RunState


class Loosening(NamedTuple):
    """`limit` is "review_months" or "tier", or else "limitations" or "limits" with the removed ones in `before`."""

    entry: Entry[ModelRegistered]
    limit: str
    before: object
    after: object


def iter_loosenings(state: LedgerState, model: ModelState) -> Iterator[Loosening]:
    """Yield each loosening of `model` that no later registration restored."""
    intervals = {entry.number: (before, after) for entry, before, after in _iter_intervals(state, model)}
    for index, entry in enumerate(model.registrations):
        remaining = model.registrations[index:]
        before, after = intervals[entry.number]
        if all(intervals[later.number][1] > before for later in remaining):
            yield Loosening(entry, "review_months", before, after)
        if index == 0:
            continue
        previous = model.registrations[index - 1].body
        if previous.tier and all(is_lower_tier(later.body.tier, previous.tier) for later in remaining):
            yield Loosening(entry, "tier", previous.tier, entry.body.tier)
        retained_limitations = {normalize_text(text) for later in remaining for text in later.body.limitations}
        if removed := [text for text in previous.limitations if normalize_text(text) not in retained_limitations]:
            yield Loosening(entry, "limitations", "; ".join(removed), None)
        retained_limits = [limit for later in remaining for limit in later.body.limits]
        if removed_limits := [old for old in previous.limits if not any(new.implies(old) for new in retained_limits)]:
            yield Loosening(entry, "limits", "; ".join(map(str, removed_limits)), None)


def iter_applicable_limits(state: LedgerState, run: RunState) -> Iterator[tuple[MetricLimit, int, int | None]]:
    """Yield the metric limits of the model of `run`, each with the entries that registered it and that loosened it.

    The current ones come first. A loosened one is included until an independent actor has waived that loosening.
    """
    registrations = state.get_model(run.started.body.model).registrations
    first_entries = {limit: entry.number for entry in reversed(registrations) for limit in entry.body.limits}
    for limit in registrations[-1].body.limits if registrations else ():
        yield limit, first_entries[limit], None
    for previous, entry in pairwise(registrations):
        if not _is_accepted(state, run, entry):
            for limit in previous.body.limits:
                if not any(new.implies(limit) for new in entry.body.limits):
                    yield limit, first_entries[limit], entry.number


def _is_accepted(state: LedgerState, run: RunState, loosening: AnyEntry) -> bool:
    """Return whether an actor who is independent of `loosening` and of `run` has since waived `policy_loosened`."""
    return any(
        waiver.body.code == "policy_loosened"
        and waiver.number > loosening.number
        and is_independent(waiver, [loosening, run.started])
        for waiver in state.list_entries(FlagWaived)
    )


def is_lower_tier(tier: str | None, previous: str) -> bool:
    """Return whether `tier` may stand for less risk than `previous`.

    Tier 1 is the highest of the numbered tiers, and the severities rank in their own order. Other terms cannot be
    ranked, so any change counts.
    """
    new_term, old_term = (re.sub(r"^tier\W*|\W*risk$", "", normalize_text(term)) for term in (tier or "", previous))
    if new_term.isdecimal() and old_term.isdecimal():
        return int(new_term) > int(old_term)
    if new_term in SEVERITIES and old_term in SEVERITIES:
        return SEVERITIES.index(new_term) < SEVERITIES.index(old_term)
    return new_term != old_term


def get_review_months(state: LedgerState, run: RunState, review: AnyEntry) -> int:
    """Return the review interval that applies to the approval `review` of `run`.

    An interval that was lengthened after `review` applies only once an independent actor has waived that loosening.
    """
    months = state.settings.policy.review_months
    for entry, before, after in _iter_intervals(state, state.get_model(run.started.body.model)):
        if entry.number < review.number or after < months or (after != before and _is_accepted(state, run, entry)):
            months = after
    return months


def _iter_intervals(state: LedgerState, model: ModelState) -> Iterator[tuple[AnyEntry, int, int]]:
    """Yield each policy change and each registration of `model`, with the review interval before and after it."""
    policy_months, model_months = state.settings.policy.review_months, None
    entries: list[AnyEntry] = [*state.list_entries(PolicySet), *model.registrations]
    for entry in sorted(entries, key=lambda entry: entry.number):
        before = model_months or policy_months
        if isinstance(entry.body, PolicySet):
            policy_months = entry.body.policy.review_months
        elif isinstance(entry.body, ModelRegistered):
            model_months = entry.body.review_months
        yield entry, before, model_months or policy_months
