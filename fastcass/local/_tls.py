"""TLS on the CQL port: the user's PEM files, the server's copy, and our own client context.

fastcass has to query the server that it starts, but holds no client certificate. It presents the
server's own certificate, which the server is told to trust beside the clients' CA.
"""

import hashlib
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from fastcass.errors import ConfigError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_PKCS8_KEY = re.compile(r"-----BEGIN PRIVATE KEY-----[^-]+-----END PRIVATE KEY-----")


@dataclass(frozen=True)
class ServerTLS:
    """The PEM files with which a local server encrypts its CQL port.

    Args:
        cert_file: The server's certificate, followed by any intermediate ones.
        key_file: Its private key, as unencrypted PKCS#8 ("BEGIN PRIVATE KEY").
        client_ca_file: Makes clients present a certificate that one of these CAs has signed.

    Example:
        >>> from fastcass.local import LocalCassandra, ServerTLS
        >>> tls = ServerTLS("server.pem", "server.key", client_ca_file="clients.pem")
        >>> server = LocalCassandra(port=0, tls=tls)  # start() reads the files.
    """

    cert_file: str | os.PathLike[str]
    key_file: str | os.PathLike[str]
    client_ca_file: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, path in vars(self).items():
            left_out = path is None and name == "client_ca_file"
            if not left_out and not isinstance(path, str | os.PathLike):
                raise ConfigError(f"{name} must be the path of a PEM file, not {path!r}.")


@dataclass(frozen=True, repr=False)
class Pems:
    """The checked contents of a `ServerTLS`, arranged as Cassandra reads them."""

    identity: str  # The key, then the chain.
    trusted: str  # The server's certificate, then the clients' CAs.

    @property
    def digest(self) -> str:
        return hashlib.sha256((self.identity + self.trusted).encode()).hexdigest()


def read_pems(tls: ServerTLS) -> Pems:
    chain = _certificates("cert_file", tls.cert_file)
    key = _PKCS8_KEY.search(_read("key_file", tls.key_file))
    if not key:
        raise ConfigError(
            f"key_file {tls.key_file} has no unencrypted PKCS#8 key. Convert it with "
            "`openssl pkcs8 -topk8 -nocrypt -in OLD -out NEW`."
        )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.cert_file, tls.key_file)
    except ssl.SSLError as error:
        raise ConfigError(
            f"cert_file {tls.cert_file} and key_file {tls.key_file} are not a pair: {error}"
        ) from error
    ca_file = tls.client_ca_file
    client_cas = [] if ca_file is None else _certificates("client_ca_file", ca_file)
    return Pems("\n".join([key[0], *chain, ""]), "\n".join([chain[0], *client_cas, ""]))


class TLSFolder:
    """The server's copy of its PEM files, with which any program can restart a node or connect."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._identity = directory / "identity.pem"
        self._trusted = directory / "trusted.pem"

    def store(self, pems: Pems | None) -> None:
        """Replace the copy. None removes it, so that no key is left behind unused."""
        self._identity.unlink(missing_ok=True)
        self._trusted.unlink(missing_ok=True)
        if pems:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            self._identity.touch(mode=0o600)
            self._identity.write_text(pems.identity)
            self._trusted.write_text(pems.trusted)

    def encryption_options(self, *, needs_client_certificate: bool) -> dict[str, object]:
        return {
            "enabled": True,
            "optional": False,
            "require_client_auth": needs_client_certificate,
            "ssl_context_factory": {
                "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"
            },
            "keystore": str(self._identity),
            "truststore": str(self._trusted),
        }

    def client_context(self) -> ssl.SSLContext:
        """Return the context with which fastcass itself connects.

        It trusts exactly the server's certificate, whatever names that has, and presents the same
        one as its client certificate.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=_certificates("TLS copy", self._identity)[0])
        context.load_cert_chain(self._identity)
        return context


def _certificates(name: str, path: str | os.PathLike[str]) -> list[str]:
    certificates: list[str] = _CERTIFICATE.findall(_read(name, path))
    if not certificates:
        raise ConfigError(f"{name} {path} has no PEM certificate.")
    return certificates


def _read(name: str, path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError as error:
        raise ConfigError(f"{name} {path} cannot be read: {error.strerror}.") from error
