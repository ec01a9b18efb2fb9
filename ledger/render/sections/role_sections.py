"""Roles and their changes."""

from ledger.render.block_formatter import BlockFormatter, Blocks
from ledger.render.blocks import Cell, Paragraph, Text
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import FullReport
lazy from ledger.documents.role_summaries import RoleAssignment, RoleChange


def format_short_key(key: str | None) -> str | None:
    """Return the name and the ID of the verifier `key`, which are its first two parts."""
    return key and "+".join(key.split("+")[:2])


def render_signer_roles(record: Record, formatter: BlockFormatter) -> Blocks:
    yield from _render_changes(record.role_changes, formatter)


def render_quarter_roles(report: FullReport, formatter: BlockFormatter) -> Blocks:
    """Yield nothing for a report that was issued before roles existed."""

    def build_row(assignment: RoleAssignment) -> list[Cell]:
        return [
            formatter.format_text(assignment.name),
            formatter.format_message(f"role.name.{assignment.role}"),
            formatter.format_text(format_short_key(assignment.key)),
            formatter.format_message("role.granted_by", assignment),
        ]

    if report.roles is None:
        return
    yield Paragraph(formatter.format_message("role.enforced" if report.roles else "role.not_enforced"))
    yield from formatter.render_table("holder role key granted", report.roles, build_row)
    if report.role_changes:
        yield formatter.build_heading("role_changes")
        yield from _render_changes(report.role_changes, formatter)


def _render_changes(changes: list[RoleChange], formatter: BlockFormatter) -> Blocks:
    def build_row(change: RoleChange) -> list[Cell]:
        keys = {"key": format_short_key(change.key), "replaced_key": format_short_key(change.replaced_key)}
        description = formatter.format_message(f"role.change.{change.change}", change, **keys)
        return [
            formatter.format_local_date(change.recorded_at),
            formatter.format_text(change.name),
            formatter.format_message(f"role.name.{change.role}"),
            Text(description, "high" if change.replaced_key else "plain"),
            formatter.format_text(change.by),
        ]

    yield from formatter.render_table("date holder role change by", changes, build_row, keep_last=True)
