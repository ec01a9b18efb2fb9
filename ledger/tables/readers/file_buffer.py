"""The bytes of a file in memory, which are hashed as they are loaded and can be released as they are parsed."""

import hashlib
import mmap
import os
import stat
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from ledger.core.memory import check_memory
from ledger.errors import TableError
from ledger.tables import limits
from ledger.tables.arrays import ByteArray
from ledger.tables.readers.file_formats import CHUNK_BYTES, SIZE_REMEDY, read_stream

PATH_REMEDY = "Pass the path of a CSV, xlsx or Parquet file."
HEAD_BYTES = 2**22
TAIL_BYTES = 2**16
MIN_STREAMED_BYTES = 2**24
_SCAN_BYTES = 2**18  # Small enough for the CPU cache.
_HUGE_PAGE_BYTES = 2**21


class FileBuffer(ExitStack):
    """The content `data` of a file, which a thread hashes while it is loaded and parsed.

    A large file is streamed: `data` is then a sparse mapping, in which at first only HEAD_BYTES and TAIL_BYTES at its
    two ends are loaded. Any other byte reads as 0 until `load_through` or `load_all` covers it. The methods that take a
    `view` also accept an array that is no part of `data`, such as a decompressed copy.
    """

    def __init__(self) -> None:
        super().__init__()
        self.data: ByteArray = np.empty(0, np.uint8)
        self._pool, self._hasher = self.enter_context(ThreadPoolExecutor(1)), hashlib.sha256()
        self._hashed_chunks: deque[tuple[int, Future[None]]] = deque()  # The start offset of each, and its completion.
        self._mapping: mmap.mmap | None = None  # None unless the file is streamed.
        self._released_size = self._loaded_size = 0

    def set_content(self, data: ByteArray) -> None:
        """Take `data`, which was read elsewhere and is never released."""
        self.data = data
        self._hash_chunk(data)

    def open_path(self, path: Path) -> None:
        """Read the file at `path`, or only its two ends if it is streamed. Raises TableError if that fails."""
        self._path = path
        with self._translate_errors():
            file_stat = path.stat()
            limits.check_limit(str(path), size := file_stat.st_size, limits.MAX_FILE_BYTES, "bytes")
            if stat.S_ISCHR(file_stat.st_mode) or stat.S_ISBLK(file_stat.st_mode):
                raise TableError(f"{path} is a device. {PATH_REMEDY}")
            check_memory(f"Reading {path}", size, SIZE_REMEDY)
            self._file = self.enter_context(path.open("rb"))
            if sys.platform != "linux" or size < MIN_STREAMED_BYTES:  # Only Linux releases part of a mapping.
                self._read_whole(self._file, size)
                return
            self._file_stat = os.fstat(self._file.fileno())  # On a network share, `file_stat` may be stale.
            size = self._file_stat.st_size
            self._mapping = mmap.mmap(-1, size + -size % _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
            with suppress(OSError):  # The kernel may have no huge pages.
                self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self.data = np.frombuffer(self._mapping, np.uint8, size)
        self._read_range(max(size - TAIL_BYTES, 0), size)
        self.load_through(self.data[:HEAD_BYTES])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TableError(f"{self._path} cannot be read: {cause}. {PATH_REMEDY}") from None

    def _read_whole(self, file: IO[bytes], size: int) -> None:
        """A NumPy buffer fills several times faster than a bytes object. A pipe has `size` 0, and is the remainder."""
        data = np.empty(size, np.uint8)
        while byte_count := file.readinto(chunk := data[self._loaded_size :][:CHUNK_BYTES]):  # type: ignore[attr-defined]
            self._hash_chunk(chunk[:byte_count])
        self.data = data[: self._loaded_size]
        if len(remainder := np.frombuffer(read_stream(file, str(self._path), len(self.data)), np.uint8)):
            self._hash_chunk(remainder)
            self.data = np.concatenate([self.data, remainder]) if len(self.data) else remainder

    def _read_range(self, start: int, stop: int) -> None:
        with self._translate_errors():
            for offset in range(start, stop, CHUNK_BYTES):
                chunk = self.data.data[offset : min(offset + CHUNK_BYTES, stop)]
                self._require_unchanged(os.preadv(self._file.fileno(), [chunk], offset) == len(chunk))

    def _require_unchanged(self, condition: bool) -> None:
        if not condition:
            raise TableError(f"{self._path} changed while it was read. Run the command again.")

    def _hash_chunk(self, chunk: ByteArray) -> None:
        self._hashed_chunks.append((self._loaded_size, self._pool.submit(self._hasher.update, chunk.data)))
        self._loaded_size += len(chunk)

    def _find_offset(self, view: ByteArray) -> int | None:
        """Return the offset of `view` in a streamed `data`, or None if it is all in memory anyway."""
        is_streamed = self._mapping is not None and np.may_share_memory(view, self.data)
        return view.ctypes.data - self.data.ctypes.data if is_streamed else None

    def iter_chunks(self, view: ByteArray) -> Iterator[bytes]:
        """Yield the content of `view` in parts, without loading it into `data`."""
        offset = self._find_offset(view)
        for start in range(0, len(view), _SCAN_BYTES):
            chunk = view[start : start + _SCAN_BYTES]
            with self._translate_errors():
                content = (
                    chunk.tobytes() if offset is None else os.pread(self._file.fileno(), len(chunk), offset + start)
                )
            yield content

    def has_sha256(self, sha256: str | None) -> bool:
        """Return whether the content has the digest `sha256`, without loading it into `data`."""
        if self._mapping is None:
            return self.get_sha256() == sha256
        hasher = hashlib.sha256()
        for chunk in self.iter_chunks(self.data):
            hasher.update(chunk)
        return hasher.hexdigest() == sha256

    def get_sha256(self) -> str:
        """Return the digest of the bytes that were loaded, once all are. Raises TableError if the file has changed."""
        if self._mapping is not None:
            self.load_through(self.data)
            with self._translate_errors():
                file_stat, expected = os.fstat(self._file.fileno()), self._file_stat
            self._require_unchanged(
                (file_stat.st_size, file_stat.st_mtime_ns) == (expected.st_size, expected.st_mtime_ns)
            )
        return self._pool.submit(self._hasher.hexdigest).result()

    def load_through(self, view: ByteArray) -> None:
        """Load `data` up to the end of `view`. No byte is read twice, so the tail that was parsed is also hashed."""
        if (offset := self._find_offset(view)) is None:
            return
        tail_start = len(self.data) - TAIL_BYTES
        while (start := self._loaded_size) < offset + len(view):
            stop = min(start + CHUNK_BYTES, offset + len(view))
            self._read_range(start, min(stop, tail_start))
            self._hash_chunk(self.data[start:stop])

    def release_before(self, view: ByteArray) -> None:
        """Free the memory of `data` before the start of `view`."""
        size = (self._find_offset(view) or 0) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        if self._mapping is not None and size > self._released_size:
            while self._hashed_chunks and self._hashed_chunks[0][0] < size:
                self._hashed_chunks.popleft()[1].result()
            self._mapping.madvise(mmap.MADV_DONTNEED, self._released_size, size - self._released_size)
            self._released_size = size

    def load_all(self) -> None:
        """Load all of `data`. Raises TableError if the released bytes have changed since they were hashed."""
        self.load_through(self.data)
        if self._released_size:
            self._read_range(0, self._released_size)
            self._released_size = 0
            self._require_unchanged(hashlib.sha256(self.data.data).hexdigest() == self.get_sha256())
