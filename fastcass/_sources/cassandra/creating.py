"""Creating a table, and its keyspace if need be, and altering it."""

import asyncio
import logging
import time
from collections.abc import Mapping

from fastcass._cql import statements
from fastcass._cql.messages import ErrorCode, ServerError
from fastcass._sources.cassandra import catalog, retry
from fastcass._sources.cassandra.contact import Contact
from fastcass._sources.cassandra.retry import FAILURES
from fastcass._spec.settings import spellings
from fastcass.errors import AuthenticationError, ClusterError, SchemaError

_log = logging.getLogger("fastcass")

_AGREEMENT_POLL_SECONDS = 0.1
_CREATION_POLL_SECONDS = 1.0
_CREATION_IN_TIMEOUTS = 15  # Five minutes by default.


async def table_exists(contact: Contact) -> bool:
    return await contact.ask(lambda node: catalog.has_table(node, contact.table))


async def create_table(contact: Contact, text: str, replication: Mapping[str, str] | None) -> bool:
    """Run `text`. Returns False if somebody else has just created a table of that name."""
    keyspace = contact.table.keyspace
    if not await contact.ask(lambda node: catalog.has_keyspace(node, keyspace)):
        if replication is None:
            raise SchemaError(
                f"There is no keyspace {keyspace!r}. Check the name, or pass replication= to "
                "create it: 1 for a single node, and usually 3 for a cluster."
            )
        creation = statements.create_keyspace(keyspace, replication)
        await _change_schema(contact, creation, repr(keyspace))
        await _wait_until_ready(contact, keyspace)
    is_new = await _change_schema(contact, text, str(contact.table))
    await _wait_until_ready(contact, *contact.table)
    return is_new


async def alter_table(contact: Contact, text: str) -> None:
    await _change_schema(contact, text, str(contact.table))
    await _wait_until_ready(contact, *contact.table)


async def add_column(contact: Contact, name: str, cql_type: str) -> None:
    """Add a column, unless another writer has just done so."""
    try:
        await alter_table(contact, statements.add_column(contact.table, name, cql_type))
    except SchemaError:
        schema = await contact.ask(lambda node: catalog.read_schema(node, contact.table))
        if name not in schema.columns:
            raise
        await _wait_for_agreement(contact, str(contact.table))


async def _wait_until_ready(contact: Contact, *name: str) -> None:
    """Amazon Keyspaces answers a CREATE at once, and makes the keyspace or table later."""
    timeout = _CREATION_IN_TIMEOUTS * contact.nodes.settings.request_timeout
    deadline, pause = time.monotonic() + timeout, _AGREEMENT_POLL_SECONDS
    while await contact.ask(lambda node: catalog.is_being_created(node, *name)):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"The server is still creating {'.'.join(name)} after {timeout:.0f} s, and no "
                "row was written. Once it is active, write again with key= and "
                "if_exists='upsert', or drop it and write with a higher "
                f"{spellings('request_timeout')}."
            )
        await asyncio.sleep(pause)
        pause = min(2 * pause, _CREATION_POLL_SECONDS)


async def _change_schema(contact: Contact, text: str, subject: str) -> bool:
    """Run a CREATE or an ALTER, and wait for agreement. Returns False if `subject` already existed.

    It is not retried, since a retry could not tell its own table from another writer's.
    """
    verb = text.partition(" ")[0]
    try:
        await contact.node.change_schema(text)
        is_new = True
    except FAILURES as failure:
        code = failure.code if isinstance(failure, ServerError) else None
        message = f"Could not {verb.lower()} {subject}: {retry.describe(failure)}."
        if code == ErrorCode.UNAUTHORIZED:
            raise AuthenticationError(f"{message} Grant the role {verb}.") from None
        if retry.remedy_for(failure):
            outcome = "it may exist now" if verb == "CREATE" else "it may have changed"
            raise ClusterError(
                f"{message} No row was written, but {outcome}: look before trying again."
            ) from None
        if code != ErrorCode.ALREADY_EXISTS:
            raise SchemaError(f"{message} The statement was `{text[:500]}`.") from None
        is_new = False
    await _wait_for_agreement(contact, subject)
    return is_new


async def _wait_for_agreement(contact: Contact, subject: str) -> None:
    deadline = time.monotonic() + contact.nodes.settings.request_timeout
    while not await contact.ask(catalog.schemas_agree):
        if time.monotonic() > deadline:
            _log.warning("Not every node knows of %s yet. One may be down.", subject)
            break
        await asyncio.sleep(_AGREEMENT_POLL_SECONDS)
