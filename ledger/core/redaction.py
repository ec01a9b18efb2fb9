"""Removal of credentials from text that is stored or printed."""

import re

REDACTED = "[redacted]"

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+")
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|\b(pwd|secrets?|credentials?|authorization|cookie)\b|\b(auth|(db|user|smtp) pass)$"
    r"|\b(api|access|private|secret|account|licen[cs]e|encryption|signing|ssh|auth|openai|wandb) ?keys?\b"
    r"|\b(access|auth|api|refresh|bearer|session) ?token\b|\btoken$"
)
_TOKENIZER_NAME = re.compile(r"\b(pad|eos|bos|unk|sep|cls|mask|oov|start|end|stop|per|max|min|special|next) token$")
_URL_SIGNATURE_NAME = re.compile(r"[?&](sig|key|(x-\w+-)?signature)=", re.IGNORECASE)

# The second slash is optional, because a URL that was normalized as a path has lost it.
_URL_PASSWORD = re.compile(r"(://?[^\s/:]*+:)[^\s/]+(?=@)")
# A token can stand in the place of the user name, alone or before a placeholder password.
_URL_USER = re.compile(r"(?<![a-z])([a-z]++)(://?)[^\s/:@]++(?=(:|:x-oauth-basic)?@)", re.IGNORECASE)
_SCHEMES_WITH_USER_NAME = re.compile(r"postgres(ql)?|psycopg|mysql|ssh|s?ftp|abfss?|wasbs?", re.IGNORECASE)

# What precedes a value: `name=`, `--name `, `"name": `, `"name", ` or `name: `. A quote may be escaped.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)
    (?: (?:\\*+["'])?[ ]*+=(?!=)[ ]*+ | \\*+["']\s*+[:,]\s*+ | (?P<colon>:[ ]++) | (?P<space>[ ]++(?!--)) )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?P<escaped>\\++["']).*?(?P=escaped) | (?P<quote>["'])(?:\\.|(?!(?P=quote)).)*+(?P=quote)
    | (?:(?:bearer|basic|token)[ ]+)?[^\s&;]++""",
    re.VERBOSE | re.IGNORECASE,
)
# In prose these names introduce a value after a colon. Others, such as "authorization: pending", are ordinary words.
_HEADER = re.compile(r"[\w.-]*(pass(word|wd|phrase)|[_-](key|token|secret))[: ]|authorization: +(bearer|basic|token) ")


def is_secret_name(name: str) -> bool:
    """Return whether the key, variable or option `name` suggests that its value is a credential."""
    words = _WORD_BOUNDARY.sub(" ", name).lower().strip()
    return bool(_SECRET_NAME.search(words)) and not _TOKENIZER_NAME.search(words)


def redact_secrets(text: str) -> str:
    """Return `text` with `REDACTED` in place of the credentials in its URLs, settings, options and embedded JSON."""
    if "@" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}", _URL_USER.sub(_redact_url_user, text))
    if not any(separator in text for separator in ("=", ":", ",", "--")):
        return text
    parts: list[str] = []
    offset = 0
    for assignment in _ASSIGNMENT.finditer(text):
        if (
            assignment.start() >= offset
            and _assigns_secret(assignment)
            and (value := _VALUE.match(text, assignment.end()))
        ):
            quote = value["escaped"] or value["quote"] or ""
            parts += text[offset : value.start()], quote, REDACTED, quote
            offset = value.end()
    return "".join(parts) + text[offset:]


def _redact_url_user(match: re.Match[str]) -> str:
    return match[0] if _SCHEMES_WITH_USER_NAME.fullmatch(match[1]) else f"{match[1]}{match[2]}{REDACTED}"


def _assigns_secret(assignment: re.Match[str]) -> bool:
    name, text, start = assignment["name"], assignment.string, assignment.start()
    if assignment["space"]:
        return name.startswith("-") and is_secret_name(name)
    if assignment["colon"] and not _HEADER.match(text[start : assignment.end() + 10].lower()):
        return False
    return is_secret_name(name) or bool(start and _URL_SIGNATURE_NAME.match(text, start - 1))
