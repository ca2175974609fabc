"""From an address to a connection that is logged in."""

import asyncio
from typing import Any

from cassandra.auth import PlainTextAuthProvider

from fastcass._cql import messages
from fastcass._cql.frames import Opcode
from fastcass._cql.messages import ErrorCode, ServerError, expect
from fastcass._engine.connection import Connection
from fastcass._parse import Address
from fastcass._pool import Pool
from fastcass._settings import Settings, spellings
from fastcass.errors import AuthenticationError

_CONNECT_SECONDS = 5
_HANDSHAKE_BYTES = 1 << 20


async def connect(address: Address, settings: Settings, buffers: Pool) -> Connection:
    loop = asyncio.get_running_loop()
    limit = min(_CONNECT_SECONDS, settings.request_timeout)
    connection = None
    try:
        async with asyncio.timeout(limit) as deadline:
            _, connection = await loop.create_connection(
                lambda: Connection(buffers), address.host, address.port or settings.port
            )
            reply = await connection.send(messages.startup(), _HANDSHAKE_BYTES)
            message = expect(reply, Opcode.READY, Opcode.AUTHENTICATE)
            if reply.opcode == Opcode.AUTHENTICATE:
                # The node is alive. Hashing a password is slow by design, so allow it more.
                limit = settings.request_timeout
                deadline.reschedule(loop.time() + limit)
                await _log_in(connection, address, settings, message.string())
    except BaseException as error:
        if connection:
            connection.close()
        if isinstance(error, TimeoutError):
            raise TimeoutError(f"no answer within {limit:g} s") from None
        raise
    return connection


async def _log_in(
    connection: Connection, address: Address, settings: Settings, scheme: str
) -> None:
    provider = settings.auth_provider
    if provider is None and settings.username is None:
        raise AuthenticationError(
            f"{address} requires a login. Set {spellings('username')}, and {spellings('password')}."
        )
    provider = provider or PlainTextAuthProvider(settings.username, settings.password)
    authenticator = await _call(provider.new_authenticator, address.host)
    authenticator.server_authenticator_class = scheme
    token = await _call(authenticator.initial_response)
    while True:
        reply = await connection.send(messages.auth_response(token), _HANDSHAKE_BYTES)
        try:
            challenge = expect(reply, Opcode.AUTH_SUCCESS, Opcode.AUTH_CHALLENGE).value()
        except ServerError as error:
            if error.code != ErrorCode.BAD_CREDENTIALS:
                raise
            remedy = "auth_provider" if settings.auth_provider else spellings("password")
            raise AuthenticationError(
                f"{address} refused the login: {error.message}. Check the user name and {remedy}."
            ) from None
        if reply.opcode == Opcode.AUTH_SUCCESS:
            await _call(authenticator.on_authentication_success, challenge)
            return
        token = await _call(authenticator.evaluate_challenge, challenge)


async def _call(method: Any, *arguments: object) -> Any:
    """Call the user's provider off the loop: it may ask a token service or a key store."""
    try:
        return await asyncio.to_thread(method, *arguments)
    except Exception as error:
        raise AuthenticationError(
            f"The auth provider raised {type(error).__name__} in {method.__name__}(). "
            "Its traceback is above."
        ) from error
