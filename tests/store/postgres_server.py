"""A temporary PostgreSQL server on the loopback interface."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
lazy import pwd

import pytest
lazy import psycopg

# The shell stops the server when its stdin closes, so the server also stops if pytest is killed.
SUPERVISOR_SCRIPT = """
"$1/pg_ctl" start --wait --silent -D data -l log -o "$2" </dev/null >/dev/null && echo started && read -r _
"$1/pg_ctl" stop --silent -D data -m immediate
"""
SERVER_OPTIONS = "-h 127.0.0.1 -c unix_socket_directories= -c fsync=off -c shared_buffers=16MB -c timezone=Asia/Tokyo"


@dataclass(frozen=True)
class PostgresServer:
    port: int
    password: str

    def build_url(self, database, user="admin", password=None):
        return f"postgresql://{user}:{quote(password or self.password, safe='')}@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def create_database(self, options=""):
        name = f"ledger_{secrets.token_hex(4)}"
        execute_on_server(self.build_url("postgres"), f"CREATE DATABASE {name} {options}")
        try:
            yield name
        finally:
            execute_on_server(self.build_url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")


def execute_on_server(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def _find_bin_directory():
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), key=lambda path: float(path.parts[-3]))
    pg_ctl_path = shutil.which("pg_ctl") or (debian_paths and debian_paths[-1])
    if not pg_ctl_path or os.name != "posix":
        pytest.skip("PostgreSQL is not installed")
    return Path(pg_ctl_path).resolve().parent


def _find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_server():
    pytest.importorskip("psycopg")
    bin_directory, password = _find_bin_directory(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="trainledger-pg-") as server_directory:
        Path(server_directory, "password").write_text(password)
        process_options = {"cwd": server_directory, "env": {"PATH": os.defpath}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            process_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (server_directory, Path(server_directory, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U admin --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [bin_directory / "initdb", *options.split()], check=True, stdout=subprocess.DEVNULL, **process_options
        )
        for _ in range(3):  # If another process binds the port first, the start fails before any connection is made.
            port = _find_free_port()
            command = ["sh", "-c", SUPERVISOR_SCRIPT, "sh", bin_directory, f"-p {port} {SERVER_OPTIONS}"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, start_new_session=True, **pipes, **process_options) as supervisor:
                if supervisor.stdout.readline():
                    yield PostgresServer(port, password)
                    return
        pytest.fail(f"PostgreSQL did not start: {Path(server_directory, 'log').read_text()}")
