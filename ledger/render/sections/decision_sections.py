"""The decisions in a notice, addressed to the subject of the case."""

from decimal import Decimal
from itertools import count

from ledger.documents.notice import NO_TERMS_REASON, DecisionSummary, Notice, OutcomeSummary, PredictionSummary
from ledger.render.block_formatter import BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Heading, Paragraph, Tiles
from ledger.render.sections.contribution_tables import (
    build_contribution_grid,
    count_display_places,
    describe_standardization,
    round_decimal,
)
from ledger.render.sections.prediction_sections import render_prediction

_STOP_MESSAGE_KEYS = frozendict(
    manual_stop="notice.stopped", epoch_limit="notice.stopped", not_converged="notice.not_converged"
)


def render_decisions(notice: Notice, formatter: BlockFormatter) -> Blocks:
    has_predictions = any(isinstance(decision, PredictionSummary) for decision in notice.decisions)
    opening_key = "prediction.opening" if has_predictions else "notice.opening"
    yield Paragraph(formatter.format_message(opening_key, notice, count=len(notice.decisions) or None))
    if notice.erased_batch_count:
        yield Paragraph(formatter.format_message("notice.erased", count=notice.erased_batch_count))
    for decision in notice.decisions:
        if isinstance(decision, PredictionSummary):
            yield from render_prediction(decision, formatter)
            yield from _render_declaration(decision, formatter)
            yield from _render_consequence(decision, "prediction", formatter)
            yield formatter.build_heading("which_model")
            yield Paragraph(_describe_model(decision, "prediction.model", formatter))
            continue
        outcome, decimal_places = _get_outcome_key(decision), _choose_decimal_places(decision)
        rounded_score = round_decimal(decision.score, decimal_places)
        is_rounded, disagrees = rounded_score != decision.score, bool(decision.declared and decision.declared.disagrees)
        yield Heading(formatter.format_message("notice.heading", decision, outcome=outcome))
        yield Tiles(
            [
                (formatter.format_label("decision"), formatter.format_message(f"notice.outcome.{outcome}")),
                (
                    formatter.format_label("score"),
                    ("≈ " if is_rounded else "") + formatter.format_decimal(rounded_score),
                ),
                (formatter.format_label("threshold_that_day"), formatter.format_decimal(decision.threshold)),
            ]
        )
        yield Paragraph(
            join_sentences(
                formatter.format_message(
                    f"notice.{'disagreeing.' * disagrees}{outcome}", decision, score=rounded_score
                ),
                formatter.format_message("notice.looks_for", decision),
                formatter.format_message(f"notice.scale.{decision.scale}") if decision.scale else "",
            )
        )
        yield from _render_consequence(decision, outcome, formatter)
        yield from _render_declaration(decision, formatter)
        yield formatter.build_heading("what_counted")
        yield from _render_contributions(decision, decimal_places, formatter)
        if is_rounded:
            yield Paragraph(formatter.format_message("notice.exact_score", decision), "muted")
        yield formatter.build_heading("threshold_origin")
        yield Paragraph(_describe_threshold(decision, formatter))
        yield formatter.build_heading("which_model")
        yield Paragraph(_describe_model(decision, "notice.model", formatter))


def render_contact(notice: Notice, formatter: BlockFormatter) -> Blocks:
    if notice.decisions:
        registration = notice.decisions[-1].description
        yield Paragraph(formatter.format_message("notice.contact", contact=registration and registration.contact))


def _render_consequence(decision: OutcomeSummary, outcome: str, formatter: BlockFormatter) -> Blocks:
    yield formatter.build_heading("consequence")
    key = outcome if decision.consequence else "unregistered"
    yield Paragraph(formatter.format_message(f"notice.consequence.{key}", decision))


def _render_declaration(decision: OutcomeSummary, formatter: BlockFormatter) -> Blocks:
    if decision.declared:
        yield Paragraph(formatter.format_message("notice.declared", decision, time=decision.declared.time))


def _get_outcome_key(decision: DecisionSummary) -> str:
    return "flagged" if decision.decision else "not_flagged"


def _choose_decimal_places(decision: DecisionSummary) -> int:
    """Return the fewest decimal places at which the rounded score compares to each threshold as the exact one does."""
    score = decision.score
    amounts = [contribution.amount for contribution in decision.contributions or ()] or [score]
    min_decimal_places = count_display_places(amounts)
    thresholds = (decision.threshold, decision.initial_threshold, decision.shift.previous if decision.shift else None)
    bounds = [threshold for threshold in thresholds if threshold is not None]
    if decision.scale == "probability":
        bounds += [Decimal(0), Decimal(1)]
    return next(
        decimal_places
        for decimal_places in count(min_decimal_places)
        if all(round_decimal(score, decimal_places).compare(bound) == score.compare(bound) for bound in bounds)
    )


def _render_contributions(decision: DecisionSummary, decimal_places: int, formatter: BlockFormatter) -> Blocks:
    """Yield every contribution, and a row for the rounding error, so that the column sums to the total."""
    contributions = decision.contributions
    if contributions is None or decision.total is None:
        has_no_terms = decision.contributions_unavailable == NO_TERMS_REASON
        yield Paragraph(formatter.format_message("notice.not_available" if has_no_terms else "notice.not_reproduced"))
        return
    is_total_the_score = decision.total == decision.score and decision.scale != "probability"
    yield Paragraph(
        join_sentences(
            formatter.format_message("notice.adds_to_score" if is_total_the_score else "notice.adds_to_total"),
            describe_standardization(contributions, formatter),
        )
    )
    yield build_contribution_grid(contributions, decision.total, decimal_places, formatter)


def _describe_threshold(decision: DecisionSummary, formatter: BlockFormatter) -> str:
    if (shift := decision.shift) is None:
        return formatter.format_message("notice.unshifted")
    if decision.declared and decision.declared.disagrees:  # The threshold did not determine the outcome.
        return formatter.format_message("notice.shifted", shift)
    effect = "unchanged" if shift.decision_at_previous == decision.decision else "changed"
    sentences = [
        formatter.format_message("notice.shifted", shift),
        formatter.format_message(f"notice.{effect}.{_get_outcome_key(decision)}", shift),
    ]
    if decision.initial_threshold not in (None, shift.previous):
        initial_outcome = "other" if decision.shift_changed_outcome else "same"
        sentences.append(formatter.format_message(f"notice.at_first.{initial_outcome}", decision))
    return join_sentences(*sentences)


def _describe_model(decision: OutcomeSummary, message_key: str, formatter: BlockFormatter) -> str:
    stop, registration = decision.stop, decision.description
    stop_key = _STOP_MESSAGE_KEYS.get(stop.reason) if stop and not stop.is_reason_unreliable else None
    return join_sentences(
        formatter.format_message(message_key, decision, elsewhere=decision.source == "declare"),
        formatter.format_message(stop_key, stop) if stop_key else "",
        formatter.format_message("notice.purpose", registration) if registration else "",
    )
