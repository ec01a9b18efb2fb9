"""What calamine does not report about a worksheet: its extent before it is loaded, and what the file's XML adds."""

import html
import re
import struct
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # The 0-based row and column of its first and last cell.

_SCAN_BYTES = 2**22
_NONEMPTY_CELL_TAG = re.compile(rb"""c [^<>]*?\br=["']([A-Z]+)(\d+)["'][^<>]*(?<!/)>""")
_FORMULA_CELL = re.compile(
    rb"""c (?=[^<>]*?\br=["'](?P<column>[A-Z]+)(?P<row>\d+)["'])(?P<attributes>[^<>]*)>\s*"""
    rb"<(?:\w+:)?f\b[^<>]*>(?:(?P<formula>[^<>]*)</(?:\w+:)?f>)?\s*(?P<result><(?:\w+:)?(?:v|is)\b[^<>]*>(?P<value>[^<>]*))?"
)
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")
_RECALCULATION_REQUEST = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
# The BrtWsDim record of an xlsb sheet: its type, its length, and the first and last row and column.
_BINARY_DIMENSION = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_sheet_xml(archive: zipfile.ZipFile, sheet_name: str) -> bytes:
    """Return the XML of the sheet `sheet_name` in the xlsx file `archive`."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {relationship.attrib["Id"]: relationship.attrib["Target"] for relationship in relationships}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = {sheet.attrib["name"]: sheet.attrib for sheet in sheets}[sheet_name]
    (target,) = (targets[value] for key, value in attributes.items() if key.endswith("}id"))
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def count_xlsx_cells(xml: bytes) -> int:
    """Return the number of cells from A1 to the last row and the last column that `xml` uses."""
    column_letters, height = {b"A"}, 0
    for start in range(0, len(xml), _SCAN_BYTES):
        references = _NONEMPTY_CELL_TAG.findall(xml, start, start + _SCAN_BYTES + 1000)
        column_letters.update(column for column, _ in references)
        height = max([height, *map(int, {row for _, row in references})])
    return height * max(map(_parse_column_letters, column_letters))


def count_xlsb_cells(archive: zipfile.ZipFile) -> int:
    """Return the largest number of cells that a sheet of the xlsb file `archive` declares."""
    cell_count = 0
    for name in archive.namelist():
        with archive.open(name) as member:
            if name.startswith("xl/worksheets/") and (match := _BINARY_DIMENSION.search(member.read(1000))):
                _, last_row, _, last_column = struct.unpack("<4I", match[1])
                cell_count = max(cell_count, (last_row + 1) * (last_column + 1))
    return cell_count


def has_recalculation_request(archive: zipfile.ZipFile) -> bool:
    """Return whether the xlsx file `archive` asks Excel to calculate every formula when it opens the file."""
    return _RECALCULATION_REQUEST.search(archive.read("xl/workbook.xml")) is not None


def iter_uncalculated_cells(xml: bytes, *, has_placeholders: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the row index and column index of each formula in `xml` that has no result, and an example for its column.

    Args:
        xml: An xlsx worksheet.
        has_placeholders: The writer may have stored 0 in place of each result. That is assumed of a column in which no
            formula has another result.
    """
    matches = list(_FORMULA_CELL.finditer(xml)) if _FORMULA_TAG.search(xml) else []
    calculated_columns = {match["column"] for match in matches if match["value"] not in (None, b"", b"0")}
    examples: dict[bytes, str] = {}
    for match in matches:
        is_text = match["result"] and re.search(rb"""t=["'](?:str|inlineStr)""", match["attributes"])
        is_placeholder = has_placeholders and match["value"] == b"0" and match["column"] not in calculated_columns
        if is_placeholder or not (match["value"] or is_text):
            formula = html.unescape((match["formula"] or b"").decode())
            example = f"={formula} in {match['column'].decode()}{match['row'].decode()}"
            row, column = int(match["row"]) - 1, _parse_column_letters(match["column"]) - 1
            yield row, column, examples.setdefault(match["column"], example)


def iter_ods_merged_ranges(archive: zipfile.ZipFile, sheet_name: str) -> Iterator[CellRange]:
    """Yield the first column of each merged range in the sheet `sheet_name` of the ods file `archive`."""
    if not re.search(rb"""rows-spanned=["'](?!1["'])""", archive.read("content.xml")):
        return
    is_selected, row_index = False, 0
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS_TABLE}table":
                is_selected, row_index = element.get(f"{_ODS_TABLE}name") == sheet_name, 0
            elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
                column_index = 0
                for cell in element if is_selected else ():
                    if (span := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                        yield (row_index, column_index), (row_index + span - 1, column_index)
                    column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
                row_index += int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                element.clear()


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based position of the column with the reference `letters`: AA is 27."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:5])))
