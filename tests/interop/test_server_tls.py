"""TLS, as psql checks it, and certificates that must stop the start."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from clients import ENDLESS
from endpoint import CANCELLED, column, configured, connect, failed_start, under_way
from testbed.bergsql import Server, StatementError

PEM = serialization.Encoding.PEM
PKCS8 = serialization.PrivateFormat.PKCS8
UNENCRYPTED = serialization.NoEncryption()


@dataclass
class Identity:
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    certificate: x509.Certificate

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(PEM)

    def key_pem(self, layout=PKCS8, encryption=UNENCRYPTED) -> bytes:
        return self.key.private_bytes(PEM, layout, encryption)


def issue(name, issuer=None, key=None, days=(-1, 1), digest=hashes.SHA256) -> Identity:
    """For the server at 127.0.0.1 if that is the name, and else for an authority."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    start, end = (datetime.now(UTC) + timedelta(days=n) for n in days)
    signer = issuer.certificate.subject if issuer else subject
    builder = x509.CertificateBuilder(
        signer, subject, key.public_key(), x509.random_serial_number(), start, end
    )
    if name == "server":
        address = x509.IPAddress(ip_address("127.0.0.1"))
        builder = builder.add_extension(x509.SubjectAlternativeName([address]), critical=False)
    else:
        builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
    return Identity(key, builder.sign(issuer.key if issuer else key, digest()))


ROOT = issue("root")
SERVER = issue("server", ROOT)


@pytest.fixture
def secured(lake, tmp_path):
    (tmp_path / "root.crt").write_bytes(ROOT.pem)

    def secured(certificate=SERVER.pem, key=None, more=""):
        (tmp_path / "server.crt").write_bytes(certificate)
        (tmp_path / "server.key").write_bytes(SERVER.key_pem() if key is None else key)
        files = f"tls-certificate = '{tmp_path}/server.crt'\ntls-key = '{tmp_path}/server.key'"
        return configured(lake.bergsql, tmp_path, f"[server]\n{files}\n{more}")

    return secured


def strict_psql(server: Server, root: object, monkeypatch: pytest.MonkeyPatch) -> str:
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    monkeypatch.setenv("PGSSLROOTCERT", str(root))
    return server.psql("SELECT 1 AS n")


def kinds_of_certificate():
    middle = issue("middle", ROOT, rsa.generate_private_key(65537, 2048))
    chained = issue("server", middle, rsa.generate_private_key(65537, 2048))
    traditional = chained.key_pem(serialization.PrivateFormat.TraditionalOpenSSL)
    long = issue("server", ROOT, ec.generate_private_key(ec.SECP384R1()), digest=hashes.SHA384)
    return {
        "ecdsa": (SERVER.pem, SERVER.key_pem()),
        "rsa-chain": (chained.pem + middle.pem, traditional),
        "sha384": (long.pem, long.key_pem()),
        "key-first-in-one-file": (SERVER.key_pem() + SERVER.pem,) * 2,
    }


KINDS = kinds_of_certificate()


@pytest.mark.parametrize("kind", KINDS)
def test_psql_verifies_the_server_and_binds_the_login_to_it(secured, tmp_path, monkeypatch, kind):
    with secured(*KINDS[kind]).serve() as server:
        assert strict_psql(server, tmp_path / "root.crt", monkeypatch) == "n\n1\n"


def test_psql_turns_down_a_certificate_from_another_authority(secured, tmp_path, monkeypatch):
    (tmp_path / "other.crt").write_bytes(issue("other").pem)
    with secured().serve() as server, pytest.raises(StatementError, match="verify failed"):
        strict_psql(server, tmp_path / "other.crt", monkeypatch)


def test_with_tls_a_plaintext_login_is_refused_unless_allowed(secured):
    with secured().serve() as server:
        with pytest.raises(psycopg.OperationalError, match="only connections with TLS"):
            connect(server, sslmode="disable")
        with connect(server) as connection:
            assert connection.pgconn.ssl_in_use
    with secured(more="allow-plaintext = true").serve() as server:
        for mode in ("disable", "require"):
            with connect(server, sslmode=mode) as connection:
                assert connection.pgconn.ssl_in_use == (mode == "require")


def test_large_results_and_cancel_requests_get_through(secured):
    with (
        secured().serve() as server,
        connect(server, sslnegotiation="direct", sslmode="require") as c,
    ):
        assert column(c, "SELECT repeat('x', 5000000)") == ["x" * 5000000]
        # The older call sends its request without TLS.
        for cancel in (c.cancel_safe, c.cancel):
            with under_way(server, c, ENDLESS) as outcome:
                cancel()
                assert outcome.result(60) == CANCELLED


EXPIRED, EARLY = issue("server", ROOT, days=(-2, -1)), issue("server", ROOT, days=(1, 2))
LOCKED = SERVER.key_pem(encryption=serialization.BestAvailableEncryption(b"secret"))
BAD = {
    "empty": (b"", SERVER.key_pem(), "no certificate"),
    "swapped": (SERVER.key_pem(), SERVER.pem, "no certificate"),
    "cut-short": (SERVER.pem[:200], SERVER.key_pem(), "no certificate"),
    "damaged": (SERVER.pem.replace(b"\nMII", b"\nAAA", 1), SERVER.key_pem(), "damaged"),
    "no-key": (SERVER.pem, b"", "private key"),
    "encrypted-key": (SERVER.pem, LOCKED, "unencrypted"),
    "mismatched": (SERVER.pem, ROOT.key_pem(), "not the key of"),
    "expired": (EXPIRED.pem, EXPIRED.key_pem(), "expired"),
    "early": (EARLY.pem, EARLY.key_pem(), "not valid yet"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_certificate_stops_the_start(secured, fault):
    certificate, key, reason = BAD[fault]
    error = failed_start(secured(certificate, key, more="allow-plaintext = true"))
    assert reason in error
    assert "BEGIN" not in error


def test_a_missing_key_stops_the_start(secured, lake, tmp_path):
    bergsql = secured()
    (tmp_path / "server.key").unlink()
    assert "server.key" in failed_start(bergsql)
    alone = f"[server]\ntls-certificate = '{tmp_path}/server.crt'"
    assert "together" in failed_start(configured(lake.bergsql, tmp_path, alone))


def test_without_tls_the_server_refuses_to_listen_beyond_loopback(lake, tmp_path):
    assert "--allow-plaintext" in failed_start(configured(lake.bergsql, tmp_path, ""), "0.0.0.0:0")
