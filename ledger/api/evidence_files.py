"""Reads the files that a reader keeps to hold a ledger to: checkpoints, bundles and issued reports."""

import json
import stat
import zipfile
from contextlib import suppress
from copy import replace
from pathlib import Path

from ledger.audit.external_checkpoints import ExternalCheckpoint
from ledger.core.arguments import to_list
from ledger.core.paths import expand_path
from ledger.errors import InputError
from ledger.options import FilePaths
lazy from ledger.api.results.report_results import compute_page_digest, compute_page_digests
lazy from ledger.audit.bundle import Bundle
lazy from ledger.render.formats.html import extract_embedded_json

MAX_EVIDENCE_FILE_BYTES = 512 << 20


def read_external_checkpoints(paths: FilePaths) -> list[ExternalCheckpoint]:
    """Return the checkpoint in each of `paths`, which is one path or several."""
    return [_read_checkpoint(expand_path(path, "against")) for path in to_list(paths)]


def _read_checkpoint(path: Path) -> ExternalCheckpoint:
    if zipfile.is_zipfile(path):
        return _read_bundle_checkpoint(path)
    text = _read_text(path)
    if not text.lstrip().startswith("<"):
        return ExternalCheckpoint.parse(str(path), text)
    report_json = extract_embedded_json(text) or ""
    checkpoint, page_digest = ExternalCheckpoint.parse(str(path), report_json), compute_page_digest(text)
    with suppress(Exception):  # `report_json` is untrusted, and may lack anything that a layout needs.
        if page_digest in compute_page_digests(report_json):
            return checkpoint
    return replace(checkpoint, page_digest=page_digest)


def _read_bundle_checkpoint(path: Path) -> ExternalCheckpoint:
    bundle = Bundle(path)
    problems = tuple(replace(problem, message=f"{path}: {problem.message}") for problem in bundle.verify().problems)
    entry_numbers = frozenset(entry.number for entry in bundle.entries)
    return ExternalCheckpoint(
        str(path), bundle.checkpoint, bundle.note, run=bundle.run, entry_numbers=entry_numbers, problems=problems
    )


def _read_text(path: Path) -> str:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode) or status.st_size > MAX_EVIDENCE_FILE_BYTES:
            raise InputError(
                f"{path} is not a file of at most {MAX_EVIDENCE_FILE_BYTES >> 20} MiB. Name a checkpoint or report.",
                parameter="against",
            )
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.", parameter="against") from None
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n")
