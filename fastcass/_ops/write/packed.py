"""Creates a packed table and stores its packs. The manifest goes last, once they are all stored."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from fastcass._cql import statements, wire
from fastcass._cql.statements import TableName
from fastcass._ops.write.creation import already_exists
from fastcass._ops.write.failures import append_to
from fastcass._ops.write.packing import Packer
from fastcass._ops.write.samples import PackInput
from fastcass._sources.cassandra.contact import connect
from fastcass._sources.cassandra.creating import create_table, table_exists
from fastcass._sources.cassandra.engine import Engine
from fastcass._sources.cassandra.outflow import Burst, Outflow
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._sources.packed import FORMAT, MANIFEST, MANIFEST_PACK, PACK
from fastcass._sources.packed.manifest import Manifest
from fastcass._spec.settings import Settings
from fastcass._util.lifetime import Lifetime
from fastcass._util.progress import progress_bar
from fastcass.errors import ConfigError

# Earlier releases refuse a table whose comment has a later format than theirs.
_COMMENT = json.dumps({"fastcass": FORMAT, "packed": True}, separators=(",", ":"))


def write_packed(
    table: TableName,
    open_samples: Callable[[ExitStack], PackInput],
    replication: Mapping[str, str] | None,
    settings: Settings,
) -> Manifest:
    with ExitStack() as stack:
        lifetime = stack.enter_context(closing(Lifetime()))
        engine, contact = connect(table, settings, lifetime, "MODIFY and SELECT")
        if engine.run(table_exists(contact)):  # Before any data is taken from the user.
            raise already_exists(table, can_upsert=False)
        samples = open_samples(stack)
        if not engine.run(create_table(contact, _definition(table, samples), replication)):
            raise already_exists(table, can_upsert=False)
        try:
            return _store(engine, engine.run(WritingClient.open(contact)), samples)
        except BaseException as error:
            append_to(
                error,
                f"{table} is only half written, and cannot be read. Run `DROP TABLE {table}`, or "
                "choose another name, and write all of the data again.",
            )
            raise


def _definition(table: TableName, samples: PackInput) -> str:
    names = [column.name for column in samples.manifest.columns]
    if taken := {PACK, MANIFEST} & set(names):
        raise ConfigError(
            f"data has a column {min(taken)!r}, which a packed table needs for itself. Rename it."
        )
    types = {PACK: "bigint", MANIFEST: "text"} | dict.fromkeys(names, "blob")
    return statements.create_table(table, types, [PACK], [], _COMMENT)


def _store(engine: Engine, client: WritingClient, samples: PackInput) -> Manifest:
    packer, outflow = Packer(samples.manifest, samples.row_filter), Outflow(client, restamp=False)

    def put(names: Sequence[str], bursts: list[Burst]) -> None:
        insert = engine.run(client.prepare(statements.insert(client.table, [PACK, *names])))
        engine.run(outflow.put(insert, bursts))

    names = [column.name for column in samples.manifest.columns]
    with progress_bar(f"Writing {client.table}", samples.total) as bar:
        for packs in packer.stripes(samples.pages):
            put(names, [_burst(client, pack.number, pack.samples, pack.cells) for pack in packs])
            packs.clear()  # The bursts have their own copy.
            bar.update(outflow.complete - bar.n)
        engine.run(outflow.drain())
    manifest = packer.manifest
    put([MANIFEST], [_burst(client, MANIFEST_PACK, 0, [[manifest.dump().encode()]])])
    engine.run(outflow.drain())
    return manifest


def _burst(
    client: WritingClient, number: int, samples: int, cells: Sequence[Sequence[bytes | memoryview]]
) -> Burst:
    """Return the request that stores one row of the table."""
    key, topology = number.to_bytes(8, signed=True), client.topology
    parts: list[bytes | memoryview] = [wire.short(1 + len(cells)), wire.value(key)]
    for cell in cells:
        parts += wire.int32(sum(map(len, cell))), *cell
    row = b"".join(parts)
    replicas = topology.replicas_of(topology.partitioner.token_of(key))
    return Burst([[row]], replicas, samples, len(row))
