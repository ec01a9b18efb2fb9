"""A real RFC 3161 authority on loopback: `openssl ts -reply`, with a chain of three certificates."""

import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

ACCURACY_SECONDS = 60
VALIDITY = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2090, 1, 1, tzinfo=UTC))

_CONFIG = f"""
[tsa]
default_tsa = authority
[authority]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
certs = chain.pem
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
accuracy = secs:{ACCURACY_SECONDS}
ess_cert_id_alg = sha256
clock_precision_digits = 6
"""


def build_certificate(name, key, issuer=None, *, usage=None, validity=VALIDITY):
    """Return a CA certificate, or a leaf with the extended key `usage`. `issuer` is a certificate and its key."""
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca=usage is None, path_length=None), critical=True)
    if usage:
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=True)
    else:
        key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = builder.add_extension(key_usage, critical=True)
    return builder.sign(issuer_key, hashes.SHA256())


class TimestampAuthority:
    """Keeps its files in `directory`. Every instance has the same certificate names, and its own keys."""

    def __init__(self, directory, *, use_rsa=False, validity=VALIDITY, usage=ExtendedKeyUsageOID.TIME_STAMPING):
        directory.mkdir(exist_ok=True)
        self.directory, self.root_path = directory, directory / "root.pem"
        root_key, intermediate_key, signer_key = (
            rsa.generate_private_key(65537, 2048) if use_rsa else ec.generate_private_key(ec.SECP256R1())
            for _ in range(3)
        )
        root = build_certificate("Test root", root_key)
        intermediate = build_certificate("Test intermediate", intermediate_key, (root, root_key))
        signer = build_certificate(
            "Test authority", signer_key, (intermediate, intermediate_key), usage=usage, validity=validity
        )
        pem = serialization.Encoding.PEM
        self.root_path.write_bytes(root.public_bytes(pem))
        (directory / "chain.pem").write_bytes(intermediate.public_bytes(pem) + root.public_bytes(pem))
        (directory / "signer.pem").write_bytes(signer.public_bytes(pem))
        (directory / "signer.key").write_bytes(
            signer_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        (directory / "tsa.cnf").write_text(_CONFIG)
        (directory / "serial").write_text("01\n")

    def run_openssl(self, *arguments, stdin=b""):
        command = ["openssl", *map(str, arguments)]
        return subprocess.run(command, input=stdin, cwd=self.directory, capture_output=True, check=True).stdout

    def build_reply(self, query, *options):
        (self.directory / "query.der").write_bytes(query)
        return self.run_openssl("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query.der", *options)

    def build_query(self, message, digest="-sha256"):
        return self.run_openssl("ts", "-query", "-config", "tsa.cnf", digest, "-cert", stdin=message)

    def build_token(self, message):
        return self.build_reply(self.build_query(message), "-token_out")


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        reply = server.build_reply(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.send_response(server.status_code)
        self.send_header("Content-Type", "application/timestamp-reply")
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(reply)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *arguments):
        """Keep the access log out of the test's standard error."""


@contextmanager
def serve_authority(authority):
    """Yield a server with `url` and `requests`. A test may replace its `build_reply` and `status_code`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.build_reply, server.status_code = [], authority.build_reply, 200
        server.handle_error = lambda *_: None  # A client that rejects a reply closes the connection early.
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
