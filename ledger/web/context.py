"""What a handler receives: the request, the ledger, the language, and the means to build a response."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from starlette.datastructures import FormData, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ledger.errors import EvidenceError
from ledger.web.jobs import Job, JobRunner
from ledger.web.security import Credentials
from ledger.web.served_ledger import ServedLedger
lazy from ledger.api.ledger import Ledger
lazy from ledger.audit.verified_view import VerifiedView
lazy from ledger.web.catalogs import WebFormatter
lazy from ledger.web.forms import ErrorText
lazy from ledger.web.templating import get_environment

# The values of each preference, which a query parameter of its name sets and a cookie keeps. The first is the default.
PREFERENCES = frozendict(lang=("en", "tr"), theme=("auto", "light", "dark"))


class PageWindow(NamedTuple):
    """Page `number`, which counts from 1, has the items `start` to `stop` of `item_count`."""

    number: int
    page_count: int
    start: int
    stop: int
    item_count: int


@dataclass
class PageContext:
    """One request. A template has it as `page`.

    Attributes:
        section: The current item of the navigation.
        form: The submitted fields, which are all strings.
        current_view: None while the ledger is loading, or if it fails verification.
    """

    request: Request
    served: ServedLedger
    credentials: Credentials
    section: str = ""
    form: FormData = field(default_factory=FormData)
    current_view: VerifiedView | None = None

    @property
    def ledger(self) -> Ledger:
        return self.served.ledger

    @property
    def jobs(self) -> JobRunner:
        return self.served.jobs

    @property
    def view(self) -> VerifiedView:
        """Every run, as of the start of this request."""
        if self.current_view is None:
            raise EvidenceError("The ledger has not passed verification. Run `trainledger verify`.")
        return self.current_view

    @cached_property
    def condensed_view(self) -> VerifiedView:
        """`view` without its plain experiments. Flags, findings and model statuses are the same, and much faster."""
        state = self.served.get_cached(
            self.view, "condensed_state", partial(self.served.condenser.condense, self.view.state)
        )
        return copy.replace(self.view, state=state)

    @property
    def query(self) -> QueryParams:
        return self.request.query_params

    @property
    def path_params(self) -> dict[str, Any]:
        return self.request.path_params

    @property
    def path(self) -> str:
        """The request's path, without the secret prefix."""
        return str(self.request.scope["path"]).removeprefix(self.credentials.prefix)

    @cached_property
    def is_read_only(self) -> bool:
        return self.served.is_read_only()

    @cached_property
    def lang(self) -> str:
        """The chosen language, or else the browser's first one."""
        candidates = self.request.cookies.get("lang"), self.request.headers.get("accept-language", "")[:2].lower()
        return next((lang for lang in candidates if lang and lang in PREFERENCES["lang"]), "en")

    @property
    def theme(self) -> str:
        theme = self.request.cookies.get("theme", "")
        return theme if theme in PREFERENCES["theme"] else "auto"

    @cached_property
    def formatter(self) -> WebFormatter:
        return WebFormatter(self.lang, self.current_view.state.settings.timezone if self.current_view else "UTC")

    def get_cached[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Return the result of `build`, which is cached under `key` until the log, the date or a live run changes."""
        return self.served.get_cached(self.view, key, build)

    def get_page_window(self, item_count: int, page_size: int) -> PageWindow:
        """Return the page that the query parameter `page` selects, or the nearest that exists."""
        text, page_count = self.query.get("page", ""), max(1, -(-item_count // page_size))
        number = min(max(int(text[:12]) if text.isdecimal() else 1, 1), page_count)
        return PageWindow(number, page_count, (number - 1) * page_size, min(number * page_size, item_count), item_count)

    def build_url(self, path: str, /, **query: object) -> str:
        """Return the URL of `path`, such as "/runs". A value of `query` that is None or empty is omitted."""
        query_string = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
        return self.credentials.prefix + quote(path) + (f"?{query_string}" if query_string else "")

    def build_current_url(self, /, **changes: object) -> str:
        """Return the URL of this page with `changes` to its query."""
        return self.build_url(self.path, **{name: self.query.getlist(name) for name in self.query} | changes)

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(self.build_url(path, **query), 303)

    def render(self, template_name: str, status_code: int = 200, /, **values: object) -> Response:
        """Return the page of `template_name`, which has `values`, `page`, `formatter`, `t` and `url`."""
        formatter = self.formatter
        html = (
            get_environment()
            .get_template(template_name)
            .render(page=self, formatter=formatter, t=formatter.format_message, url=self.build_url, **values)
        )
        return HTMLResponse(html, status_code)

    def render_progress(self, job: Job[Any], title: str, description: str = "") -> Response:
        """Return a page that shows the progress of `job`, and that reloads itself when the job has finished."""
        return self.render("progress.html", 202, job=job, title=title, description=description)

    def render_error(self, status_code: int, name: str, detail: ErrorText | None = None) -> Response:
        """Return the error page with the messages `web.base.error.<name>`, and the further text `detail`."""
        return self.render("error.html", status_code, name=name, detail=detail)

    def build_download(self, content: bytes, file_name: str) -> Response:
        """Return `content` as a download, which a browser neither displays nor runs."""
        headers = {
            "Content-Disposition": "attachment; filename"
            + (
                f'="{file_name}"' if quote(file_name, safe="") == file_name else f"*=UTF-8''{quote(file_name, safe='')}"
            ),
            "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
        }
        return Response(content, media_type="application/octet-stream", headers=headers)
