"""Up to which entry time is attested, in a report."""

from ledger.documents.report_content import ReportHeader
from ledger.documents.timestamp_summaries import find_latest_attestation
from ledger.render.block_formatter import BlockFormatter, join_sentences


def describe_attestation(report: ReportHeader, formatter: BlockFormatter) -> str:
    """Describe what the tokens in the log of `report` attest, or return "" if it checked none, as in format 1."""
    if report.verification is None or report.verification.timestamps is None:
        return ""
    timestamps = [token for token in report.verification.timestamps if token.entry <= report.checkpoint.size]
    latest = find_latest_attestation(timestamps)
    if latest is None:
        return formatter.format_message("timestamp.none_valid" if timestamps else "timestamp.none")
    key = "timestamp.trusted" if latest.trusted else "timestamp.untrusted"
    return join_sentences(
        formatter.format_message(key, latest, timezone=report.ledger.timezone),
        formatter.format_message("timestamp.later_entries", first=latest.size + 1),
    )
