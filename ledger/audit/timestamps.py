"""Checks the recorded time-stamp tokens against the log, and the entries' timestamps against the tokens."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from operator import attrgetter

from ledger.audit.verification import Problem, TimestampCheck, Verification
from ledger.audit.verified_view import BlobLoader
from ledger.errors import EvidenceError
from ledger.schema.body import get_kind
from ledger.schema.entry import AnyEntry, AnyHeader, Entry
from ledger.schema.governance_entries import KeyPublished
from ledger.schema.timestamp_entries import TOKEN_ROLE, CheckpointTimestamped
from ledger.state.run_state import filter_entries
from ledger.tlog.signed_notes import Checkpoint
lazy from ledger.tsp import tokens

MAX_CLOCK_SKEW = timedelta(minutes=5)


def is_outside_tolerance(difference: timedelta, accuracy: timedelta) -> bool:
    """Return whether `difference` between a clock and a token of `accuracy` is too large for honest clock skew."""
    return difference - MAX_CLOCK_SKEW > accuracy


def select_bounding_tokens(
    entries: Sequence[AnyEntry], entry_numbers: Iterable[int]
) -> list[Entry[CheckpointTimestamped]]:
    """Return, for each of `entry_numbers`, the first token in `entries` that covers it and the last that does not."""
    token_entries = sorted(filter_entries(entries, CheckpointTimestamped), key=attrgetter("body.size"))
    indices = {bisect_left(token_entries, number, key=attrgetter("body.size")) for number in entry_numbers}
    return [entry for index, entry in enumerate(token_entries) if index in indices or index + 1 in indices]


def verify_timestamps(
    verification: Verification,
    entries: list[AnyEntry],
    headers: Sequence[AnyHeader],
    roots: Mapping[int, bytes],
    load_blob: BlobLoader,
    tsa_roots: Sequence[bytes],
) -> Verification:
    """Return `verification` extended with the result, the problems and the notes of every token in `entries`.

    Args:
        verification: The result for the log alone.
        entries: The entries of a ledger or a bundle, in order. Those of runs may be omitted.
        headers: One for each entry, including the omitted ones.
        roots: The log's root at the size of each token.
        load_blob: Loads the tokens.
        tsa_roots: The trusted root certificates, as DER. Without any, no token is trusted.
    """
    token_entries = filter_entries(entries, CheckpointTimestamped)
    if not token_entries:
        if not tsa_roots or not verification.log_intact:
            return verification
        note = Problem("no_timestamp", "No time-stamp token is recorded here, so the time of no entry is attested.")
        return replace(verification, notes=(*verification.notes, note))
    checker = _TokenChecker(entries, roots, load_blob, tsa_roots, verification.log_intact)
    checks = tuple(map(checker.check_token, token_entries))
    checker.check_entry_times(headers)
    return replace(
        verification,
        problems=(*verification.problems, *checker.problems),
        notes=(*verification.notes, *checker.notes),
        timestamps=checks,
        log_intact=verification.log_intact
        and all(problem.code != "timestamp_mismatch" for problem in checker.problems),
    )


@dataclass(frozen=True)
class _TimeBound:
    """A valid token. Its checkpoint's entries were written before its time, and all others after it."""

    check: TimestampCheck
    accuracy: timedelta

    @property
    def earliest_time(self) -> timedelta:
        """As an offset from `datetime.min`, because the accuracy of a forged token could overflow a datetime."""
        return self.check.time - datetime.min.replace(tzinfo=UTC) - self.accuracy


@dataclass
class _TokenChecker:
    entries: list[AnyEntry]
    roots: Mapping[int, bytes]
    load_blob: BlobLoader
    tsa_roots: Sequence[bytes]
    is_log_intact: bool
    problems: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)
    bounds: list[_TimeBound] = field(default_factory=list)
    token_entry_numbers: set[int] = field(default_factory=set)

    def check_token(self, entry: Entry[CheckpointTimestamped]) -> TimestampCheck:
        check = TimestampCheck(entry=entry.number, size=entry.body.size, time=entry.body.time, url=entry.body.url)
        self.token_entry_numbers.add(entry.number)
        token = self._load_token(entry)
        # A root is computed from the stored hashes, so it may match the token although an entry was changed.
        if token is None or not self._check_imprint(entry, token) or not self.is_log_intact:
            return check
        check = replace(check, valid=True, authority=token.authority)
        if self.tsa_roots:
            try:
                check = replace(check, trusted=True, root_sha256=token.verify_chain(self.tsa_roots))
            except tokens.TokenError as error:
                self._add_problem("timestamp_untrusted", entry, f"is not trusted: {error}")
                return check
        self.bounds.append(_TimeBound(check, token.accuracy))
        return check

    def _add_problem(self, code: str, entry: Entry[CheckpointTimestamped], predicate: str) -> None:
        self.problems.append(Problem(code, f"The time-stamp token of entry {entry.number} {predicate}.", entry.number))

    def _load_token(self, entry: Entry[CheckpointTimestamped]) -> tokens.Token | None:
        data = None
        with suppress(EvidenceError, KeyError):
            data = self.load_blob(entry.blobs[TOKEN_ROLE])
        try:
            if data is None:
                raise tokens.TokenError("its blob is missing or was changed")
            token = tokens.parse_token(data)
            if token.time != entry.body.time:
                raise tokens.TokenError(f"its time is {_format_time(token.time)}, and the entry states another")
        except tokens.TokenError as error:
            self._add_problem("timestamp_invalid", entry, f"is invalid: {error}")
            return None
        return token

    def _check_imprint(self, entry: Entry[CheckpointTimestamped], token: tokens.Token) -> bool:
        size, origin = entry.body.size, getattr(self.entries[0].body, "origin", "")
        root = self.roots.get(size)
        if root and token.matches_message(Checkpoint(origin, size, root).to_text().encode()):
            return True
        if root or self.is_log_intact:  # Otherwise the root is unknown because of a problem that is already reported.
            predicate = f"is not for the first {size} entries of this log. The log was rebuilt, or the token replaced"
            self._add_problem("timestamp_mismatch", entry, predicate)
        return False

    def check_entry_times(self, headers: Sequence[AnyHeader]) -> None:
        """Compare each entry with the latest time attested before it, and with the first token that covers it."""
        bounds = sorted(self.bounds, key=attrgetter("check.size"))
        sizes = [bound.check.size for bound in bounds]
        latest_bounds = list(accumulate(bounds, lambda *pair: max(pair, key=attrgetter("earliest_time"))))
        postdated_entries: dict[int, list[AnyHeader]] = {}
        for entry in headers:
            index = bisect_left(sizes, entry.number)
            if index:
                self._check_backdating(entry, latest_bounds[index - 1])
            if index < len(bounds) and is_outside_tolerance(
                entry.timestamp - bounds[index].check.time, bounds[index].accuracy
            ):
                postdated_entries.setdefault(index, []).append(entry)
        for index, (first_entry, *other_entries) in postdated_entries.items():
            message = _describe_conflict(first_entry, bounds[index].check)
            if other_entries:
                message += f" In all, {len(other_entries) + 1} entries that it covers are dated after it."
            self.notes.append(Problem("entry_postdated", message, first_entry.number))

    def _check_backdating(self, entry: AnyHeader, bound: _TimeBound) -> None:
        check = bound.check
        if not is_outside_tolerance(check.time - entry.timestamp, bound.accuracy):
            return
        problem = Problem("entry_backdated", _describe_conflict(entry, check), entry.number)
        # Any writer can forge an untrusted token. What `checkpoint --tsa` itself writes is exempt, because that command
        # is how an honest user learns that the clock is slow.
        is_exempt = entry.number in self.token_entry_numbers or (
            entry.kind == get_kind(KeyPublished) and entry.number + 1 in self.token_entry_numbers
        )
        (self.problems if check.trusted and not is_exempt else self.notes).append(problem)


def _describe_conflict(entry: AnyHeader, check: TimestampCheck) -> str:
    relation = "is covered by" if entry.number <= check.size else "follows the checkpoint of"
    return (
        f"Entry {entry.number} ({entry.kind}) is dated {_format_time(entry.timestamp)}, but {relation} the "
        f"{'trusted' if check.trusted else 'untrusted'} token of entry {check.entry}, which is dated "
        f"{_format_time(check.time)}."
    )


def _format_time(time: datetime) -> str:
    return time.isoformat(" ", "seconds").replace("+00:00", " UTC")
