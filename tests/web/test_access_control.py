"""Only the browser that redeemed the token gets anything, and only from the interface's own pages."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import psutil
import pytest

from ledger import InputError, Ledger, StorageError
from ledger.core.polling import poll_until
from ledger.web.application import iter_routers
from ledger.web.security import build_redirect_page
from tests.support.web import Site, create_server, send_request, serve

LEDGER_NAME = "Synthetic insurer"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    directory = tmp_path_factory.mktemp("access")
    with Ledger(directory / "ledger.db", actor="reviewer", home=directory / "home") as ledger:
        ledger.init(name=LEDGER_NAME, timezone="UTC")
        yield ledger


@pytest.fixture(scope="module")
def site(ledger):
    with serve(ledger) as site:
        yield site


def list_post_paths(*, actions_only):
    """Return a path of each POST route, with 1 for every parameter."""
    endpoints = [endpoint for router in iter_routers() for endpoint in router.endpoints if endpoint.method == "POST"]
    return [
        "/".join("1" if part.startswith("{") else part for part in endpoint.path.split("/"))
        for endpoint in endpoints
        if endpoint.is_action or not actions_only
    ]


@contextmanager
def serve_other_site(html=""):
    """Yield the port of another server on loopback, and the list of the Cookie and Referer headers that it gets."""
    received_headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.extend(filter(None, map(self.headers.get, ("Cookie", "Referer"))))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=partial(server.serve_forever, 0.02)).start()
        try:
            yield server.server_port, received_headers
        finally:
            server.shutdown()


def test_token_is_redeemed_once_for_scoped_cookie(ledger):
    with create_server(ledger) as server:
        url = urlsplit(server.url)
        assert send_request(url.port, f"{url.path}?token=%C4%B1").status == 403
        first, second = (send_request(url.port, f"{url.path}?{url.query}") for _ in range(2))
        cookie, *attributes = first.headers["set-cookie"].split("; ")
        assert (first.status, first.headers["location"], second.status) == (303, url.path, 403)
        assert set(attributes) == {"HttpOnly", f"Path={url.path}", "SameSite=strict"}
        assert url.query.removeprefix("token=") not in cookie
        assert send_request(url.port, f"{url.path}?{url.query}", headers={"Cookie": cookie}).status == 303


@pytest.mark.parametrize("path", ["/", "/models", "/static/base.css", "/job-status/1", "/missing"])
def test_request_without_cookie_gets_nothing(site, path):
    for response in (send_request(site.port, path), site.get(path, Cookie=""), site.get(path, Cookie=site.cookie[:-1])):
        assert response.status == 403
        assert site.prefix not in f"{response.headers}{response.text}"
        assert LEDGER_NAME not in response.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_foreign_host_or_origin_is_refused_despite_cookie(site, headers):
    assert site.get("/").status == 200
    assert site.get("/", **headers).status == 403


@pytest.mark.parametrize("path", ["/", "/missing", "/static/base.js"])
def test_policy_allows_no_inline_or_remote_script(site, path):
    headers = site.get(path).headers
    policy = dict(directive.split(" ", 1) for directive in headers["content-security-policy"].split("; "))
    assert (policy["default-src"], policy["script-src"], policy["frame-ancestors"]) == ("'none'", "'self'", "'none'")
    assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_every_form_needs_csrf_token(site):
    paths = list_post_paths(actions_only=False)
    assert {site.post(path, {"csrf_token": token}).status for path in paths for token in ("", "wrong")} == {403}


def test_oversized_form_is_rejected(site):
    assert site.post(list_post_paths(actions_only=False)[0], {"comment": "x" * (1 << 20)}).status == 413


def test_static_files_stay_in_their_directory(site):
    assert site.get("/static/../server.py").status == site.get("/static/%2e%2e/server.py").status == 404


@pytest.mark.parametrize("cause", ["option", "file_mode"])
def test_read_only_refuses_every_action(analyst_ledger, cause):
    analyst_ledger.declare("claims", supplier="vendor", threshold=1)
    Path("ledger.db").chmod(0o400 if cause == "file_mode" else 0o600)
    with serve(analyst_ledger, read_only=cause == "option") as site:
        assert {site.post(path).status for path in list_post_paths(actions_only=True)} == {403}
        html = site.get("/").text + site.get("/model?name=claims").text
    assert "Read-only" in html
    assert "/runs/1/review" not in html
    assert "/findings/new" not in html


def test_launch_file_signs_in_and_other_port_gets_no_cookie(ledger, browser, tmp_path):
    with create_server(ledger) as server, browser.new_context() as context:
        (launch_file := tmp_path / "open.html").write_text(build_redirect_page(server.url))
        page = context.new_page()
        page.goto(launch_file.as_uri(), wait_until="commit")
        page.get_by_role("heading", name="Overview").wait_for()
        assert "token" not in page.url
        assert page.evaluate("document.cookie") == ""
        assert page.reload().status == 200
        page.get_by_role("link", name="Türkçe").click()
        with serve_other_site(f'<a href="{page.url}">link</a>') as (port, received_headers):
            page.evaluate("url => { location.href = url }", f"http://127.0.0.1:{port}/")
            page.wait_for_url(f"http://127.0.0.1:{port}/")
            assert received_headers == []
            with page.expect_response(lambda response: str(server.credentials.port) in response.url) as response_info:
                page.get_by_role("link").click()
            assert response_info.value.status == 403


@pytest.mark.skipif(os.name != "posix", reason="uses a shebang and SIGTERM")
def test_command_keeps_token_off_browser_command_line(analyst_ledger, working_directory):
    analyst_ledger.init()
    stub, arguments_file = working_directory / "stub-browser", working_directory / "arguments.json"
    stub.write_text(
        f"#!{sys.executable}\nimport json, os, sys\n"
        "with open('partial', 'w') as file: json.dump(sys.argv[1:], file)\nos.rename('partial', 'arguments.json')\n"
    )
    stub.chmod(0o700)
    environment = os.environ | {"BROWSER": str(stub), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "ledger", "ui"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert poll_until(arguments_file.exists, 60)
            [argument] = json.loads(arguments_file.read_text())
            launch_file = Path.from_uri(argument)
            assert url in launch_file.read_text()
            assert urlsplit(url).query[6:] not in argument
            assert [stat.S_IMODE(path.stat().st_mode) for path in (launch_file, launch_file.parent)] == [0o600, 0o700]
            assert {item.laddr.ip for item in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            assert Site(url).get("/").status in (200, 202)
            assert not launch_file.parent.exists()
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    "options", [{"port": -1}, {"port": 65536}, {"port": "x"}, {"read_only": 7}, {"no_browser": []}, {"on_ready": 7}]
)
def test_invalid_argument_is_named(ledger, options):
    with pytest.raises(InputError) as raised:
        ledger.ui(**{"no_browser": True} | options)
    assert raised.value.parameter == next(iter(options))


def test_port_in_use_is_reported(ledger):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(InputError) as raised:
        ledger.ui(port=listener.getsockname()[1], no_browser=True)
    assert raised.value.parameter == "port"


def test_missing_ledger_is_reported_and_not_created(analyst_ledger):
    with pytest.raises(StorageError):
        analyst_ledger.ui(no_browser=True)
    assert not Path("ledger.db").exists()
