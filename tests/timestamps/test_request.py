"""`checkpoint --tsa` against `openssl ts -reply` on loopback."""

import asyncio
import socket
import threading
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import pytest
from asn1crypto import tsp

from ledger import InputError, ReadOnlyError, TimestampError
from ledger.tsp import client
from tests.support.timestamp_authority import serve_authority


def replace_query_fields(query, **fields):
    request = tsp.TimeStampReq.load(query)
    for name, value in fields.items():
        request[name] = value
    return request.dump(force=True)


def replace_last_byte(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def test_token_is_requested_once_and_recorded(ledger, tsa, authority):
    size = ledger.verify().entries
    result = ledger.checkpoint("kept.checkpoint", tsa=tsa.url)
    assert (result.size, result.timestamp.size, result.timestamp.trusted) == (size, size, False)
    ledger.checkpoint()
    ledger.check()
    assert ledger.verify(against="kept.checkpoint", tsa_root=authority.root_path).ok
    [(_, headers)] = tsa.requests
    assert headers["Content-Type"] == "application/timestamp-query"


def test_query_has_only_digest_and_fresh_nonce(file_ledger, tsa, authority):
    queries = []
    tsa.build_reply = lambda query: queries.append(tsp.TimeStampReq.load(query).native) or authority.build_reply(query)
    note = file_ledger.checkpoint(tsa=tsa.url).note
    file_ledger.checkpoint(tsa=tsa.url)
    assert queries[0]["message_imprint"]["hashed_message"] == sha256(note.split("\n\n")[0].encode() + b"\n").digest()
    assert queries[0]["nonce"] != queries[1]["nonce"]
    assert queries[0]["extensions"] is None


INVALID_REPLIES = {
    "not an RFC 3161 response": lambda authority, query: b"<html>Sign in</html>",
    "more than 256 KiB": lambda authority, query: bytes(300_000),
    r"rejected the request \(bad_alg\)": lambda authority, _: authority.build_reply(
        authority.build_query(b"x", "-sha1")
    ),
    "another checkpoint": lambda authority, query: authority.build_reply(authority.build_query(b"other")),
    "nonce": lambda authority, query: authority.build_reply(replace_query_fields(query, nonce=1)),
    "certificate not included": lambda authority, query: authority.build_reply(
        replace_query_fields(query, cert_req=False)
    ),
    "signature does not match": lambda authority, query: replace_last_byte(authority.build_reply(query)),
    "weak or unknown digest": lambda authority, query: authority.build_reply(query, "-sha1"),
}


def test_invalid_reply_records_nothing(ledger, tsa, authority):
    checkpoint = ledger.verify().checkpoint
    for message, build_reply in INVALID_REPLIES.items():
        tsa.build_reply = lambda query, build_reply=build_reply: build_reply(authority, query)
        with pytest.raises(TimestampError, match=message) as error:
            ledger.checkpoint("kept.checkpoint", tsa=tsa.url)
        assert error.value.parameter == "tsa"
    assert ledger.verify().checkpoint == checkpoint
    assert not Path("kept.checkpoint").exists()


@pytest.mark.parametrize("status_code", [302, 307, 401, 500])
def test_http_error_is_not_retried_or_redirected(file_ledger, tsa, status_code):
    tsa.status_code = status_code
    with pytest.raises(TimestampError, match=f"HTTP status {status_code}"):
        file_ledger.checkpoint(tsa=tsa.url)
    assert [path for path, _ in tsa.requests] == ["/"]


def test_silent_authority_times_out(file_ledger, tsa, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.05)
    is_finished = threading.Event()
    tsa.build_reply = lambda _: is_finished.wait(30) and b""
    with pytest.raises(TimestampError, match="did not reply"):
        file_ledger.checkpoint(tsa=tsa.url)
    is_finished.set()


def test_refused_connection_is_reported(file_ledger, tsa):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(TimestampError, match="cannot be reached"):
            file_ledger.checkpoint(tsa=f"http://127.0.0.1:{bound_socket.getsockname()[1]}")


def test_credentials_are_sent_but_never_stored_or_printed(file_ledger, tsa):
    url = tsa.url.replace("//", "//hidden-user:hidden%2Fword@") + "/hidden-path?code=hidden-code"
    result = file_ledger.checkpoint(tsa=url)
    tsa.status_code = 401
    with pytest.raises(TimestampError) as error:
        file_ledger.checkpoint(tsa=url)
    path, headers = tsa.requests[0]
    assert path == "/hidden-path?code=hidden-code"
    assert headers["Authorization"] == "Basic " + b64encode(b"hidden-user:hidden/word").decode()
    assert result.timestamp.url == tsa.url
    assert "hidden" not in result.to_json() + result.to_text() + str(error.value)
    file_ledger.close()
    assert b"hidden" not in Path("ledger.db").read_bytes()


@pytest.mark.parametrize("text", ["", "hidden", "file:///hidden", "http://", "http://127.0.0.1:hidden", 7])
def test_invalid_url_is_rejected_without_quoting_it(text):
    with pytest.raises(InputError) as error:
        client.AuthorityClient.from_url(text)
    assert error.value.parameter == "tsa"
    assert "hidden" not in str(error.value)


def test_unescaped_password_is_not_mistaken_for_path():
    with pytest.raises(InputError):
        client.AuthorityClient.from_url("http://user:12/34@127.0.0.1/")


def test_configured_proxy_is_used(file_ledger, tsa, authority, monkeypatch):
    with serve_authority(authority) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.url)
        file_ledger.checkpoint(tsa=f"{tsa.url}/tsr")
    assert ([path for path, _ in proxy.requests], tsa.requests) == ([f"{tsa.url}/tsr"], [])


def test_read_only_ledger_is_rejected_before_request(file_ledger, tsa, connect):
    file_ledger.close()
    Path("ledger.db").chmod(0o444)
    with pytest.raises(ReadOnlyError):
        connect("ledger.db").checkpoint(tsa=tsa.url)
    assert tsa.requests == []


def test_other_writer_can_append_during_request(ledger, address, connect, tsa, authority):
    def append_and_reply(query):
        connect(address, "other").declare("pricing", supplier="vendor", threshold="0.5")
        return authority.build_reply(query)

    size, tsa.build_reply = ledger.verify().entries, append_and_reply
    ledger.checkpoint(tsa=tsa.url)
    result = ledger.verify(tsa_root=authority.root_path)
    assert result.ok
    assert [(token.size, token.trusted) for token in result.timestamps] == [(size, True)]
    assert len(ledger.list_runs().runs) == 2


def test_works_inside_running_event_loop(file_ledger, tsa, authority):
    async def run_notebook_cell():
        file_ledger.checkpoint(tsa=tsa.url)
        return file_ledger.verify(tsa_root=authority.root_path)

    assert asyncio.run(run_notebook_cell()).timestamps[0].trusted
