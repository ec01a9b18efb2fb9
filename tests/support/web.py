"""A real server on a free loopback port, with a Chromium page or a plain HTTP client that is signed in to it."""

import re
from contextlib import contextmanager
from functools import cache
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

lazy from axe_playwright_python.sync_playwright import Axe

from ledger.web.server import WebServer

WIDE_VIEWPORT, NARROW_VIEWPORT = {"width": 1360, "height": 900}, {"width": 390, "height": 800}
HOSTILE_TEXT = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>{{7*7}}"


class HttpResponse(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def text(self):
        return self.body.decode()


def send_request(port, target, method="GET", headers=(), body=None):
    """Send one request to the test's own server on `port`. Redirects are not followed."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, target, body, dict(headers))
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read())
    finally:
        connection.close()


class Site:
    """The server whose first URL is `launch_url`, after its token was redeemed. Paths omit the secret prefix."""

    def __init__(self, launch_url, server=None):
        parts = urlsplit(launch_url)
        self.server, self.port, self.prefix = server, parts.port, parts.path.rstrip("/")
        self.origin = f"http://{parts.netloc}"
        self.cookie = send_request(self.port, f"{parts.path}?{parts.query}").headers["set-cookie"].partition(";")[0]

    def build_url(self, path):
        return self.origin + self.prefix + path

    def get(self, path, **headers):
        return send_request(self.port, self.prefix + path, headers={"Cookie": self.cookie} | headers)

    def post(self, path, fields=(), **headers):
        """Submit `fields` with a valid CSRF token, unless they have their own or the server is another process."""
        csrf_field = {"csrf_token": self.server.credentials.csrf_token} if self.server else {}
        body = urlencode(csrf_field | dict(fields), doseq=True)
        defaults = {"Cookie": self.cookie, "Origin": self.origin, "Content-Type": "application/x-www-form-urlencoded"}
        return send_request(self.port, self.prefix + path, "POST", defaults | headers, body)

    @contextmanager
    def open_page(self, browser, path="/", *, expected_statuses=(), **context_options):
        """Yield a Playwright page at `path`. On exit, fail if it had a console error, a dialog or a foreign request.

        Chromium logs an error for each 4xx or 5xx response. Those with `expected_statuses` are ignored.
        """
        with browser.new_context(**{"viewport": WIDE_VIEWPORT} | context_options) as context:
            name, _, value = self.cookie.partition("=")
            cookie = {"name": name, "value": value, "domain": "127.0.0.1", "path": f"{self.prefix}/"}
            context.add_cookies([cookie | {"httpOnly": True, "sameSite": "Strict"}])
            page, errors = context.new_page(), []
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("dialog", lambda dialog: (errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
            page.on("request", lambda request: request.url.startswith(self.origin) or errors.append(request.url))
            page.goto(self.build_url(path))
            yield page
        pattern = "|".join(f"status of {status}" for status in expected_statuses) or "(?!)"
        assert [error for error in errors if not re.search(pattern, error)] == []


def create_server(ledger, **options):
    return WebServer(ledger, ledger._session, **options)


@contextmanager
def serve(ledger, **options):
    """Serve `ledger` from a thread of this process, and yield its `Site` once it is loaded."""
    with create_server(ledger, **options) as server:
        assert server.served.verification_job.wait(120)
        yield Site(server.url, server)
        server.served.verification_job.wait(120)


@cache
def _load_axe():
    return Axe()


def assert_accessible(page):
    """Fail if axe-core finds a serious or critical violation on `page`, or if the page scrolls horizontally."""
    violations = _load_axe().run(page).response["violations"]
    assert [
        (violation["id"], [node["html"][:200] for node in violation["nodes"][:3]])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ] == []
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
