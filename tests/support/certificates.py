"""Throwaway certificates for tests of TLS."""

import ssl
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fastcass.local import ServerTLS

SERVER_NAME = "node.test"
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Certificates:
    """PEM files. `ca` has signed the server's and the client's; `other_ca` has signed neither."""

    ca: Path
    other_ca: Path
    server_cert: Path  # For 127.0.0.1 and SERVER_NAME.
    server_key: Path
    client_cert: Path
    client_key: Path

    def server_tls(self, *, require_client_cert: bool = False) -> ServerTLS:
        client_ca = self.ca if require_client_cert else None
        return ServerTLS(self.server_cert, self.server_key, client_ca)


def write_certificates(folder: Path) -> Certificates:
    folder.mkdir(parents=True, exist_ok=True)
    files = Certificates(*(folder / f"{field.name}.pem" for field in fields(Certificates)))
    ca = trustme.CA()
    ca.cert_pem.write_to_path(files.ca)
    trustme.CA().cert_pem.write_to_path(files.other_ca)
    _write(ca.issue_cert("127.0.0.1", SERVER_NAME), files.server_cert, files.server_key)
    _write(ca.issue_cert("client.test"), files.client_cert, files.client_key)
    return files


def _write(leaf: trustme.LeafCert, cert_file: Path, key_file: Path) -> None:
    leaf.cert_chain_pems[0].write_to_path(cert_file)
    # Cassandra reads only PKCS#8, which is not what trustme writes.
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), password=None)
    key_file.write_bytes(_pkcs8(key))


def bare_authority(folder: Path) -> tuple[Path, ssl.SSLContext]:
    """A CA without the key usage that RFC 5280 asks for, and a server's context for 127.0.0.1.

    `openssl req -new -x509` makes such a CA.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=bare")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - _DAY, now + _DAY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = certificate.public_bytes(serialization.Encoding.PEM)
    (folder / "ca.pem").write_bytes(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA.from_pem(pem, _pkcs8(key)).issue_cert("127.0.0.1").configure_cert(context)
    return folder / "ca.pem", context


def _pkcs8(key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
