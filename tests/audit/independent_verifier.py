"""A verifier that follows docs/format.md and shares no code with the product. It raises at the first problem."""

import html
import json
import re
import sqlite3
import subprocess
import zipfile
from base64 import b64decode, b64encode
from compression import zstd
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import rfc8785
from asn1crypto import cms, tsp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.audit import independent_invariants as invariants
from tests.audit.independent_invariants import normalize_actor, select_bodies, select_entries

UNSIGNED_IN_VERSION_1 = {
    *("threshold_shifted", "erased", "ledger_restored", "model_registered", "deployed", "retired"),
    *("finding_opened", "finding_closed", "waived", "policy_set"),
}


@dataclass
class VerifiedLedger:
    """The decoded entries `log`, their leaf hashes, and the content of each blob by name."""

    log: list
    leaves: list
    blobs: dict


def hash_node(left, right):
    return sha256(b"\x01" + left + right).digest()


def compute_root(leaves):
    if len(leaves) == 1:
        return leaves[0]
    left_size = 1 << ((len(leaves) - 1).bit_length() - 1)
    return hash_node(compute_root(leaves[:left_size]), compute_root(leaves[left_size:]))


def compute_proof_roots(index, last_index, node, proof):
    """Return the roots up to `node` and of the whole tree, by the loop of RFC 9162, 2.1.3.2 and 2.1.4.2."""
    prefix_root = root = node
    for sibling in proof:
        assert last_index, "the proof is too long"
        if index % 2 or index == last_index:
            prefix_root, root = hash_node(sibling, prefix_root), hash_node(sibling, root)
            while index and not index % 2:
                index, last_index = index // 2, last_index // 2
        else:
            root = hash_node(root, sibling)
        index, last_index = index // 2, last_index // 2
    assert not last_index, "the proof is too short"
    return prefix_root, root


def check_consistency(prefix_size, prefix_root, size, root, proof):
    node, *proof = [prefix_root, *proof] if prefix_size.bit_count() == 1 else proof
    index, last_index = prefix_size - 1, size - 1
    while index % 2:
        index, last_index = index // 2, last_index // 2
    assert compute_proof_roots(index, last_index, node, proof) == (prefix_root, root), "the prefix is not proved"


def check_signature(key, signature, message):
    name, key_id, data = key.split("+", 2)
    assert sha256(name.encode() + b"\n" + b64decode(data)).hexdigest()[:8] == key_id
    Ed25519PublicKey.from_public_bytes(b64decode(data)[1:]).verify(signature, message)


def open_note(note, log):
    """Return the lines of the signed `note`, and the key that signed it: one that `log` or the note itself has."""
    text, _, signature_line = note.rpartition("\n\n")
    lines = text.split("\n")
    dash, name, encoded_signature = signature_line.split()
    assert dash == "\u2014"
    signature = b64decode(encoded_signature)
    keys = {body["key"] for body in select_bodies(log, "key_published")}
    keys |= {line.removeprefix("key ") for line in lines[3:4] if line.startswith("key ")}
    [key] = [key for key in keys if key.startswith(f"{name}+{signature[:4].hex()}+")]
    check_signature(key, signature[4:], text.encode() + b"\n")
    return lines, key


def decode_entry(data, log, *, is_complete_log):
    """Return the entry with the stored bytes `data`, after the checks that a ledger and a bundle share."""
    entry = json.loads(data, parse_float=int)  # Raises ValueError for a JSON number that is not an integer.
    assert data == rfc8785.dumps(entry)
    assert len(data) <= 16 << 20
    assert 2 <= datetime.fromisoformat(entry["at"]).year <= 9998
    kind, actor = entry["body"]["kind"], normalize_actor(entry["actor"])
    if signature := entry.get("signature"):
        publications = select_entries([*log, entry], "key_published")
        keys = [other["body"]["key"] for other in publications if normalize_actor(other["actor"]) == actor]
        assert keys[-1:] == [signature["key"]], "the key is not the actor's latest"
        suffix = f'"}},"version":{entry["version"]}}}'.encode()
        message = data.removesuffix(signature["value"].encode() + suffix) + suffix
        check_signature(signature["key"], b64decode(signature["value"]), message)
    else:
        is_exempt = entry["version"] == 1 and kind in UNSIGNED_IN_VERSION_1
        assert kind in invariants.UNSIGNED_KINDS or is_exempt, "the entry is unsigned"
    invariants.check_roles(entry, log)
    invariants.check_invariants(entry, log, is_complete_log=is_complete_log)
    return entry


def get_link_key(entry):
    return entry["run"] + 2**32 * (entry["body"]["kind"] == "decided")


def compute_links(entry, log):
    numbers = {(get_link_key(entry) ^ get_link_key(earlier)).bit_length(): earlier["number"] for earlier in log}
    return [numbers.get(distance, 0) for distance in range(max(numbers, default=-1) + 1)]


def get_index_columns(entry):
    body = entry["body"]
    data = body["data"] if body["kind"] == "evaluated" else None
    return [body["kind"], entry["run"] or None, data and data["reading"].get("file_sha256", data["table_sha256"])]


def get_retained_names(log):
    retained = set()
    for entry in log:
        body = entry["body"]
        if body["kind"] == "subject_erased":
            retained -= {(change["run"], change.get("sha256")) for change in body["changes"]}
        retained |= {(run, blob["sha256"]) for run, blob in invariants.list_stored_blobs(entry)}
        if body["kind"] == "erased":
            retained -= {(entry["run"], name) for name in body["digests"]}
    return {name for _, name in retained}


def check_blobs(contents, log):
    """Check each of `contents`, by name, against the last entry of `log` that names it."""
    references = {}
    for entry in log:
        for blob in entry.get("blobs", {}).values():
            assert ("chain" in blob) == (entry["body"]["kind"] == "decided")
            earlier_blob = references.get(blob["sha256"])
            assert not earlier_blob or earlier_blob["size"] == blob["size"] or blob.get("lines", 0) > 1
            assert not earlier_blob or blob.get("lines") != 1, "two segments have one name"
            references[blob["sha256"]] = blob
    for name, content in contents.items():
        reference = references[name]
        if "chain" in reference:
            chain, lines = b"", content.splitlines(keepends=True)
            for line in lines:
                chain = sha256(chain + sha256(line).digest()).digest()
            assert (chain.hex(), len(lines)) == (reference["chain"], reference["lines"]), "a segment was changed"
        else:
            assert sha256(content).hexdigest() == name, "a blob was changed"
        assert len(content) == reference["size"]


def check_token(entry, root, log, contents, tsa_root):
    """Check the token of `entry` for the log's `root` at its size. OpenSSL checks the signature and the chain."""
    body, token = entry["body"], contents[entry["blobs"]["token"]["sha256"]]
    info = tsp.TSTInfo.load(bytes(cms.ContentInfo.load(token)["content"]["encap_content_info"]["content"])).native
    assert info["gen_time"] == datetime.fromisoformat(body["time"])
    digest = sha256(f"{log[0]['body']['origin']}\n{body['size']}\n{b64encode(root).decode()}\n".encode()).hexdigest()
    command = ["openssl", "ts", "-verify", "-token_in", "-in", "/dev/stdin", "-digest", digest, "-CAfile", tsa_root]
    command += ["-attime", str(int(info["gen_time"].timestamp()))]
    assert subprocess.run(command, input=token, capture_output=True).returncode == 0, "the token is not trusted"
    seconds, millis, micros = ((info["accuracy"] or {}).get(unit) or 0 for unit in ("seconds", "millis", "micros"))
    earliest_time = info["gen_time"] - timedelta(minutes=5, seconds=seconds, milliseconds=millis, microseconds=micros)
    token_numbers = {other["number"] for other in select_entries(log, "timestamped")}
    for later in log:
        is_exempt = later["number"] + (later["body"]["kind"] == "key_published") in token_numbers
        if later["number"] > body["size"] and not is_exempt:
            assert datetime.fromisoformat(later["at"]) >= earliest_time, "an entry is backdated"


def verify_ledger(path, checkpoint, tsa_root=None):
    """Verify the SQLite file at `path` against the note `checkpoint`. Tokens must chain to the PEM file `tsa_root`."""
    with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
        rows = database.execute(
            "SELECT number, entry, leaf_hash, subtree_hashes, kind, run, test_set FROM entries ORDER BY number"
        ).fetchall()
        chunks = database.execute("SELECT sha256, chunk, data FROM blobs ORDER BY sha256, chunk").fetchall()

    log, leaves = [], []
    for number, text, leaf, subtrees, *index_columns in rows:
        entry = decode_entry(text.encode(), log, is_complete_log=True)
        assert len(log) + 1 == number == entry["number"]
        assert (index_columns, entry["links"]) == (get_index_columns(entry), compute_links(entry, log))
        assert "signature" not in entry or entry["signature"]["root"] == compute_root(leaves).hex()
        if entry["body"]["kind"] == "decided":
            invariants.check_segment(entry, log)
        assert leaf == sha256(b"\x00" + text.encode()).digest()
        leaves.append(leaf)
        sizes = [2**power for power in range(1, number.bit_length()) if number % 2**power == 0]
        assert subtrees == b"".join(compute_root(leaves[-size:]) for size in sizes)
        log.append(entry)

    contents = {}
    for name, blob_rows in groupby(chunks, itemgetter(0)):
        _, indices, frames = zip(*blob_rows, strict=True)
        assert indices == tuple(range(len(frames)))
        contents[name] = b"".join(map(zstd.decompress, frames))
    assert contents.keys() == get_retained_names(log), "the stored blobs are not the retained ones"
    check_blobs(contents, log)
    for entry in select_entries(log, "timestamped"):
        check_token(entry, compute_root(leaves[: entry["body"]["size"]]), log, contents, tsa_root)
    verify_checkpoint(ledger := VerifiedLedger(log, leaves, contents), checkpoint)
    return ledger


def verify_checkpoint(ledger, note):
    """Check that `ledger` extends the checkpoint `note`, and return that checkpoint's size."""
    (origin, size, root, *_), _ = open_note(note, ledger.log)
    assert origin == ledger.log[0]["body"]["origin"]
    assert int(size) <= len(ledger.leaves), "the log was truncated"
    assert b64decode(root) == compute_root(ledger.leaves[: int(size)]), "the log does not extend the checkpoint"
    return int(size)


def verify_report(ledger, path):
    """Check that the JSON or HTML report at `path` was issued in `ledger`, and return its entry's number."""
    text = Path(path).read_text("utf-8")
    embedded = re.search('<div id="trainledger-json" hidden>(.*?)</div>', text)
    report = json.loads(html.unescape(embedded[1]) if embedded else text)
    size = verify_checkpoint(ledger, report["issued"]["note"])
    [entry] = [entry for entry in select_entries(ledger.log, "report_issued") if entry["body"]["size"] == size]
    assert report == json.loads(ledger.blobs[entry["blobs"]["report"]["sha256"]]), "the report was changed"
    assert not embedded or sha256(text.strip().encode()).hexdigest() in entry["body"]["pages"], "the page was changed"
    return entry["number"]


def check_run_is_complete(entries):
    """Check that the `entries` of one run omit none before their last, other than inside a segment."""
    previous_number = last_decision_number = 0
    segment_ends = {}
    for entry in entries:
        body = entry["body"]
        if body["kind"] == "decided":
            expected_number = segment_ends.setdefault(entry["blobs"]["cases"]["sha256"], last_decision_number)
            assert body.get("previous_segment", 0) == expected_number, "a segment is omitted"
            assert set(body["authors"]) <= {other["number"] for other in entries}, "an author is omitted"
            last_decision_number = entry["number"]
        else:
            assert [*entry["links"], 0][0] == previous_number, "an entry is omitted"
            previous_number = entry["number"]
    assert previous_number, "the run is omitted"


def verify_bundle(path, tsa_root=None, ledger=None):
    """Verify the bundle at `path`, also against `ledger` if there is one, and return its entries."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
        assert len(files) == len(archive.namelist())
    log, lines = [], files["entries.jsonl"].splitlines()
    for line in lines:
        log.append(decode_entry(line, log, is_complete_log=False))
    numbers = [entry["number"] for entry in log]

    (origin, size, root), key = open_note(files["checkpoint.txt"].decode(), log)
    (header, run_line, entries_line, *file_lines), contents_key = open_note(files.pop("contents.txt").decode(), log)
    assert (header, contents_key, origin) == ("trainledger bundle 1", key, log[0]["body"]["origin"])
    assert numbers == sorted(set(numbers))
    assert entries_line.split() == ["entries", *map(str, numbers)]
    assert set(file_lines) == {f"{sha256(data).hexdigest()}  {name}" for name, data in files.items()}, "a file differs"

    size, root, run = int(size), b64decode(root), int(run_line.removeprefix("run "))
    proofs = json.loads(files["proofs.json"])
    for number, line in zip(numbers, lines, strict=True):
        proof = map(bytes.fromhex, proofs[str(number)])
        assert compute_proof_roots(number - 1, size - 1, sha256(b"\x00" + line).digest(), proof)[1] == root
    assert {entry["run"] for entry in log} == {0, run}
    check_run_is_complete([entry for entry in log if entry["run"]])

    contents = {name.removeprefix("blobs/"): data for name, data in files.items() if name.startswith("blobs/")}
    check_blobs(contents, log)
    for entry in select_entries(log, "timestamped"):
        prefix_size = entry["body"]["size"]
        prefix_root, *proof = map(bytes.fromhex, json.loads(files["prefixes.json"])[str(prefix_size)])
        check_consistency(prefix_size, prefix_root, size, root, proof)
        check_token(entry, prefix_root, log, contents, tsa_root)

    if ledger:
        verify_checkpoint(ledger, files["checkpoint.txt"].decode())
        decisions = select_entries(ledger.log[:size], "decided", run)
        segment_ends = {entry["blobs"]["cases"]["sha256"]: entry for entry in decisions}.values()
        required_entries = [entry for entry in ledger.log[:size] if get_link_key(entry) == run]
        required_entries += [entry for entry in ledger.log[:size] if entry["body"]["kind"].startswith("role_")]
        assert {entry["number"] for entry in (*required_entries, *segment_ends)} <= set(numbers), "an entry is omitted"
    return log
