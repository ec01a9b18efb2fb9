"""Requests a token from a time-stamp authority: one HTTP request, with no retry and no redirect."""

import secrets
import urllib.request
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import ClassVar, Self

import aiohttp
from asn1crypto import core, tsp
from yarl import URL

from ledger.errors import InputError, Parameter, TimestampError
from ledger.tsp.coroutines import run_coroutine
from ledger.tsp.tokens import IMPRINT_ALGORITHM, Token, TokenError, compute_imprint, parse_token

TIMEOUT_SECONDS = 30.0
MAX_REPLY_BYTES = 256 << 10

_NONCE_BITS = 63


class _Reply(core.Sequence):  # type: ignore[misc]
    """TimeStampResp. asn1crypto's own class requires the token, which a rejection does not have."""

    _fields: ClassVar = [("status", tsp.PKIStatusInfo), ("token", core.Any, {"optional": True})]


@dataclass(frozen=True)
class AuthorityClient:
    """A client of the authority at `url`, which may contain credentials and so must never be stored or printed."""

    url: URL = field(repr=False)

    @classmethod
    def from_url(cls, text: object) -> Self:
        """Raise InputError unless `text` is an HTTP or HTTPS URL. The message does not quote it."""
        try:
            url = URL(text) if isinstance(text, str) else URL()
            # An unescaped "/", "?" or "#" in a password would turn the user name into the host.
            if url.scheme in ("http", "https") and url.host and url.port and "@" not in url.raw_path_qs + url.fragment:
                return cls(url)
        except ValueError:
            pass
        raise InputError(
            t"{Parameter('tsa')} must be an http:// or https:// URL, such as https://tsa.example/rfc3161. "
            t"Percent-encode any special character in its credentials."
        )

    @property
    def origin(self) -> str:
        """The scheme, host and port. The path and the query are omitted, because either may contain an access key."""
        return str(self.url.origin())

    def request_token(self, message: bytes) -> tuple[bytes, Token]:
        """Return the encoded and the parsed token for `message`, of which only the SHA-256 is sent.

        Raises:
            TimestampError: The request fails, or the reply is not a correctly signed answer to it.
        """
        nonce = 1 << _NONCE_BITS | secrets.randbits(_NONCE_BITS)
        imprint = {"hash_algorithm": {"algorithm": IMPRINT_ALGORITHM}, "hashed_message": compute_imprint(message)}
        query = tsp.TimeStampReq({"version": "v1", "message_imprint": imprint, "nonce": nonce, "cert_req": True})
        data = self._extract_token(self._fetch_reply(query.dump()))
        try:
            token = parse_token(data)
        except TokenError as error:
            raise self._build_error(f"returned an invalid token: {error}") from None
        if not token.matches_message(message):
            raise self._build_error("returned a token for another checkpoint")
        if token.nonce != nonce:
            raise self._build_error("returned a token that lacks the nonce of this request")
        return data, token

    def _fetch_reply(self, query: bytes) -> bytes:
        # The text of an aiohttp exception may contain the URL, so only the operating system's error is quoted.
        try:
            return run_coroutine(self._send_query(query))
        except TimeoutError:
            reason = f"did not reply within {TIMEOUT_SECONDS:g} seconds"
        except aiohttp.ClientConnectorCertificateError:
            reason = "has a TLS certificate that this machine does not trust"
        except aiohttp.ClientConnectorError as error:
            reason = f"cannot be reached ({error.strerror or type(error).__name__})"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            reason = f"did not complete the HTTP exchange ({type(error).__name__})"
        raise self._build_error(reason)

    async def _send_query(self, query: bytes) -> bytes:
        headers = {"Content-Type": "application/timestamp-query", "Accept-Encoding": "identity"}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS), auto_decompress=False) as session,
            session.post(
                self.url, data=query, headers=headers, allow_redirects=False, proxy=self._get_proxy()
            ) as reply,
        ):
            if reply.status != HTTPStatus.OK:
                detail = ", a redirect, which is not followed" if 300 <= reply.status < 400 else ""
                raise self._build_error(f"replied with HTTP status {reply.status}{detail}")
            body = b""
            async for chunk in reply.content.iter_any():
                if len(body := body + chunk) > MAX_REPLY_BYTES:
                    raise self._build_error(f"sent a reply of more than {MAX_REPLY_BYTES >> 10} KiB")
            return body

    def _get_proxy(self) -> str | None:
        """Return the configured proxy. aiohttp's `trust_env` would also send credentials from .netrc."""
        return (
            None
            if urllib.request.proxy_bypass(self.url.host or "")
            else urllib.request.getproxies().get(self.url.scheme)
        )

    def _extract_token(self, body: bytes) -> bytes:
        try:
            reply = _Reply.load(body, strict=True)
            status = reply["status"].native
            data: bytes = reply["token"].dump()
        except Exception:  # asn1crypto raises many exception types for malformed input.
            raise self._build_error("sent a reply that is not an RFC 3161 response") from None
        if status["status"] not in ("granted", "granted_with_mods"):
            failures = ", ".join(sorted(map(str, status["fail_info"] or ()))) or status["status"]
            raise self._build_error(f"rejected the request ({failures!s:.200})")
        return data

    def _build_error(self, reason: str) -> TimestampError:
        return TimestampError(
            t"The time-stamp authority at {self.origin} {reason}. No time stamp was recorded. "
            t"Check {Parameter('tsa')}, or try again later."
        )
