"""The sections about a quarterly report itself: its coverage, its integrity and how it is issued."""

from ledger.documents.report_content import QuarterlyReport, ReportHeader
from ledger.render.block_formatter import SEVERITY_TONES, BlockFormatter, Blocks, join_sentences, to_monospace
from ledger.render.blocks import Cell, Code, Paragraph, Text, Tiles
from ledger.render.sections.flag_sections import format_flag_count, render_problems
from ledger.render.sections.integrity_sections import build_checkpoint_list
from ledger.render.sections.timestamp_sections import describe_attestation


def render_opening(report: QuarterlyReport, formatter: BlockFormatter) -> Blocks:
    if report.withheld:
        yield Paragraph(formatter.format_message("report.withheld"), "critical")
    if coverage_note := _describe_uncovered_days(report, formatter):
        yield Paragraph(coverage_note, "medium")
    if not report.withheld:
        tiles: dict[str, Cell] = {"models_in_use": formatter.format_count(report.inventory.closing)}
        if report.scored is not None:
            case_count = sum(total.case_count for total in report.scored if total.status != "trial")
            tiles["quarter_decisions"] = formatter.format_count(case_count)
        if report.matters is not None:
            tone = SEVERITY_TONES[report.matters[0].severity] if report.matters else "plain"
            tiles["matters"] = Text(formatter.format_count(len(report.matters)), tone)
        tiles |= {
            "open_flags": format_flag_count(report.flags, formatter),
            "integrity": _format_verdict(report, formatter),
        }
        yield Tiles([(formatter.format_label(label), value) for label, value in tiles.items()])
        if report.restatements:
            yield Paragraph(formatter.format_message("report.restated", count=len(report.restatements)), "high")
    yield Paragraph(_describe_issuance(report, formatter), "muted")


def build_cover_rows(report: QuarterlyReport, formatter: BlockFormatter) -> list[list[str]]:
    """Return the rows of the workbook's first sheet."""
    checkpoint = report.checkpoint
    withheld_note = formatter.format_message("report.withheld") if report.withheld else ""
    values = {
        "ledger": report.ledger.name,
        "period": formatter.format_message("report.period", report, timezone=report.ledger.timezone),
        "status": join_sentences(
            withheld_note, _describe_uncovered_days(report, formatter), _describe_issuance(report, formatter)
        ),
        "integrity": _format_verdict(report, formatter).text,
    }
    if not report.withheld:
        values |= {"origin": checkpoint.origin, "entries": str(checkpoint.size), "root": checkpoint.root}
        if attestation := describe_attestation(report, formatter):
            values["trusted_time"] = attestation
    return [[formatter.format_label(label), value] for label, value in values.items()]


def render_integrity(report: QuarterlyReport, formatter: BlockFormatter) -> Blocks:
    verification = report.verification
    if verification is None:
        yield Paragraph(formatter.format_message("integrity.not_verified"), "medium")
    elif verification.ok:
        yield Paragraph(formatter.format_message("integrity.sound", verification), "good")
    else:
        yield Paragraph(formatter.format_message("integrity.unsound", count=len(verification.problems)), "critical")
        yield from render_problems(verification.problems, formatter)
    if report.withheld:
        return
    if verification:
        anchored_size = max((anchor.size for anchor in verification.anchors), default=0)
        yield Paragraph(formatter.format_message("integrity.anchored", size=anchored_size or None))
        if attestation := describe_attestation(report, formatter):
            yield Paragraph(attestation)
        if verification.notes:
            yield Paragraph(formatter.format_message("integrity.notes"))
            yield from render_problems(verification.notes, formatter)
    if report.last_issued:
        yield Paragraph(formatter.format_message("integrity.last_issued", report.last_issued))
        yield formatter.build_key_values(("last_root", to_monospace(report.last_issued.root)))
    else:
        yield Paragraph(formatter.format_message("integrity.first_report"))
    yield Paragraph(formatter.format_message("integrity.checkpoint"))
    yield build_checkpoint_list(report.checkpoint, formatter)


def render_issuing_steps(report: ReportHeader, formatter: BlockFormatter) -> Blocks:
    """Yield the command that issues `report`, or the commands that verify it once it is issued."""
    period = report.period
    yield Paragraph(formatter.format_message("proof.claims"))
    if report.issued is None:
        yield Paragraph(formatter.format_message("report.how_to_issue"))
        yield Code(f"trainledger report {period} --issue -o {period}.html")
        return
    yield Paragraph(formatter.format_message("report.how_to_check"))
    yield Code(f"trainledger verify --against {period}.html\ntrainledger report {period} --at {report.checkpoint.size}")
    if report.issued.note:
        yield Paragraph(formatter.format_message("report.signed_note"))
        yield Code(report.issued.note.rstrip("\n"))


def _describe_issuance(report: ReportHeader, formatter: BlockFormatter) -> str:
    if report.issued:
        return formatter.format_message("report.issued", report, by=report.issued.by)
    return formatter.format_message("report.draft", report)


def _describe_uncovered_days(report: QuarterlyReport, formatter: BlockFormatter) -> str:
    """Describe the days of the quarter that are still to come, and those before the ledger was created."""
    unfinished_key = "report.not_begun" if report.state_on < report.starts_on else "report.unfinished"
    is_created_later = report.ledger_begins_on is not None and report.ledger_begins_on > report.starts_on
    return join_sentences(
        "" if report.finished else formatter.format_message(unfinished_key, report),
        formatter.format_message("report.young", report) if is_created_later else "",
    )


def _format_verdict(report: ReportHeader, formatter: BlockFormatter) -> Text:
    if report.verification is None:
        return Text(formatter.format_message("integrity.unchecked"), "muted")
    if report.verification.ok:
        return Text(formatter.format_message("integrity.passed"), "good")
    return Text(formatter.format_message("integrity.failed"), "critical")
