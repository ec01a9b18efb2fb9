"""Parses and checks time-stamp tokens, with no network access."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from asn1crypto import cms, tsp, x509
from pyhanko.sign.validation.generic_cms import extract_certs_for_validation, validate_sig_integrity
from pyhanko_certvalidator import CertificateValidator, ValidationContext
from pyhanko_certvalidator.errors import PathBuildingError

from ledger.tsp.coroutines import run_coroutine

IMPRINT_ALGORITHM = "sha256"

_SIGNATURE_DIGESTS = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512")


class TokenError(Exception):
    """A token fails a check. The message is a clause about the token, with no final period."""


@dataclass(frozen=True)
class Token:
    """A token whose signature matches `certificate`. That proves nothing until `verify_chain` has succeeded.

    Attributes:
        imprint: The SHA-256 of the message that existed at `time`.
        accuracy: The stated deviation of `time` from UTC, or zero if the token states none.
        authority: The subject of `certificate`.
    """

    imprint: bytes
    time: datetime
    accuracy: timedelta
    nonce: int | None
    authority: str
    certificate: x509.Certificate
    other_certificates: Sequence[x509.Certificate]

    def matches_message(self, message: bytes) -> bool:
        return self.imprint == compute_imprint(message)

    def verify_chain(self, roots: Sequence[bytes]) -> str:
        """Return the SHA-256 fingerprint of the one of the DER `roots` that `certificate` chains to at `time`.

        Revocation is not checked, because that would contact the certificate authority.

        Raises:
            TokenError: There is no valid certification path.
        """
        try:
            context = ValidationContext(
                trust_roots=[x509.Certificate.load(root) for root in roots], moment=self.time, allow_fetching=False
            )
            validator = CertificateValidator(self.certificate, self.other_certificates, context)
            path = run_coroutine(validator.async_validate_path())
            return hashlib.sha256(next(path.iter_certs(include_root=True)).dump()).hexdigest()
        except PathBuildingError:
            raise TokenError("its certificates do not chain to any of the given roots") from None
        except Exception as error:  # The token's certificates are parsed lazily, and may raise any exception.
            raise TokenError(f"its chain to the given root is invalid at its time ({_get_summary(error)})") from None


def compute_imprint(message: bytes) -> bytes:
    return hashlib.new(IMPRINT_ALGORITHM, message).digest()


def parse_token(data: bytes) -> Token:
    """Parse the TimeStampToken `data`, and check its signature and its certificate's usage.

    Raises:
        TokenError: `data` is malformed, or fails a check.
    """
    try:
        return _parse_signed_data(cms.ContentInfo.load(data, strict=True)["content"])
    except TokenError:
        raise
    except Exception as error:  # asn1crypto raises many exception types for malformed input.
        raise TokenError(f"it is malformed ({_get_summary(error)})") from None


def _parse_signed_data(signed_data: cms.SignedData) -> Token:
    content = bytes(signed_data["encap_content_info"]["content"])
    certificates = extract_certs_for_validation(signed_data)
    _verify_signature(signed_data, content, certificates.signer_cert)
    info = tsp.TSTInfo.load(content, strict=True)
    if info["message_imprint"]["hash_algorithm"]["algorithm"].native != IMPRINT_ALGORITHM:
        raise TokenError("its message imprint is not a SHA-256 digest")
    time = info["gen_time"].native
    if time.tzinfo is None:
        raise TokenError("its time has no time zone")
    accuracy = {unit: abs(value or 0) for unit, value in (info["accuracy"].native or {}).items()}
    return Token(
        imprint=info["message_imprint"]["hashed_message"].native,
        time=time.astimezone(UTC),
        accuracy=timedelta(
            seconds=accuracy.get("seconds", 0),
            milliseconds=accuracy.get("millis", 0),
            microseconds=accuracy.get("micros", 0),
        ),
        nonce=info["nonce"].native,
        authority=certificates.signer_cert.subject.human_friendly,
        certificate=certificates.signer_cert,
        other_certificates=certificates.other_certs,
    )


def _verify_signature(signed_data: cms.SignedData, content: bytes, certificate: x509.Certificate) -> None:
    (signer_info,) = signed_data["signer_infos"]
    algorithm = signer_info["digest_algorithm"]["algorithm"].native
    if algorithm not in _SIGNATURE_DIGESTS:
        raise TokenError(f"it is signed with the weak or unknown digest {algorithm:.40}")
    if not all(validate_sig_integrity(signer_info, certificate, "tst_info", hashlib.new(algorithm, content).digest())):
        raise TokenError("its signature does not match its content")
    usages = certificate.extended_key_usage_value
    if usages is None or "time_stamping" not in usages.native:
        raise TokenError("its certificate lacks the extended key usage timeStamping")


def _get_summary(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
