"""Parses the fields of a GET form, and collects an error for each invalid one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

from ledger.core.arguments import validate_int
from ledger.errors import InputError
from ledger.state.fiscal_calendar import parse_date
lazy from ledger.web.context import PageContext


@dataclass
class QueryFields:
    """The query of `page`. `errors` has the message `web.runs.invalid.<name>` of each invalid field, by name."""

    page: PageContext
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def status_code(self) -> int:
        return 400 if self.errors else 200

    def get_text(self, name: str) -> str | None:
        """Return the field `name` without surrounding spaces, or None if it is missing or blank."""
        return self.page.query.get(name, "").strip() or None

    def parse_int(self, name: str, minimum: int = 1) -> int | None:
        return self._parse(name, lambda text: validate_int(int(text), name, minimum))

    def parse_date(self, name: str) -> date | None:
        return self._parse(name, lambda text: parse_date(text, name))

    def add_error(self, name: str, **values: object) -> None:
        self.errors[name] = self.page.formatter.format_message(f"web.runs.invalid.{name}", **values)

    def _parse[T](self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self.get_text(name)
        try:
            return None if text is None else parse(text)
        except ValueError, InputError:
            self.add_error(name)
            return None
