"""The quarterly report's exceptions: open flags by model, then closed flags."""

from collections import defaultdict

from ledger.core.normalization import normalize_text
from ledger.documents.flag_changes import ReportFlag
from ledger.documents.flag_summaries import explain_flag
from ledger.documents.messages import load_catalog
from ledger.documents.report_content import QuarterlyReport
from ledger.render.block_formatter import SEVERITY_TONES, BlockFormatter, Blocks, join_sentences
from ledger.render.blocks import Cell, Heading, Paragraph, Text
from ledger.render.sections.flag_sections import (
    describe_flag_counts,
    format_flag_title,
    format_remedy,
    render_flag_table,
)


def render_exceptions(report: QuarterlyReport, formatter: BlockFormatter) -> Blocks:
    if report.withheld:
        yield from render_flag_table(report.flags, formatter)
        return
    yield Paragraph(
        join_sentences(
            formatter.format_message("exceptions.meaning", report), describe_flag_counts(report.flags, formatter)
        )
    )
    flags_by_model = defaultdict[str, list[ReportFlag]](list)
    for flag in report.flags:
        flags_by_model[normalize_text(flag.model or "")].append(flag)
    owners = {
        normalize_text(item.model): item.description.owner for item in report.inventory.models if item.description
    }
    for name, flags in flags_by_model.items():
        yield Heading(formatter.format_message("exceptions.group", model=flags[0].model, owner=owners.get(name)), 2)
        yield from _render_open_flags(flags, report.starts_on, formatter)
    if report.closed_flags:
        yield Heading(formatter.format_message("exceptions.closed", count=len(report.closed_flags)), 2)
        yield Paragraph(formatter.format_message("exceptions.closed_meaning"), "muted")
        yield from _render_closed_flags(report.closed_flags, formatter)


def _render_open_flags(flags: list[ReportFlag], starts_on: str, formatter: BlockFormatter) -> Blocks:
    def build_row(flag: ReportFlag) -> list[Cell]:
        explanation = explain_flag(formatter, flag.code, flag.run, flag.evidence)
        title = formatter.format_message(f"flag.{flag.code}.title")
        age = formatter.format_message("exceptions.age", flag) if flag.age_days is not None else None
        is_reopened = flag.status == "carried_over" and (flag.opened_on or "") >= starts_on
        return [
            Text(formatter.format_message("exceptions.flag", flag, title=title), SEVERITY_TONES[flag.severity]),
            formatter.format_message(f"exceptions.status.{'reopened' if is_reopened else flag.status}", age=age),
            formatter.format_message("flags.found", message=explanation.message, code=flag.code),
            format_remedy(flag, explanation.remedy, formatter),
        ]

    yield from formatter.render_table("flag open_for found remedy", flags, build_row)


def _render_closed_flags(flags: list[ReportFlag], formatter: BlockFormatter) -> Blocks:
    """A report that format 1 issued has no closures, and so only the first two columns."""

    def build_row(flag: ReportFlag) -> list[Cell]:
        cells: list[Cell] = [formatter.format_message(f"severity.{flag.severity}"), format_flag_title(flag, formatter)]
        if closure := flag.closure:
            key = f"closure.{closure.cause}"
            cause = formatter.format_message(key) if key in load_catalog(formatter.lang) else closure.cause
            message = explain_flag(formatter, flag.code, flag.run, flag.evidence).message
            cells.append(formatter.format_message("exceptions.raised", flag, message=message))
            cells.append(formatter.format_message("exceptions.closure", closure, cause=cause))
        return cells

    columns = "severity flag found closed_by" if flags[0].closure else "severity flag"
    yield from formatter.render_table(columns, flags, build_row)
