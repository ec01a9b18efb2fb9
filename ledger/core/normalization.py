"""Comparison keys for user-supplied text and person names."""

import unicodedata

# Maps Cyrillic and Greek homoglyphs, and Latin letters whose stroke does not decompose, to ASCII. Deletes the Hangul
# fillers, which are invisible but classified as letters.
_HOMOGLYPHS = str.maketrans(
    "АВЕКМНОРСТУХІЈЅΑΒΕΖΗΙΚΜΝΟΡΤΥΧØŁĐ",
    "ABEKMHOPCTYXIJSABEZHIKMNOPTYXOLD",
    "\u115f\u1160",
)


def normalize_text(text: str) -> str:
    """Return a key for `text` that ignores case (including Turkish İ and ı), accent composition and spacing."""
    folded = unicodedata.normalize("NFC", text).replace("İ", "i").replace("ı", "i").casefold().replace("i̇", "i")
    return " ".join(folded.split())


def normalize_person_name(name: str) -> str:
    """Return the visible letters and digits of `name`, so that variant spellings identify the same person."""
    decomposed = unicodedata.normalize("NFKD", name)
    unaccented = "".join(char for char in decomposed if unicodedata.category(char) not in ("Mn", "Cf"))
    skeleton = normalize_text(normalize_text(unaccented).upper().translate(_HOMOGLYPHS))
    return "".join(char for char in skeleton if char.isalnum()) or normalize_text(name)
