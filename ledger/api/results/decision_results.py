"""The result of a single decision."""

from ledger.api.results.result import Result
from ledger.documents.single_decision import SingleDecision
lazy from ledger.render.block_formatter import BlockFormatter, Blocks
lazy from ledger.render.blocks import Paragraph
lazy from ledger.render.sections.batch_sections import get_status_tone


class DecisionResult(Result, SingleDecision, frozen=True):
    """The result of `Ledger.decide`."""

    @property
    def _has_row_values(self) -> bool:
        return True

    def _render_blocks(self) -> Blocks:
        formatter = BlockFormatter()
        if self.score is None or self.threshold is None:
            prediction = (
                self.prediction if isinstance(self.prediction, str) else formatter.format_decimal(self.prediction or 0)
            )
            outcome = f"predicted {prediction} for case {self.id}"
        else:
            outcome = (
                f"predicted case {self.id} {'positive' if self.decision else 'negative'}, with the score "
                f"{formatter.format_decimal(self.score)} at the threshold {formatter.format_decimal(self.threshold)}"
            )
        yield Paragraph(f"Run {self.run} {outcome}. It is recorded in entry {self.entry}.")
        yield Paragraph(formatter.format_message(f"batch.status.{self.status}"), get_status_tone(self.status))
