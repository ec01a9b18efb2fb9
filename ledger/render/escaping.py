"""Replacement of control and invisible characters by visible placeholders."""

import unicodedata

_WHITESPACE_SYMBOLS = frozendict({"\n": "↵", "\t": "⇥"})
# ZWNJ and ZWJ are part of the spelling of emoji, and of Persian and Indic words.
_JOINERS = "\u200c\u200d"
_INVISIBLE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_FORBIDDEN_IN_XML = "\ufffe\uffff"


def format_code_point(character: str) -> str:
    """Return the placeholder for `character`, such as "[U+001B]"."""
    return f"[U+{ord(character):04X}]"


def escape_invisible(text: str) -> str:
    """Return `text` as one line without control characters, escape sequences or bidirectional overrides."""
    if text.isprintable():
        return text
    return "".join(
        _WHITESPACE_SYMBOLS.get(character) or (format_code_point(character) if _is_invisible(character) else character)
        for character in text.replace("\r\n", "\n")
    )


def escape_lines(text: str) -> list[str]:
    """Split `text` into lines and escape each. This is for code, whose line breaks are significant."""
    return [escape_invisible(line) for line in text.removesuffix("\n").split("\n")]


def _is_invisible(character: str) -> bool:
    has_invisible_category = unicodedata.category(character) in _INVISIBLE_CATEGORIES
    return (has_invisible_category and character not in _JOINERS) or character in _FORBIDDEN_IN_XML
