"""Content-addressed storage for large or personal data: chunked, compressed, and keyed by the content's SHA-256."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from compression.zstd import ZstdCompressor, ZstdDecompressor, ZstdError, compress, get_frame_info
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from io import BytesIO
from itertools import batched, chain, groupby, islice
from operator import itemgetter
from typing import Any, Self
lazy import mmap
lazy from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Connection
lazy import pyarrow as pa

from ledger.core.threads import count_threads
from ledger.errors import EvidenceError
from ledger.schema.entry import BlobContent, BlobRef
from ledger.store.database import Database, execute_many, fetch_rows
from ledger.tlog.line_chain import compute_chain, extend_chain

CHUNK_BYTES = 1 << 20
PAGE_CHUNKS = 16
_PAGE_LINES = 4096
_COMPRESSION_LEVEL = 1
_FAST_COMPRESSION_LEVEL = -1  # No entropy coding.
_MIN_SAVING = 0.1

_INSERT_CHUNK = "INSERT INTO blobs (sha256, chunk, data) VALUES (:sha256, :chunk, :data)"
_COUNT_ERASURES = (
    "SELECT count(*) FROM entries "
    "WHERE kind IN ('erased', 'subject_erased') AND number > :after AND entry LIKE :pattern"
)
_DELETE_BLOB = "DELETE FROM blobs WHERE sha256 = :sha256"

type BytesLike = bytes | bytearray | memoryview
type ChunkRow = Sequence[Any]  # (sha256, chunk, data), as stored and not yet validated.


@dataclass(frozen=True)
class Blob:
    """Content that is already hashed and compressed, so that neither happens under the write lock."""

    ref: BlobRef
    chunks: list[memoryview]  # A stop file decodes this type, so it cannot be a union.

    @classmethod
    def from_content(cls, content: bytes | Sequence[BytesLike], category: BlobContent) -> Self:
        """Hash and compress `content`, which is bytes or consecutive buffers. `category` decides what erases it."""
        parts = [content] if isinstance(content, bytes) else content
        buffers = [memoryview(part).cast("B") for part in parts if len(part)]
        size = sum(map(len, buffers))
        if size <= CHUNK_BYTES:
            chunk = compress(b"".join(buffers), _COMPRESSION_LEVEL)
            return cls(BlobRef(_compute_digest(buffers), size, category), [memoryview(chunk)])
        with ThreadPoolExecutor(count_threads()) as executor:
            digest_future = executor.submit(_compute_digest, buffers)
            pages = executor.map(_compress_chunks, batched(_split_chunks(buffers), PAGE_CHUNKS, strict=False))
            chunks = list(chain.from_iterable(pages))
        return cls(BlobRef(digest_future.result(), size, category), chunks)


def compress_line(line: bytes) -> bytes:
    """Return the chunk that stores `line`, of at most `CHUNK_BYTES`, in a segment's blob."""
    return compress(line, _COMPRESSION_LEVEL)


def _compute_digest(buffers: Iterable[BytesLike]) -> str:
    digest = sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def _split_chunks(buffers: Iterable[memoryview]) -> Iterator[memoryview]:
    return (
        buffer[offset : offset + CHUNK_BYTES] for buffer in buffers for offset in range(0, len(buffer), CHUNK_BYTES)
    )


def _compress_chunks(chunks: Iterable[memoryview]) -> list[memoryview]:
    """Return one zstd frame, with its content size in the header, for each of `chunks`.

    Entropy coding takes most of the time, and gains almost nothing on full-precision floats. So after a full chunk
    that barely shrinks, the others are compressed without it.
    """
    compressor, frames = ZstdCompressor(_COMPRESSION_LEVEL), list[memoryview]()
    for chunk in chunks:
        frame = compressor.compress(chunk, ZstdCompressor.FLUSH_FRAME)
        frames.append(_copy_to_mapping(frame) if len(chunk) == CHUNK_BYTES else memoryview(frame))
        if len(chunk) == CHUNK_BYTES and len(frame) > (1 - _MIN_SAVING) * CHUNK_BYTES:
            compressor = ZstdCompressor(_FAST_COMPRESSION_LEVEL)
    return frames


def _copy_to_mapping(content: bytes) -> memoryview:
    """A mapping returns its memory to the system when it is freed, and the heap of a thread does not."""
    (mapping := mmap.mmap(-1, len(content), access=mmap.ACCESS_COPY)).write(content)
    return memoryview(mapping)


def _decompress_chunks(rows: Iterable[ChunkRow]) -> Iterator[bytes]:
    """Yield the content of each of `rows`.

    Raises:
        ZstdError: A chunk is out of sequence, or is not exactly one frame that declares at most `CHUNK_BYTES`.
    """
    for expected_index, (_, index, frame) in enumerate(rows):
        size = get_frame_info(frame or b"").decompressed_size
        if index != expected_index or size is None or size > CHUNK_BYTES:
            raise ZstdError(f"chunk {index} is out of sequence, or does not declare a size within the limit")
        decompressor = ZstdDecompressor()  # Stops after one frame; `zstd.decompress` would accept several.
        content = decompressor.decompress(frame, max_length=size)
        if not decompressor.eof or decompressor.unused_data:
            raise ZstdError(f"chunk {index} is not exactly one frame")
        yield content


def iter_stored_chunks(database: Database, connection: Connection, digest: str | None = None) -> Iterator[ChunkRow]:
    """Yield the rows of the blob `digest`, or of all blobs, in key order. Reads `PAGE_CHUNKS` rows per query."""
    select = f"SELECT sha256, chunk, {database.binary_bytes_sql.format('data')} FROM blobs"
    order = f"ORDER BY sha256, chunk LIMIT {PAGE_CHUNKS}"
    first_page_query = f"{select} {'WHERE sha256 = :sha256' if digest else ''} {order}"
    after_key = "sha256 = :sha256 AND chunk > :chunk" if digest else "(sha256, chunk) > (:sha256, :chunk)"
    next_page_query = f"{select} WHERE {after_key} {order}"
    page = fetch_rows(connection, first_page_query, sha256=digest)
    yield from page
    while len(page) == PAGE_CHUNKS:
        last_digest, last_index, _ = page[-1]
        page = fetch_rows(connection, next_page_query, sha256=last_digest, chunk=last_index)
        # A key that is not valid UTF-8 does not round-trip, so the same page would be returned forever.
        if len(page) == PAGE_CHUNKS and page[-1][:2] == (last_digest, last_index):
            raise EvidenceError("The blobs table has a sha256 that is not valid text. Run `trainledger verify`.")
        yield from page


def verify_blobs(
    database: Database,
    connection: Connection,
    digest: str | None = None,
    segments: Mapping[str, BlobRef] = frozendict(),
    sizes: Mapping[str, int] = frozendict(),
) -> Iterator[tuple[str, bool]]:
    """Yield the key of the blob `digest`, or of each blob, and whether its content hashes to that key.

    A blob in `segments` is checked against that reference instead, ignoring later lines. One in `sizes` must also
    have that size. Memory use does not depend on the size of a blob.
    """
    for stored_digest, rows in groupby(iter_stored_chunks(database, connection, digest), itemgetter(0)):
        try:
            if ref := segments.get(stored_digest):
                yield stored_digest, _matches_segment(_decompress_chunks(islice(rows, ref.line_count)), ref)
            else:
                yield stored_digest, _matches_digest(_decompress_chunks(rows), stored_digest, sizes.get(stored_digest))
        except ZstdError:
            yield stored_digest, False


def _matches_digest(chunks: Iterable[bytes], expected_digest: str, expected_size: int | None) -> bool:
    digest, size = sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return digest.hexdigest() == expected_digest and expected_size in (None, size)


def _matches_segment(lines: Iterable[bytes], ref: BlobRef) -> bool:
    chain_value, size = None, 0
    for line in lines:
        chain_value, size = extend_chain(chain_value, sha256(line).hexdigest()), size + len(line)
    return (chain_value, size) == (ref.chain, ref.size)


def has_later_lines(connection: Connection, ref: BlobRef) -> bool:
    """Return whether the blob of a segment has more lines than `ref` counts."""
    query = "SELECT chunk FROM blobs WHERE sha256 = :sha256 AND chunk >= :line_count LIMIT 1"
    return bool(fetch_rows(connection, query, sha256=ref.sha256, line_count=ref.line_count))


def _load_segment(database: Database, connection: Connection, ref: BlobRef) -> bytes | None:
    """Arrow decompresses many small frames in one call, several times faster than a loop over them."""
    query = (
        f"SELECT {database.binary_bytes_sql.format('data')} FROM blobs "
        "WHERE sha256 = :sha256 AND chunk >= :start AND chunk < :stop ORDER BY chunk"
    )
    frames: list[bytes] = []
    for start in range(0, min(ref.line_count, ref.size), _PAGE_LINES):
        stop = min(start + _PAGE_LINES, ref.line_count)
        frames += (row[0] or b"" for row in fetch_rows(connection, query, sha256=ref.sha256, start=start, stop=stop))
    if not frames:
        return None
    try:
        content: bytes = pa.CompressedInputStream(pa.BufferReader(b"".join(frames)), "zstd").read(ref.size)
    except OSError, pa.ArrowException:
        raise _build_modified_error(ref) from None
    if compute_chain(content) != ref.chain:
        raise _build_modified_error(ref)
    return content


def load_blob(database: Database, connection: Connection, ref: BlobRef) -> bytes | None:
    """Return the content of `ref`, or None if it is not stored. Raises EvidenceError if it was modified."""
    load = partial(_load_segment if ref.chain else _load_blob_once, database, connection, ref)
    try:
        return load()
    except EvidenceError:  # An erasure between two pages truncates the content.
        return retry_after_erasure(database, load)


def retry_after_erasure[T](database: Database, read: Callable[[], T]) -> T:
    """Return the result of `read`, which is repeated if it raises EvidenceError while an erasure is committed.

    A long read uses no snapshot, because one would block SQLite's writers and keep erased rows on a server.
    """
    while True:
        erasure_count = _count_erasures(database)
        try:
            return read()
        except EvidenceError:
            if _count_erasures(database) == erasure_count:
                raise


def is_erased_after(database: Database, digest: str, entry_number: int) -> bool:
    """Return whether an erasure that is later than the entry `entry_number` lists the blob `digest`."""
    return _count_erasures(database, entry_number, f"%{digest}%") > 0


def _count_erasures(database: Database, after: int = 0, pattern: str = "%") -> int:
    with database.connect() as connection:
        return int(fetch_rows(connection, _COUNT_ERASURES, after=after, pattern=pattern)[0][0])


def require_blobs(
    database: Database, connection: Connection, digests: Collection[str], segments: Mapping[str, BlobRef] = frozendict()
) -> None:
    """Raise EvidenceError unless every blob in `digests` is stored and intact."""
    intact_digests = {
        digest for digest, is_intact in verify_blobs(database, connection, segments=segments) if is_intact
    }
    if missing_digests := set(digests) - intact_digests:
        raise build_missing_error(min(missing_digests))


def build_missing_error(digest: str) -> EvidenceError:
    return EvidenceError(f"The stored blob {digest[:16]}… is missing. Run `trainledger verify`.")


def _load_blob_once(database: Database, connection: Connection, ref: BlobRef) -> bytes | None:
    buffer, is_stored = BytesIO(), False
    try:
        for chunk in _decompress_chunks(iter_stored_chunks(database, connection, ref.sha256)):
            is_stored = True
            if buffer.write(chunk) and buffer.tell() > ref.size:
                break
    except ZstdError:
        raise _build_modified_error(ref) from None
    if not is_stored:
        return None
    if sha256(content := buffer.getvalue()).hexdigest() != ref.sha256:
        raise _build_modified_error(ref)
    return content


def save_blob(database: Database, connection: Connection, blob: Blob) -> None:
    """Insert `blob` unless it is already stored. Raises EvidenceError if the stored copy was modified.

    For the blob of a segment, `blob.chunks` has only the new line.
    """
    digest = blob.ref.sha256
    if blob.ref.chain:
        insert_chunks(connection, [(digest, blob.ref.line_count - 1, blob.chunks[0])])
        return
    is_intact = dict(verify_blobs(database, connection, digest)).get(digest)
    if is_intact is None:
        insert_chunks(connection, [(digest, index, frame) for index, frame in enumerate(blob.chunks)])
    elif not is_intact:
        raise _build_modified_error(blob.ref)


def insert_chunks(connection: Connection, rows: Iterable[ChunkRow]) -> None:
    parameters = [{"sha256": digest, "chunk": index, "data": frame} for digest, index, frame in rows]
    execute_many(connection, _INSERT_CHUNK, *parameters)


def delete_blob(connection: Connection, digest: str) -> None:
    execute_many(connection, _DELETE_BLOB, {"sha256": digest})


def _build_modified_error(ref: BlobRef) -> EvidenceError:
    return EvidenceError(f"The stored blob {ref.sha256[:16]}… was changed. Run `trainledger verify`.")
