"""A stored chunk must be exactly one zstd frame that declares its size."""

from compression import zstd
from contextlib import closing
from hashlib import sha256

import pytest

from ledger.errors import EvidenceError
from ledger.schema.entry import BlobRef
from ledger.store import blobs
from ledger.store.blobs import CHUNK_BYTES, Blob
from ledger.store.store import Store

CONTENT = b"claim,amount\n" * 100
FRAME = zstd.compress(CONTENT)


@pytest.fixture
def storage(working_directory, home_directory):
    """The database and the connection of an empty SQLite schema."""
    with closing(Store("ledger.db", home_directory)) as store, store.create_schema() as connection:
        yield store.database, connection


def compress_without_size(content):
    compressor = zstd.ZstdCompressor()
    return compressor.compress(content) + compressor.flush()


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES])
def test_blob_round_trips_at_chunk_boundaries(storage, size):
    content = (CONTENT * 2000)[:size]
    blob = Blob.from_content(content, "rows")
    blobs.save_blob(*storage, blob)
    assert blobs.load_blob(*storage, blob.ref) == content
    assert list(blobs.verify_blobs(*storage)) == [(sha256(content).hexdigest(), True)]


@pytest.mark.parametrize(
    ("content", "index", "data"),
    [
        pytest.param(CONTENT, 0, FRAME + b"\0", id="trailing byte"),
        pytest.param(CONTENT, 0, FRAME + zstd.compress(b""), id="trailing empty frame"),
        pytest.param(CONTENT * 2, 0, FRAME * 2, id="concatenated frames"),
        pytest.param(CONTENT, 0, FRAME[:-1], id="truncated frame"),
        pytest.param(CONTENT, 0, compress_without_size(CONTENT), id="undeclared size"),
        pytest.param(bytes(CHUNK_BYTES + 1), 0, zstd.compress(bytes(CHUNK_BYTES + 1)), id="oversized frame"),
        pytest.param(CONTENT, 1, FRAME, id="wrong index"),
        pytest.param(b"", 0, b"", id="no frame"),
    ],
)
def test_malformed_chunk_is_rejected_even_if_its_content_matches(storage, content, index, data):
    ref = BlobRef(sha256(content).hexdigest(), len(content), "rows")
    blobs.insert_chunks(storage[1], [(ref.sha256, index, data)])
    assert list(blobs.verify_blobs(*storage)) == [(ref.sha256, False)]
    with pytest.raises(EvidenceError):
        blobs.load_blob(*storage, ref)
