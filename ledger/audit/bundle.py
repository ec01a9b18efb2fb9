"""Reads and verifies a bundle: one run as a ZIP file.

A bundle is untrusted input, so it is read only into memory and within size limits, and is never extracted.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import file_digest, sha256

import msgspec

from ledger.audit.external_checkpoints import find_signing_key
from ledger.audit.invariants import InvariantChecker
from ledger.audit.verification import Anchor, Problem, Verification
from ledger.audit.verified_view import VerifiedView
from ledger.core.decimals import parse_decimal
from ledger.core.paths import expand_path
from ledger.errors import EvidenceError, InputError
from ledger.options import FilePath
from ledger.schema.decision_segments import MAX_SEGMENT_AUTHORS, index_segments
from ledger.schema.entry import NO_RUN, AnyEntry, BlobRef
from ledger.schema.entry_specs import decode_entry
from ledger.schema.lifecycle_entries import RunStarted
from ledger.schema.run_entries import CasesDecided
from ledger.state.ledger_state import LedgerState
from ledger.tlog.canonical_json import is_canonical
from ledger.tlog.line_chain import compute_chain
from ledger.tlog.merkle import hash_leaf, verify_consistency, verify_inclusion
from ledger.tlog.run_links import get_link
from ledger.tlog.signed_notes import Checkpoint, SignedNote

MAX_MEMBERS = 100_000
MAX_NOTE_BYTES = 16 << 20
MAX_TEXT_BYTES = 256 << 20
MAX_UNPACKED_BYTES = 16 << 30

CONTENTS_FILE = "contents.txt"
CHECKPOINT_FILE = "checkpoint.txt"
ENTRIES_FILE = "entries.jsonl"
PROOFS_FILE = "proofs.json"
PREFIXES_FILE = "prefixes.json"
BLOB_PREFIX = "blobs/"

_HEADER = "trainledger bundle 1\n"
_FILE_LINE = r"[0-9a-f]{64}  (?:[a-z]+\.[a-z]+|blobs/[0-9a-f]{64})\n"  # Excludes path traversal.
_CONTENTS_PATTERN = re.compile(rf"{_HEADER}run ([0-9]{{1,18}})\nentries((?: [0-9]{{1,18}})++)\n((?:{_FILE_LINE})++)")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError, ValueError)


def format_contents(run: int, entry_numbers: Sequence[int], digests: Mapping[str, str]) -> str:
    """Return the list of contents that the exporter signs.

    `digests` maps file names to SHA-256 digests. It includes the checkpoint, which binds `entry_numbers` to it.
    """
    file_lines = "".join(f"{digest}  {name}\n" for name, digest in digests.items())
    return f"{_HEADER}run {run}\nentries {' '.join(map(str, entry_numbers))}\n{file_lines}"


def _validate_start(started: RunStarted) -> None:
    """Raise InputError if `started` has a number that no command records. A replay must not trust a bundle's signer."""
    start = started.start
    values_by_parameter = {
        "learning_rate": [start.learning_rate],
        "initial_bias": [start.bias],
        "threshold": [started.threshold],
        "holdout": [started.data.holdout if started.data else None],
        "initial_weights": start.weights or (),
    }
    for parameter, values in values_by_parameter.items():
        for value in values:
            parse_decimal(value or 0, parameter)
    if (started.seed or 0) < 0:
        raise InputError(f"seed must not be negative, got {started.seed}")


def _validate_members(members: list[zipfile.ZipInfo]) -> dict[str, int]:
    """Return the declared size of each file in `members`, or raise InputError if the archive exceeds a limit."""
    sizes = {
        member.filename: member.file_size for member in members if member.file_size or not member.filename.endswith("/")
    }
    if len(members) > MAX_MEMBERS or len({member.filename for member in members}) < len(members):
        raise InputError(f"it has duplicate file names, or more than {MAX_MEMBERS:,} files")
    text_size = sum(size for name, size in sizes.items() if not name.startswith(BLOB_PREFIX))
    if text_size > MAX_TEXT_BYTES or sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, or {MAX_TEXT_BYTES >> 20} MiB of text")
    # zipfile does not bound the output of the other compression methods.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError("it uses a compression method other than deflate")
    return sizes


class Bundle:
    """The bundle at `path`. `verify` sets `entries`, `problems` and `key`, the exporter's verifier key.

    The constructor and every method raise InputError if the file is not a readable bundle.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = expand_path(path, "path")
        self.problems: list[Problem] = []
        self.entries: list[AnyEntry] = []
        self.key: str | None = None
        with self._open_archive() as archive:
            self._sizes = _validate_members(archive.infolist())
            self._contents = self._read_note(archive, CONTENTS_FILE)
            self.note = self._read_note(archive, CHECKPOINT_FILE)
            self.checkpoint = Checkpoint.parse(self.note.text)
            if (match := _CONTENTS_PATTERN.fullmatch(self._contents.text)) is None:
                raise InputError(f"its {CONTENTS_FILE} is not in format 1, and may be from a newer trainledger.")
        self.run = int(match[1])
        self._entry_numbers = {int(number) for number in match[2].split()}
        self._digests = {line[66:]: line[:64] for line in match[3].splitlines()}

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (InputError, *_ZIP_ERRORS) as error:
            cause = (error.strerror if isinstance(error, OSError) else None) or str(error).rstrip(".")
            remedy = "Ask for it to be exported again or, if it is a ledger, pass it as --db."
            raise InputError(f"{self.path} is not a usable bundle: {cause}. {remedy}") from None

    def _read_member(self, archive: zipfile.ZipFile, name: str) -> bytes:
        if name not in self._sizes:
            raise InputError(f"it has no {name}")
        with archive.open(name) as member:
            return member.read(self._sizes[name])

    def _read_note(self, archive: zipfile.ZipFile, name: str) -> SignedNote:
        if self._sizes.get(name, 0) > MAX_NOTE_BYTES:
            raise InputError(f"its {name} is over {MAX_NOTE_BYTES >> 20} MiB")
        return SignedNote.parse(self._read_member(archive, name).decode())

    def _add_problem(self, code: str, message: str, entry_number: int | None = None) -> None:
        self.problems.append(Problem(code, message, entry_number))

    def verify(self) -> Verification:
        """Check the entries, their inclusion proofs, both signatures and every file."""
        self.problems, self.entries = [], []
        with self._open_archive() as archive:
            self._check_entries(self._read_member(archive, ENTRIES_FILE), self._read_member(archive, PROOFS_FILE))
            key = find_signing_key(self._contents, self.entries)
            if key is None or find_signing_key(self.note, self.entries) is not key:
                message = "The checkpoint or the list of contents is not signed by a key in the log."
                self._add_problem("bad_signature", message)
            self._check_files(archive)
        self.key = key.body.key if key else None
        anchor = Anchor("the bundle's own checkpoint", self.checkpoint.size, key.actor if key else None)
        return Verification(
            entries=len(self.entries),
            blobs=sum(name.startswith(BLOB_PREFIX) for name in self._sizes),
            problems=tuple(self.problems),
            notes=(),
            anchors=() if self.problems else (anchor,),
            log_intact=not self.problems,
        )

    def _check_files(self, archive: zipfile.ZipFile) -> None:
        """Compare `archive` with the list of contents. A blob is read only if an entry has its digest and size."""
        blob_sizes = {BLOB_PREFIX + blob.sha256: blob.size for entry in self.entries for blob in entry.blobs.values()}
        segments = {BLOB_PREFIX + digest: ref for digest, ref in index_segments(self.entries).items()}
        for name in sorted((self._sizes.keys() | self._digests.keys()) - {CONTENTS_FILE}):
            is_blob = name.startswith(BLOB_PREFIX)
            if name not in self._digests:
                self._add_problem("file_unexpected", f"The file {name[:200]} is not in the signed list of contents.")
            elif name not in self._sizes:
                self._add_problem("file_missing", f"The file {name} is missing.")
            elif is_blob and name not in blob_sizes:
                self._add_problem("file_unexpected", f"The file {name} belongs to no entry in the bundle.")
            elif ref := segments.get(name):
                data = self._read_member(archive, name) if self._sizes[name] == ref.size else b""
                if (compute_chain(data), sha256(data).hexdigest()) != (ref.chain, self._digests[name]):
                    self._add_problem("file_changed", f"The file {name} is not the blob that its entry references.")
            elif is_blob and (self._sizes[name], BLOB_PREFIX + self._digests[name]) != (blob_sizes[name], name):
                self._add_problem("file_changed", f"The file {name} is not the blob that its entry references.")
            else:
                with archive.open(name) as member:
                    if file_digest(member, "sha256").hexdigest() != self._digests[name]:  # type: ignore[call-overload]
                        self._add_problem("file_changed", f"The file {name} was changed.")

    def _check_entries(self, entries_jsonl: bytes, proofs_json: bytes) -> None:
        checker, last_run_entry, last_decision = InvariantChecker(is_complete_log=False), 0, 0
        try:
            proofs = msgspec.json.decode(proofs_json, type=dict[int, list[str]])
        except msgspec.DecodeError:
            raise InputError(f"its {PROOFS_FILE} is not a list of proofs") from None
        for line in re.finditer(rb"[^\n]+", entries_jsonl):
            try:
                entry = decode_entry(data := line[0])
                proof = [bytes.fromhex(node_hash) for node_hash in proofs[entry.number]]
            except ValueError, KeyError:
                self._add_problem("entry_unreadable", f"A line of {ENTRIES_FILE} is not an entry, or has no proof.")
                break
            number = entry.number
            is_included = verify_inclusion(hash_leaf(data), number, self.checkpoint.size, proof, self.checkpoint.root)
            if not is_included or not is_canonical(data):
                self._add_problem("entry_changed", f"Entry {number} is not in the log of the checkpoint.", number)
            if entry.run not in (NO_RUN, self.run) or (self.entries and number <= self.entries[-1].number):
                self._add_problem("entry_moved", f"Entry {number} is out of order, or belongs to another run.", number)
                break
            if isinstance(entry.body, CasesDecided):
                omitted_numbers = set(entry.body.authors) - self._entry_numbers
                is_new_segment = last_decision < min(entry.body.authors, default=number)
                if is_new_segment and entry.body.previous_segment != last_decision:
                    omitted_numbers.add(entry.body.previous_segment)
                for omitted in sorted(omitted_numbers)[:MAX_SEGMENT_AUTHORS]:
                    self._add_problem("entry_missing", f"Entry {omitted} of this run was omitted.", omitted)
                last_decision = number
            elif entry.run:
                predecessor = get_link(entry.links, 0)
                if predecessor != last_run_entry and predecessor not in self._entry_numbers:
                    self._add_problem("entry_missing", f"Entry {predecessor} of this run was omitted.", predecessor)
                last_run_entry = number
            if isinstance(entry.body, RunStarted):
                _validate_start(entry.body)
            self.problems += checker.check_entry(entry, data, None)
            self.entries.append(entry)
        present_numbers = {entry.number for entry in self.entries}
        for number in sorted({1, *self._entry_numbers} - present_numbers)[:MAX_MEMBERS]:
            self._add_problem("entry_missing", f"Entry {number} is in the signed list, but not in the bundle.", number)
        if not last_run_entry or getattr(self.entries[0].body, "origin", None) != self.checkpoint.origin:
            self._add_problem("entry_missing", "The bundle lacks the first entry of its ledger or of its run.")

    def read_prefix_roots(self) -> dict[int, bytes]:
        """Return, by size, the earlier roots that the bundle proves to be prefixes of its checkpoint."""
        if PREFIXES_FILE not in self._sizes:
            return {}
        roots = {}
        with self._open_archive() as archive:
            data = self._read_member(archive, PREFIXES_FILE)
        with suppress(ValueError, msgspec.DecodeError):  # A token whose root is not proved is reported as a mismatch.
            for size, hashes in msgspec.json.decode(data, type=dict[int, list[str]]).items():
                root, *proof = map(bytes.fromhex, hashes)
                if verify_consistency(size, root, self.checkpoint.size, self.checkpoint.root, proof):
                    roots[size] = root
        return roots

    def load_blob(self, blob: BlobRef) -> bytes | None:
        """Return the content of `blob`, or None if it was not exported. Raise EvidenceError if its digest differs."""
        if BLOB_PREFIX + blob.sha256 not in self._sizes:
            return None
        with self._open_archive() as archive:
            data = self._read_member(archive, BLOB_PREFIX + blob.sha256)
        if compute_chain(data) != blob.chain if blob.chain else sha256(data).hexdigest() != blob.sha256:
            raise EvidenceError(f"The blob {blob.sha256} in {self.path} was changed.")
        return data

    def read_view(self) -> VerifiedView:
        """Verify the bundle and return a view of it, or raise EvidenceError."""
        if problems := self.verify().problems:
            raise EvidenceError(
                f"{self.path} does not verify. {problems[0].message} `trainledger verify` lists every problem."
            )
        return VerifiedView(
            LedgerState(self.entries),
            self.checkpoint,
            datetime.now(UTC),
            self.load_blob,
            count_runs_on_test_set=lambda _: 1,
            missing_blob_cause="did not come with this bundle",
        )
