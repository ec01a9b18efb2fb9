"""Admits only the browser that redeemed the launch token, and only requests from the interface's own pages.

Browsers send a cookie to every port of a host. The session cookie is therefore scoped to a random path prefix, which
no other server on loopback can guess and which no response reveals to a client without the cookie.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from html import escape

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
CSRF_FIELD = "csrf_token"
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin header would be "null".
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "DENY",
    }
)
_DENIAL = (
    "Access denied. The link that `trainledger ui` prints works once, in one browser. Restart it for a new link.\n\n"
    "Erişim reddedildi. `trainledger ui` komutunun yazdığı bağlantı tek bir tarayıcıda, bir kez çalışır. "
    "Yeni bir bağlantı için komutu yeniden başlatın.\n"
)

_generate_secret = partial(secrets.token_urlsafe, 32)


def is_same_secret(expected: str, actual: str | None) -> bool:
    """Compare in constant time. `actual` is untrusted, and may have any characters."""
    return actual is not None and secrets.compare_digest(expected.encode(), actual.encode(errors="replace"))


def build_redirect_page(url: str) -> str:
    """Return an HTML document that navigates to `url` without a script."""
    return (
        f'<!DOCTYPE html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="refresh" content="0;url={escape(url)}">'
        f'<title>trainledger</title><link rel="icon" href="{escape(url.partition("?")[0])}static/icon.svg">'
        f'<a href="{escape(url)}">trainledger</a></html>'
    )


@dataclass
class Credentials:
    """The secrets of one server on `port`. `launch_token` is None once it is redeemed."""

    port: int
    prefix: str = field(default_factory=lambda: f"/{secrets.token_hex(12)}", repr=False)
    launch_token: str | None = field(default_factory=_generate_secret, repr=False)
    session_token: str = field(default_factory=_generate_secret, repr=False)
    csrf_token: str = field(default_factory=_generate_secret, repr=False)
    # Random, so that another server on loopback cannot shadow the cookie with one of the same name.
    cookie_name: str = field(default_factory=lambda: f"trainledger_{secrets.token_hex(4)}")

    @property
    def host(self) -> str:
        """The only valid Host header. Clients omit the default port."""
        return f"{LOOPBACK_ADDRESS}:{self.port}".removesuffix(":80")

    @property
    def origin(self) -> str:
        return f"http://{self.host}"

    def set_cookie(self, response: Response, name: str, value: str) -> None:
        response.set_cookie(name, value, path=f"{self.prefix}/", httponly=True, samesite="strict")


class SecurityMiddleware:
    """Passes only authenticated same-origin requests to `app`, and adds `SECURITY_HEADERS` to every response.

    `on_redeemed` is called when the launch token is exchanged for the cookie.
    """

    def __init__(self, app: ASGIApp, credentials: Credentials, on_redeemed: Callable[[], None]) -> None:
        self._app, self._credentials, self._on_redeemed = app, credentials, on_redeemed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        handler = self._intercept_request(Request(scope)) or self._app
        await handler(scope | {"root_path": self._credentials.prefix}, receive, send_with_headers)  # type: ignore[operator]

    def _intercept_request(self, request: Request) -> Response | None:
        """Return the response to a request that must not reach the application, or None."""
        credentials, headers, path = self._credentials, request.headers, request.scope["path"]
        denial = PlainTextResponse(_DENIAL, 403)
        if (
            headers.getlist("host") != [credentials.host]
            or headers.getlist("origin") not in ([], [credentials.origin])
            or not is_same_secret(f"{credentials.prefix}/", path[: len(credentials.prefix) + 1])
        ):
            return denial
        is_cross_origin = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        token = request.query_params.get("token") if request.method == "GET" else None
        if credentials.launch_token and is_same_secret(credentials.launch_token, token):
            return self._redeem_token(is_cross_origin=is_cross_origin)
        if is_cross_origin or not is_same_secret(
            credentials.session_token, request.cookies.get(credentials.cookie_name)
        ):
            return denial
        return None if token is None else RedirectResponse(f"{credentials.prefix}/", 303)

    def _redeem_token(self, *, is_cross_origin: bool) -> Response:
        """This runs on the event loop without an await, so two requests cannot both redeem the token."""
        credentials = self._credentials
        credentials.launch_token, url = None, f"{credentials.prefix}/"
        # A browser withholds a strict cookie from an HTTP redirect that began on another site, such as the launch file.
        response = HTMLResponse(build_redirect_page(url)) if is_cross_origin else RedirectResponse(url, 303)
        credentials.set_cookie(response, credentials.cookie_name, credentials.session_token)
        self._on_redeemed()
        return response
