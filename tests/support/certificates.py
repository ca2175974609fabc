"""Throwaway certificates for tests of TLS."""

from dataclasses import dataclass, fields
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from fastcass.local import ServerTLS

SERVER_NAME = "node.test"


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
    key_file.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
