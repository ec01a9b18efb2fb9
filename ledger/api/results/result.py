"""The methods that every result has."""

import copy
import json
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
from msgspec.structs import asdict
lazy import pandas as pd

from ledger.core.arguments import validate_choice, validate_int
from ledger.core.atomic_write import validate_suffix, write_atomically
from ledger.core.paths import expand_path
from ledger.documents.json_struct import JsonStruct, JsonValue, encode_json
from ledger.documents.messages import LANGUAGES
from ledger.errors import InputError
from ledger.options import FilePath
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.formats import html, markdown, pdf, terminal
lazy from ledger.render.result_tables import Columns

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")


class OutputSettings(NamedTuple):
    """The language of a result, the ledger file that `save` must not overwrite, and an issued report's exact JSON."""

    lang: str = "en"
    protected_path: Path | None = None
    issued_json: str | None = None


def format_json(document: JsonStruct) -> str:
    """Return `document` as indented ASCII JSON."""
    return msgspec.json.format(encode_json(document), indent=2) + "\n"


class Result(JsonStruct, frozen=True, dict=True):
    """The outcome of one call. `result.key` is a typed value, and `result["key"]` is the JSON value."""

    _SUFFIXES: ClassVar[tuple[str, ...]] = (".json", ".md", ".txt", ".html", ".pdf")

    @classmethod
    def from_document(
        cls, document: JsonStruct, lang: str = "en", protected_path: Path | None = None, issued_json: str | None = None
    ) -> Self:
        """Return `document`, which is of the Struct that `cls` extends, as a result with these `OutputSettings`."""
        result = cls(**asdict(document))
        vars(result)["_settings"] = OutputSettings(
            validate_choice(lang, LANGUAGES, "lang"), protected_path, issued_json
        )
        return result

    @cached_property
    def _settings(self) -> OutputSettings:
        return OutputSettings()

    @cached_property
    def _json_values(self) -> dict[str, JsonValue]:
        return self.to_dict() if self._settings.issued_json else {}

    @property
    def _has_row_values(self) -> bool:
        """Whether the result holds values of individual rows, so that only its owner may read a saved file."""
        return False

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the JSON object, in which decimals are strings."""
        issued_json = self._settings.issued_json
        return dict(json.loads(issued_json)) if issued_json else super().to_dict()

    def __getitem__(self, key: str) -> JsonValue:
        # Cached, so that `result["rows"][index]` in a loop converts the rows once.
        if key not in self._json_values:
            self._json_values[key] = super().__getitem__(key)
        return self._json_values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        # A Struct pickles only its fields.
        return *super().__reduce__()[:2], {"_settings": self._settings}

    def __copy__(self) -> Self:
        return self

    def _render_blocks(self) -> Blocks:
        """Yield the content of a result that has no layout. A subclass overrides this or `_render_page`."""
        raise NotImplementedError

    def _render_page(self) -> Page:
        return Page("", list(self._render_blocks()))

    def to_json(self) -> str:
        """Return the JSON that the command line prints."""
        return self._settings.issued_json or format_json(self)

    def to_text(self, width: int = 100, *, colour: bool = False) -> str:
        """Return the terminal text, wrapped at `width` columns, and with ANSI styles if `colour` is true."""
        return terminal.to_terminal(self._render_page(), width=validate_int(width, "width", 0), colour=colour)

    def to_markdown(self) -> str:
        """Return the result as Markdown, without charts."""
        return markdown.to_markdown(self._render_page())

    def to_html(self) -> str:
        """Return a self-contained HTML page, with the JSON embedded."""
        return html.to_html(copy.replace(self._render_page(), embedded_json=self.to_json()))

    def to_pdf(self) -> bytes:
        """Return the content of a PDF file."""
        return pdf.to_pdf(self._render_page())

    def to_bytes(self, suffix: str) -> bytes:
        """Return the content that `save` writes to a file with `suffix`, such as ".pdf"."""
        return self._render_file(validate_choice(suffix, self._SUFFIXES, "suffix"))

    def _render_file(self, suffix: str) -> bytes:
        if suffix == ".pdf":
            return self.to_pdf()
        formats = {".json": self.to_json, ".md": self.to_markdown, ".html": self.to_html}
        return (formats[suffix]() if suffix in formats else self.to_text()).encode()

    @classmethod
    def check_path(cls, path: FilePath) -> str:
        """Return the suffix of `path`. Raises InputError if the suffix is unsupported or the directory is missing."""
        if not expand_path(path, "path").parent.is_dir():
            raise InputError(f"The directory of {path} does not exist. Create it, or name another.")
        return validate_suffix(path, cls._SUFFIXES)

    def save(self, path: FilePath) -> Path:
        """Write the result to a file, atomically. A result that holds row values, such as a notice, gets mode 600.

        Args:
            path: The file. Its suffix selects the format: .json, .md, .txt, .html or .pdf. A report also supports
                .xlsx, and a worksheet .csv, .tsv, .xlsx and .parquet.

        Returns:
            The path.

        Raises:
            InputError: `path` is not a path or is a ledger, its suffix is unsupported, or its directory is missing.
        """
        suffix = self.check_path(path)
        protected_paths = [self._settings.protected_path]
        with write_atomically(path, private=self._has_row_values, protected_paths=protected_paths) as temporary_path:
            temporary_path.write_bytes(self._render_file(suffix))
        return expand_path(path, "path")

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return html.to_html_fragment(self._render_page())


class Listing(Result, frozen=True):
    """A result that is mainly one table."""

    def _build_columns(self) -> Columns:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """Return the table as a DataFrame, with exact numbers as Decimals."""
        return pd.DataFrame(self._build_columns())


class Document(Result, frozen=True):
    """A record, a report or a notice."""
