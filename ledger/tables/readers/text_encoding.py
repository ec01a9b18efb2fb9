"""Conversion of a text file to UTF-8."""

import codecs
import re
from collections import deque

import numpy as np
lazy import chardet

from ledger.errors import Parameter, TableError
from ledger.tables.arrays import ByteArray, count_occurrences
from ledger.tables.readers.file_buffer import HEAD_BYTES, FileBuffer

ENCODING_REMEDY = t"Save it as CSV in UTF-8, or pass {Parameter('encoding')}."
# Windows-1254 is -1252 with Turkish letters for Icelandic ones. In a short file no detector can tell the two apart.
_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1254")
# UTF-8 bytes that text in a single-byte encoding does not contain: a Latin letter, a symbol, or two other letters.
_UTF8_SEQUENCE = re.compile(
    rb"[\xc3-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|(?:[\xc2-\xef][\x80-\xbf]{1,2}){2}|\xef\xbb\xbf"
)


def convert_to_utf8(
    source_name: str, data: ByteArray, encoding: str | None, file_buffer: FileBuffer
) -> tuple[ByteArray, str]:
    """Return `data` as UTF-8, and the canonical name of its `encoding`, which is detected if None."""
    try:
        if codecs.lookup("utf-8" if encoding is None else encoding).name == "utf-8" and _is_utf8(data, file_buffer):
            return data, "utf-8"
        file_buffer.load_all()
        encoding = encoding or _detect_encoding(data)
        return np.frombuffer(str(data.data, encoding).encode(), np.uint8), codecs.lookup(encoding).name
    except LookupError:
        raise TableError(
            t'{Parameter("encoding")} must be a text encoding such as utf-8, cp1254 or cp1252, got "{encoding}".'
        ) from None
    except ValueError as error:
        line_number = count_occurrences(data[: getattr(error, "start", 0)], "\n") + 1
        raise TableError(
            t"{source_name}, line {line_number}: this is not {encoding} text. Correct the line. {ENCODING_REMEDY}"
        ) from None


def _is_utf8(data: ByteArray, file_buffer: FileBuffer) -> bool:
    """Return whether `data` is valid UTF-8 with no NUL near its start, which would suggest UTF-16 or UTF-32."""
    try:
        deque(codecs.iterdecode(file_buffer.iter_chunks(data), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return False
    return bool(data[:100].all())


def _detect_encoding(data: ByteArray) -> str:
    head = data[:HEAD_BYTES].tobytes()
    if 0 not in head and _UTF8_SEQUENCE.search(data.data):
        return "utf-8"  # The file mixes two encodings, and decoding it fails at the line to correct.
    result = chardet.detect(head, include_encodings=_ENCODINGS, no_match_encoding=None, max_bytes=HEAD_BYTES)
    return result["encoding"] or "cp1252"
