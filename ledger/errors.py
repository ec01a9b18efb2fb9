"""The exceptions that trainledger raises for misuse and for storage faults."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

if sys.version_info >= (3, 14):  # The replay worker imports this module in older versions.
    from string.templatelib import Template, convert


class Parameter(NamedTuple):
    """A reference, inside a t-string message, to a parameter of the public API and optionally to a `value` for it.

    Each interface spells it in its own way: `max_epochs=5` in Python, `--max-epochs 5` on the command line.
    """

    name: str
    value: object = None

    def format_keyword(self) -> str:
        """Return the parameter as a Python caller writes it."""
        return self.name if self.value is None else f"{self.name}={self.value!r}"

    def format_option(self, option: str) -> str:
        """Return the parameter as a shell user writes it, where `option` is its name on the command line."""
        value = ",".join(self.value) if isinstance(self.value, list) else self.value
        return option if value is None or value is True else f"{option} {shlex.quote(str(value))}"


class LedgerError(Exception):
    """Base class of every error that trainledger raises.

    Args:
        message: The cause and the remedy. A t-string may interpolate a `Parameter`, a t-string or another error.
            A portable module, which cannot have t-strings, passes a tuple of strings and parameters.
        parameter: The name of the argument at fault. Defaults to the first `Parameter` in `message`.
        code: Identifies the rule, for an interface that words it in another language. Most errors have none.
        details: The values that such a wording needs.
    """

    def __init__(
        self,
        message: str | Template | tuple[str | Parameter, ...],
        *,
        parameter: str | None = None,
        code: str | None = None,
        details: Mapping[str, object] | None = None,
    ) -> None:
        self.code, self.details = code, dict(details or {})
        self._parts = tuple(_flatten_message(message))
        self.parameter = parameter or next((part.name for part in self._parts if isinstance(part, Parameter)), None)
        super().__init__(self.format_message(Parameter.format_keyword))

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the message with every parameter spelled by `format_parameter`."""
        return "".join(part if isinstance(part, str) else format_parameter(part) for part in self._parts)


def _flatten_message(message: str | Template | tuple[str | Parameter, ...]) -> Iterator[str | Parameter]:
    for part in (message,) if isinstance(message, str) else message:
        if isinstance(part, str | Parameter):
            yield part
        elif isinstance(part.value, Parameter):
            yield part.value
        elif isinstance(part.value, Template):
            yield from _flatten_message(part.value)
        elif isinstance(part.value, LedgerError):
            yield from part.value._parts
        else:
            yield format(convert(part.value, part.conversion), part.format_spec)


class InputError(LedgerError):
    """An argument is invalid."""


class TableError(InputError):
    """A table is ambiguous or malformed, or exceeds a limit."""


class RuleError(LedgerError):
    """The ledger's rules or its current state forbid the action."""


class StorageError(LedgerError):
    """The ledger or another file cannot be opened, read or written."""


class ReadOnlyError(StorageError):
    """The ledger can be read but not written."""


class UnavailableError(LedgerError):
    """The action needs rows that were erased, a model that cannot be loaded, or a cluster that cannot be used."""


class TimestampError(LedgerError):
    """A time-stamp authority cannot be reached, or its reply is invalid."""


class EvidenceError(LedgerError):
    """Stored data fails verification, so it is not returned."""
