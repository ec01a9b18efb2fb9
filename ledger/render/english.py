"""Text helpers for the listings and the receipts, which use no message catalog."""

from collections.abc import Sequence

from ledger.render.blocks import Paragraph


def build_hint(text: str) -> Paragraph:
    return Paragraph(text, "muted")


def format_quantity(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` and its noun. `plural` defaults to `singular` with an "s"."""
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"


def format_entry_count(count: int) -> str:
    return format_quantity(count, "entry", "entries")


def format_runs(run_numbers: Sequence[int]) -> str:
    return f"{'run' if len(run_numbers) == 1 else 'runs'} {', '.join(map(str, run_numbers))}"
