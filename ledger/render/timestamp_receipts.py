"""What `checkpoint` and `verify` print about time-stamp tokens."""

from ledger.documents.timestamp_summaries import TimestampInfo, find_latest_attestation
from ledger.render.block_formatter import Blocks
from ledger.render.blocks import Grid, Paragraph
from ledger.render.english import build_hint

MAX_LISTED_TOKENS = 20


def describe_recorded_token(token: TimestampInfo) -> str:
    return (
        f"Entry {token.entry} records a time-stamp token from {token.url}, dated {token.time}, for the log up to entry "
        f"{token.size}. `trainledger verify --tsa-root PEM` checks it against the authority's root certificate."
    )


def render_token_checks(tokens: list[TimestampInfo]) -> Blocks:
    if not tokens:
        return
    rows = [
        (str(token.entry), str(token.size), token.time, token.authority or "unknown", _get_status(token))
        for token in tokens[-MAX_LISTED_TOKENS:]
    ]
    yield Grid(["Token entry", "Up to entry", "Time", "Certificate subject", "Status"], rows, "rrlll")
    if len(tokens) > MAX_LISTED_TOKENS:
        yield build_hint(f"These are the last {MAX_LISTED_TOKENS} of {len(tokens):,} tokens. --json lists them all.")
    latest = find_latest_attestation(tokens)
    if latest and latest.trusted:
        yield Paragraph(f"Time is attested up to entry {latest.size}: those entries existed by {latest.time}.")
    elif latest:
        yield build_hint("No time is attested until `--tsa-root PEM` names a root certificate that a token chains to.")


def _get_status(token: TimestampInfo) -> str:
    if token.trusted:
        return "trusted"
    return "not trusted" if token.valid else "not verified"
