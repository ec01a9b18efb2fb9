"""Tables of audit flags with their messages and remedies, and of verification problems."""

from collections import Counter
from collections.abc import Sequence

from ledger.documents.flag_summaries import Check, FlagSummary, explain_flag
from ledger.documents.verification_summary import ProblemInfo
from ledger.render.block_formatter import SEVERITY_TONES, BlockFormatter, Blocks, format_cell, join_sentences
from ledger.render.blocks import Cell, Paragraph, Text
lazy from ledger.documents.record import Record


def format_flag_count(flags: Sequence[FlagSummary], formatter: BlockFormatter) -> Text:
    """Return the number of `flags`, which are in order of severity, in the tone of the first that is not waived."""
    severity = next((flag.severity for flag in flags if not flag.waiver), "low")
    return Text(formatter.format_count(len(flags)), SEVERITY_TONES[severity])


def render_run_flags(record: Record, formatter: BlockFormatter) -> Blocks:
    yield from render_flag_table(record.flags, formatter, include_run=False)
    if record.cautions:
        yield Paragraph(formatter.format_message("flags.cautions"))
        yield from render_flag_table(record.cautions, formatter, include_run=False)
    if record.ledger_flags and record.flags:  # Without flags of its own, the first page says so.
        yield Paragraph(formatter.format_message("flags.ledger_wide", count=len(record.ledger_flags)), "muted")


def render_problems(problems: list[ProblemInfo], formatter: BlockFormatter) -> Blocks:
    yield from formatter.render_table(
        ">entry code detail",
        problems,
        lambda problem: [
            format_cell(problem.entry, str),
            Text(problem.code, is_monospace=True),
            formatter.format_text(problem.message),
        ],
    )


def render_check(check: Check, formatter: BlockFormatter) -> Blocks:
    if check.withheld:
        yield Paragraph(formatter.format_message("flags.withheld"), "critical")
    else:
        yield Paragraph(describe_flag_counts(check.flags, formatter))
    yield from render_flag_table(check.flags, formatter)
    yield from render_problems(check.problems, formatter)


def format_flag_title(flag: FlagSummary, formatter: BlockFormatter, *, include_run: bool = True) -> str:
    title = formatter.format_message(f"flag.{flag.code}.title")
    return formatter.format_message("flags.about", flag, title=title) if include_run else title


def format_remedy(flag: FlagSummary, remedy: str, formatter: BlockFormatter) -> Cell:
    """Return the waiver of `flag`, or else `remedy`, after any invalid waiver."""
    if flag.waiver:
        return Text(formatter.format_message("flags.waived", flag.waiver), "muted")
    if flag.invalid_waiver:
        return join_sentences(formatter.format_message("flags.invalid_waiver", flag.invalid_waiver), remedy)
    return remedy


def render_flag_table(flags: Sequence[FlagSummary], formatter: BlockFormatter, *, include_run: bool = True) -> Blocks:
    def build_row(flag: FlagSummary) -> list[Cell]:
        explanation = explain_flag(formatter, flag.code, flag.run, flag.evidence)
        return [
            formatter.format_severity(flag.severity),
            format_flag_title(flag, formatter, include_run=include_run),
            formatter.format_message("flags.found", message=explanation.message, code=flag.code),
            format_remedy(flag, explanation.remedy, formatter),
        ]

    yield from formatter.render_table("severity flag found remedy", flags, build_row)


def describe_flag_counts(flags: Sequence[FlagSummary], formatter: BlockFormatter) -> str:
    if not flags:
        return formatter.format_message("flags.none")
    severity_counts = Counter(flag.severity for flag in flags)
    counts = ", ".join(
        f"{formatter.format_count(count)} {formatter.format_message(f'severity.{severity}')}"
        for severity, count in severity_counts.items()
    )
    waived_count = sum(flag.waiver is not None for flag in flags)
    return join_sentences(
        formatter.format_message("flags.count", count=len(flags), waived=waived_count or None),
        formatter.format_message("flags.by_severity", counts=counts),
    )
