"""A script for CI: the installed `trainledger ui` serves the ledger in argv[1], with its templates and static files."""

import re
import subprocess
import sys
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

command = [sys.executable, "-m", "ledger", "ui", "--no-browser", "--read-only", "--db", sys.argv[1]]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
    try:
        url, client = process.stdout.readline().strip(), build_opener(ProxyHandler({}), HTTPCookieProcessor())
        html = client.open(url, timeout=60).read().decode()
        paths = set(re.findall(r'(?:href|src)="([^"]*/static/[^"]*)"', html))
        assert "<h1>" in html and paths, html
        for path in paths:
            assert client.open(urljoin(url, path), timeout=60).read()
    finally:
        process.terminate()
