"""How to reach a cluster's nodes: their addresses, TLS and login. `Access.of` may block."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cassandra.auth import PlainTextAuthProvider

from fastcass._spec.settings import Settings, spellings
from fastcass._util.parsing import Address
from fastcass.errors import ClusterError, ConfigError


class Endpoint(NamedTuple):
    address: Address
    server_name: str | None = None  # For TLS, where it is not the address's host.

    def __str__(self) -> str:
        return str(self.address)


@dataclass(frozen=True)
class Access:
    contact_points: list[Endpoint]
    # Takes a peer's host id and the address that it announces.
    endpoint_of: Callable[[str, Address], Endpoint]
    tls: ssl.SSLContext | None
    auth_provider: Any
    # The host that a bundle's proxy must have a certificate for. Its server names select nodes.
    proxy_name: str | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Access":
        provider = settings.auth_provider
        if provider is None and settings.username:
            provider = PlainTextAuthProvider(settings.username, settings.password)
        if settings.secure_connect_bundle:
            return _from_bundle(settings.secure_connect_bundle, provider)
        name, translator = settings.tls_server_name, settings.address_translator

        def endpoint_of(host_id: str, address: Address) -> Endpoint:
            host = translator.translate(address.host) if translator else address.host
            return Endpoint(Address(host, address.port), name)

        contact_points = [Endpoint(address, name) for address in settings.contact_points]
        return cls(contact_points, endpoint_of, _tls_context(settings), provider)


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.ssl_context or not settings.uses_tls:
        return settings.ssl_context
    culprit = "tls_ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
        # Python 3.13 also checks a CA's extensions against RFC 5280, which those made by a plain
        # `openssl req -x509` fail. The chain and the name are verified without that.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.tls_cert_file:
            culprit = "tls_cert_file"
            # Without a password to try, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
    except OSError as error:
        raise ConfigError(
            f"{getattr(settings, culprit)!r} cannot be used for TLS ({error}). Set "
            f"{spellings(culprit)} to a PEM file. A client certificate needs its key, unencrypted, "
            "in that file or in tls_key_file."
        ) from None
    return context


def _from_bundle(path: str, provider: Any) -> Access:
    """Return the access that a secure connect bundle describes.

    The driver reads the bundle and queries its metadata service. It connects to no node.
    """
    from cassandra.cluster import Cluster  # Slow to import, and needed nowhere else.

    cloud = {"secure_connect_bundle": path, "use_default_tempdir": True}
    try:
        cluster = Cluster(cloud=cloud, auth_provider=provider, protocol_version=4)
    except Exception as error:  # The driver raises whatever its zip, JSON and HTTPS steps do.
        raise ClusterError(
            f"The secure connect bundle {path!r} cannot be used: {error} Check that it is the zip "
            "file as downloaded, and that the database is running."
        ) from error
    cluster.shutdown()
    proxy = Address(cluster.contact_points[0].address, cluster.contact_points[0].port)
    return Access(
        [Endpoint(proxy, node.ssl_options["server_hostname"]) for node in cluster.contact_points],
        lambda host_id, address: Endpoint(proxy, host_id),
        cluster.ssl_context,
        cluster.auth_provider,
        proxy_name=proxy.host,
    )
