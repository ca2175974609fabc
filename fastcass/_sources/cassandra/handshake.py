"""Opens a connection to an endpoint: TCP, TLS, STARTUP and the login."""

import asyncio
import ssl
from typing import Any

from fastcass._cql import messages
from fastcass._cql.frames import Opcode
from fastcass._cql.messages import ErrorCode, ServerError, expect
from fastcass._native.pool import Pool
from fastcass._sources.cassandra.access import Access, Endpoint
from fastcass._sources.cassandra.connection import Connection
from fastcass._sources.cassandra.refusals import is_transient_denial
from fastcass._spec.settings import Settings, spellings
from fastcass.errors import AuthenticationError

_CONNECT_SECONDS = 5
_HANDSHAKE_BYTES = 1 << 20


async def connect(
    endpoint: Endpoint, access: Access, settings: Settings, buffers: Pool
) -> Connection:
    limit = min(_CONNECT_SECONDS, settings.request_timeout)
    host, port = endpoint.address
    connection = None
    try:
        async with asyncio.timeout(limit):
            transport, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(buffers, settings.request_timeout),
                host,
                port or settings.port,
                ssl=access.tls,
                server_hostname=(endpoint.server_name or host) if access.tls else None,
            )
            if access.proxy_name:
                _check_name(transport.get_extra_info("peercert"), access.proxy_name)
            reply = await connection.send(messages.startup(settings.compression), _HANDSHAKE_BYTES)
        message = expect(reply, Opcode.READY, Opcode.AUTHENTICATE)
        if reply.opcode == Opcode.AUTHENTICATE:
            limit = settings.request_timeout  # The node is alive, and hashing a password is slow.
            async with asyncio.timeout(limit):
                await _log_in(connection, endpoint, access.auth_provider, message.string())
    except BaseException as error:
        if connection:
            connection.close()
        if isinstance(error, TimeoutError):
            raise TimeoutError(f"no answer within {limit:g} s") from None
        raise
    return connection


def _check_name(certificate: dict[str, Any], host: str) -> None:
    """Raise unless `certificate` is valid for `host`, the proxy of a secure connect bundle.

    No public library call can do this check. `ssl` checks only the server name (SNI), which here is
    the id of the node behind the proxy. Python 3.12 removed `ssl.match_hostname`, and
    cassandra-driver has no matcher of its own. OpenSSL has already verified the chain.
    """
    host = host.lower()
    accepted = {("DNS", host), ("DNS", f"*.{host.partition('.')[2]}"), ("IP Address", host)}
    named = {(kind, name.lower()) for kind, name in certificate.get("subjectAltName", ())}
    if not accepted & named:
        raise ssl.SSLCertVerificationError(1, f"the certificate is not valid for {host!r}")


async def _log_in(connection: Connection, node: Endpoint, provider: Any, scheme: str) -> None:
    if provider is None:
        raise AuthenticationError(
            f"{node} requires a login. Set {spellings('username')}, and {spellings('password')}."
        )
    authenticator = await _call(provider.new_authenticator, node.address.host)
    authenticator.server_authenticator_class = scheme
    token = await _call(authenticator.initial_response)
    while True:
        reply = await connection.send(messages.auth_response(token), _HANDSHAKE_BYTES)
        try:
            challenge = expect(reply, Opcode.AUTH_SUCCESS, Opcode.AUTH_CHALLENGE).value()
        except ServerError as error:
            if error.code != ErrorCode.BAD_CREDENTIALS or is_transient_denial(error):
                raise
            raise AuthenticationError(
                f"{node} refused the login: {error.message}. Check the user name and "
                f"{spellings('password')}, or the auth_provider."
            ) from None
        if reply.opcode == Opcode.AUTH_SUCCESS:
            await _call(authenticator.on_authentication_success, challenge)
            return
        token = await _call(authenticator.evaluate_challenge, challenge)


async def _call(method: Any, *arguments: object) -> Any:
    """Call a method of the user's auth provider on a thread.

    It may block on a token service or a key store, which must not stall the event loop.
    """
    try:
        return await asyncio.to_thread(method, *arguments)
    except Exception as error:
        raise AuthenticationError(
            f"The auth provider raised {type(error).__name__} in {method.__name__}(). "
            "Its traceback is above."
        ) from error
