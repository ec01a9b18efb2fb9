"""The web interface's own messages: the key `title` of messages/runs.en.toml is `web.runs.title`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import override

from ledger.documents.messages import flatten_table, load_catalog
from ledger.render.block_formatter import BlockFormatter


@cache
def load_web_catalog(lang: str) -> dict[str, list[str]]:
    """Return the templates of every area in the language `lang`, by dotted key."""
    catalog: dict[str, list[str]] = {}
    for file in (files("ledger.web") / "messages").iterdir():
        if file.name.endswith(suffix := f".{lang}.toml"):
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            catalog.update(flatten_table(table, f"web.{file.name.removesuffix(suffix)}."))
    return catalog


@dataclass(frozen=True)
class WebFormatter(BlockFormatter):
    """Formats the messages of the documents and those of the web interface."""

    def has_web_message(self, key: str) -> bool:
        return key in load_web_catalog(self.lang)

    @override
    def get_templates(self, key: str) -> list[str]:
        return (load_web_catalog if key.startswith("web.") else load_catalog)(self.lang)[key]
