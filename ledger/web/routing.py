"""The declaration of an area's routes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

lazy from starlette.responses import Response

lazy from ledger.web.context import PageContext
lazy from ledger.web.served_ledger import LoadHook

type Handler = Callable[[PageContext], Response]


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    handler: Handler
    section: str
    is_action: bool
    needs_view: bool


@dataclass
class Router:
    """The routes of one area. `section` is the item of the navigation that its pages mark as current.

    A handler runs in a worker thread. A LedgerError that it raises becomes an error page.
    """

    section: str
    endpoints: list[Endpoint] = field(default_factory=list)
    load_hooks: list[LoadHook] = field(default_factory=list)

    def get(
        self, path: str, *, section: str | None = None, is_action: bool = False, needs_view: bool = True
    ) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a page.

        Args:
            path: A Starlette path, without the secret prefix.
            section: Overrides the router's.
            is_action: Refuse the request if the interface is read-only.
            needs_view: If False, the handler is also called while the ledger is loading or fails verification.
        """
        return lambda handler: self._add(Endpoint("GET", path, handler, section or self.section, is_action, needs_view))

    def post(self, path: str, *, is_action: bool = True, needs_view: bool = True) -> Callable[[Handler], Handler]:
        """Return what `get` does, for a form's submission. Its CSRF token is checked before the handler is called."""
        return lambda handler: self._add(Endpoint("POST", path, handler, self.section, is_action, needs_view))

    def on_load(self, hook: LoadHook) -> LoadHook:
        """Register `hook`, which runs in the background after the ledger is loaded and before the first page."""
        self.load_hooks.append(hook)
        return hook

    def _add(self, endpoint: Endpoint) -> Handler:
        self.endpoints.append(endpoint)
        return endpoint.handler
