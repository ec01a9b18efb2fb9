"""Recognition of a file's format by its first bytes, and the unpacking of a compressed file."""

import io
import re
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple
lazy import zipfile
lazy from compression import bz2, gzip, lzma, zstd

import numpy as np

from ledger.core.memory import check_memory
from ledger.errors import TableError
from ledger.tables import limits
from ledger.tables.arrays import ByteArray
from ledger.tables.quoting import format_quoted

CHUNK_BYTES = 2**23
SIZE_REMEDY = "Use a subset of the table."
_PREFIX_BYTES = 1000
_MAX_LISTED_MEMBERS = 10
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"

# A pattern is matched at the start of the file. Anything else is delimited text.
_SIGNATURES = frozendict(
    {
        "zip": rb"PK\x03\x04",
        "gzip": rb"\x1f\x8b",
        "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        "bzip2": rb"BZh\d1AY&SY",
        "xz": rb"\xfd7zXZ\x00",
        "parquet": rb"PAR1.*\x00",
        "xls": rb"\xd0\xcf\x11\xe0",  # Also the container of an xlsx file that has a password.
        "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
        "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00.{0,100}\x00",
        "an ARFF file": rb"(?i:" + _TEXT_START + rb"(?:%[^\n]*\n\s*)*(?:@relation\s|%[^\n]*\Z(?<=.{1000})))",
        "a JSON file": _TEXT_START + rb'(?:\[\s*[{\[]|\{\s*")',
        "an HTML or XML file": _TEXT_START + rb"(?i:<(?:\?xml|!doctype|html|table))",
        "a PDF file": rb"%PDF-",
        "an RTF document": rb"\{\\rtf",
        "an Arrow or Feather file": rb"ARROW1\x00|FEA1\x00|\xff{4}.{3}\x00",
        "an ORC file": rb"ORC.*\x00",
        "an Avro file": rb"Obj\x01",
        "an HDF5 file": rb"\x89HDF",
        "a SQLite database": rb"SQLite format 3\x00",
        "a DuckDB database": rb".{8}DUCK.*\x00",
        "an Access database": rb"\x00\x01\x00\x00Standard ",
        "a dBase file": rb"[\x03\x30\x83\x8b].[\x01-\x0c][\x01-\x1f].{3}\x00",
        "an SPSS file": rb"\$FL[23]",
        "a SAS transport file": rb"HEADER RECORD\*{7}",
        "an R data file": rb"RD[XAB][23]\n|X\n\x00{3}",
        "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
        "a NumPy file": rb"\x93NUMPY",
        "a Python pickle": rb"\x80[\x02-\x05]",
        "a 7z archive": rb"7z\xbc\xaf",
        "a RAR archive": rb"Rar!\x1a",
        "a tar archive": rb".{257}ustar[\x00 ]",
        "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*",
    }
)
_FORMATS_BY_ZIP_MEMBER = frozendict(
    {
        "xl/workbook.xml": "xlsx",
        "xl/workbook.bin": "xlsb",
        "content.xml": "ods",
        "word/document.xml": "a Word document",
        "ppt/presentation.xml": "a PowerPoint presentation",
        "Index/Document.iwa": "a Numbers or Pages document",
    }
)
_DECOMPRESSORS: frozendict[str, Callable[[IO[bytes]], Any]] = frozendict(
    gzip=lambda file: gzip.open(file),
    zstd=lambda file: zstd.open(file),
    bzip2=lambda file: bz2.open(file),
    xz=lambda file: lzma.open(file),
)
_READABLE_FORMATS = ("csv", "xlsx", "xlsb", "xls", "ods", "parquet", "sas7bdat", "dta")


class FileContent(NamedTuple):
    """The `data` of a table in `format`, which was unpacked from a file with `compression`, if any."""

    data: ByteArray
    format: Any
    compression: Any = None


def unpack_file(source_name: str, data: ByteArray) -> FileContent:
    """Return the table in `data`, after at most one decompression.

    Raises:
        TableError: The format is not readable, the compressed data is corrupt, or its content exceeds the limit.
    """
    try:
        content = FileContent(data, _detect_format(data))
        if content.format == "zip" or content.format in _DECOMPRESSORS:
            data = np.frombuffer(_decompress(source_name, data, content.format), np.uint8)
            content = FileContent(data, _detect_format(data), content.format)
    except zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError, OSError, EOFError, ValueError, RuntimeError:
        raise TableError(
            f"{source_name} is a corrupt or incomplete workbook or archive, or has a password. "
            "Copy or save it again, with no password."
        ) from None
    if content.format not in _READABLE_FORMATS:
        description = content.format if " " in content.format else "an archive within an archive"
        raise TableError(
            f"{source_name} is {description}, which is not a supported table format. Save it as CSV, xlsx or Parquet."
        )
    return content


def read_stream(stream: IO[bytes], source_name: str, offset: int = 0) -> bytearray:
    """Return the rest of `stream`, of which `offset` bytes are read. It may never end, so each chunk is checked."""
    data = bytearray()
    while chunk := stream.read(CHUNK_BYTES):
        data += chunk
        if offset + len(data) > limits.MAX_FILE_BYTES:
            raise TableError(f"{source_name} has more than the limit of {limits.MAX_FILE_BYTES:,} bytes. {SIZE_REMEDY}")
        check_memory(f"Reading more of {source_name}", len(data), SIZE_REMEDY)  # Parsing needs as much again.
    return data


def is_delimited_text(data: ByteArray) -> bool:
    """Return whether `data` is an uncompressed CSV file. Only its first bytes are read."""
    return _match_signature(data) == "csv"


def _match_signature(data: ByteArray) -> str:
    prefix = data[:_PREFIX_BYTES].tobytes()
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, prefix, re.DOTALL)), "csv")


def _detect_format(data: ByteArray) -> str:
    if (name := _match_signature(data)) != "zip":
        return name
    member_names = set(zipfile.ZipFile(io.BytesIO(data.data)).namelist())
    return next((name for member, name in _FORMATS_BY_ZIP_MEMBER.items() if member in member_names), "zip")


def _decompress(source_name: str, data: ByteArray, compression: str) -> bytearray:
    file = io.BytesIO(data.data)
    with _open_zip_member(source_name, file) if compression == "zip" else _DECOMPRESSORS[compression](file) as stream:
        return read_stream(stream, f"{source_name}, once unpacked,")


def _open_zip_member(source_name: str, file: IO[bytes]) -> IO[bytes]:
    """Open the only file in the archive `file`, apart from the hidden ones that macOS adds."""
    archive = zipfile.ZipFile(file)
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(format_quoted(member.filename) for member in members[:_MAX_LISTED_MEMBERS])
        raise TableError(f"{source_name} contains {len(members):,} files ({names}). Extract the table, and pass that.")
    limits.check_limit(source_name, members[0].file_size, limits.MAX_FILE_BYTES, "uncompressed bytes")
    return archive.open(members[0])
