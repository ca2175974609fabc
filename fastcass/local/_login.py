"""Logs in to a local node, and gives a new one its password."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cassandra import DriverException
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ExecutionProfile,
    NoHostAvailable,
    Session,
)
from cassandra.policies import WhiteListRoundRobinPolicy

from fastcass.errors import AuthenticationError, ClusterError, LocalServerError

USERNAME = "cassandra"
NOT_READY = (AuthenticationError, ClusterError, DriverException, NoHostAvailable)

_FACTORY_PASSWORD = "cassandra"
_TIMEOUT_SECONDS, _BRIEF_TIMEOUT_SECONDS = 120, 10


@dataclass(frozen=True)
class SessionTarget:
    """The nodes that a session may connect to. It avoids all others, which may be frozen."""

    hosts: tuple[str, ...]
    port: int
    tls: ssl.SSLContext | None


@contextmanager
def open_session(
    target: SessionTarget, password: str | None, *, brief: bool = False
) -> Iterator[Session]:
    """Open a cassandra-driver session, and shut it down after the block.

    A `brief` session is for polling: it loads no schema and has a short timeout. The driver waits
    out its whole timeout for a request that a node before 5.0.9 has shed under load.
    """
    timeout = _BRIEF_TIMEOUT_SECONDS if brief else _TIMEOUT_SECONDS
    policy = WhiteListRoundRobinPolicy(target.hosts)
    profile = ExecutionProfile(policy, request_timeout=timeout)
    with Cluster(
        list(target.hosts),
        port=target.port,
        ssl_context=target.tls,
        protocol_version=4,
        auth_provider=None if password is None else PlainTextAuthProvider(USERNAME, password),
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        connect_timeout=timeout,
        control_connection_timeout=timeout,
        schema_metadata_enabled=not brief,
    ) as cluster:
        try:
            session = cluster.connect(wait_for_all_pools=True)
        except NoHostAvailable as error:
            reason = "; ".join(map(str, error.errors.values()))
            # The driver has one error type for a wrong password and for a login that came early.
            if "password are incorrect" in reason:
                raise AuthenticationError(
                    f"The local server refused the password of user {USERNAME!r}."
                ) from None
            address = f"{target.hosts[0]}:{target.port}"
            raise ClusterError(f"Could not connect to {address}: {reason}") from error
        yield session


def answers(directory: Path, target: SessionTarget, password: str | None) -> bool:
    """Return whether a query succeeds with `password`. False means "not yet".

    On a folder's first start with a password, this replaces Cassandra's default one. It raises
    `LocalServerError` for a password that will never work.
    """
    password_was_set = directory / "password-was-set"
    if password is not None and not password_was_set.exists():
        # This fails if it is too early, or if an interrupted start has replaced the password
        # already. The next login tells which.
        with suppress(*NOT_READY), open_session(target, _FACTORY_PASSWORD) as session:
            session.execute(f"ALTER ROLE {USERNAME} WITH PASSWORD = %s", [password])
    try:
        with open_session(target, password, brief=True) as session:
            session.execute("SELECT release_version FROM system.local")
    except AuthenticationError:
        if not password_was_set.exists():
            return False  # Cassandra creates its first user a moment after it opens the port.
        raise LocalServerError(
            f"Wrong password for user {USERNAME!r}. The data in {directory} keeps the password "
            "that it was first given. Use that one, or delete the folder to start afresh."
        ) from None
    except NOT_READY:
        return False
    if password is not None:
        password_was_set.touch()
    return True
