"""Runs the application on a loopback socket, and hands its URL to the browser."""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread
from typing import Self
lazy import webbrowser

import uvicorn

from ledger.core.arguments import validate_int
from ledger.core.logger import logger
from ledger.errors import EvidenceError, InputError, Parameter
from ledger.web.application import create_application, iter_routers, preload_pages
from ledger.web.security import LOOPBACK_ADDRESS, Credentials, SecurityMiddleware, build_redirect_page
from ledger.web.served_ledger import ServedLedger
lazy from ledger.actions.session import Session
lazy from ledger.api.ledger import Ledger

SHUTDOWN_TIMEOUT_SECONDS = 2


class WebServer:
    """A context manager that serves `ledger`, whose session is `session`, from a thread. `port` 0 selects a free port.

    Attributes:
        url: The first URL, with the single-use token. It accepts connections as soon as this object exists.

    Raises:
        InputError: `port` is invalid or cannot be bound.
        StorageError: There is no ledger.
    """

    def __init__(self, ledger: Ledger, session: Session, *, port: int = 0, read_only: bool = False) -> None:
        port = validate_int(port, "port", 0, 65535)
        with suppress(EvidenceError):  # Every page reports a damaged ledger.
            session.store.require_ledger()
        try:
            self._socket = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            raise InputError(
                t"Cannot listen on {Parameter('port', port)}: {os.strerror(error.errno or 0)}. "
                t"Choose another port, or leave it out for a free one."
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit it.
        self._launch_files = ExitStack()
        self.credentials = credentials = Credentials(self._socket.getsockname()[1])
        self.url = f"{credentials.origin}{credentials.prefix}/?token={credentials.launch_token}"
        routers = list(iter_routers())
        load_hooks = [*(hook for router in routers for hook in router.load_hooks), preload_pages]
        self.served = ServedLedger(ledger, session, read_only=read_only, load_hooks=load_hooks)
        endpoints = [endpoint for router in routers for endpoint in router.endpoints]
        application = create_application(self.served, credentials, endpoints)
        config = uvicorn.Config(
            SecurityMiddleware(application, credentials, self._launch_files.close),
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # A URL has the token, the secret prefix or the identifier of a case.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = Thread(target=self._server.run, args=([self._socket],), name="trainledger-ui", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._socket.close()
        self._launch_files.close()

    def wait(self) -> None:
        """Block until the server stops or the calling thread is interrupted."""
        while self._thread.is_alive():
            self._thread.join(1)  # Without a timeout, Ctrl-C does not interrupt it on Windows.

    def open_browser(self) -> None:
        """Open a private file that redirects to `url`, because other accounts can read a browser's command line."""
        directory = self._launch_files.enter_context(tempfile.TemporaryDirectory(prefix="trainledger-ui-"))
        path = Path(directory, "open.html")
        path.touch(0o600)
        path.write_text(build_redirect_page(self.url), encoding="utf-8")

        def launch_browser() -> None:
            if not webbrowser.open(path.as_uri()):
                logger.warning("No browser could be started. Open the URL in one on this machine.")

        Thread(target=launch_browser, daemon=True).start()  # Some browsers block until they exit.


def serve_ledger(
    ledger: Ledger, session: Session, port: int, on_ready: Callable[[str], object], *, read_only: bool, browser: bool
) -> None:
    """Serve `ledger` until Ctrl-C. `on_ready` receives the first URL."""
    with suppress(KeyboardInterrupt), WebServer(ledger, session, port=port, read_only=read_only) as server:
        on_ready(server.url)
        if browser:
            server.open_browser()
        server.wait()
