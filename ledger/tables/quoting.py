"""Cell values and column names as they appear in error messages."""

_MAX_LENGTH = 60


def sanitize_text(text: str) -> str:
    """Return `text` truncated to 60 characters, with a space in place of each unprintable character."""
    printable_text = "".join(character if character.isprintable() else " " for character in text[:_MAX_LENGTH])
    return f"{printable_text}…" if len(text) > _MAX_LENGTH else printable_text


def format_quoted(text: str) -> str:
    """Return `text` sanitized and in double quotes."""
    return f'"{sanitize_text(text)}"'
