"""Lists a backup of Medusa by its manifests. Each token range is read from one of its replicas.

index/backup_index/NAME/   manifest_NODE.json, tokenmap_NODE.json, schema_NODE.cql,
                           started_NODE_SECOND.timestamp and finished_NODE_SECOND.timestamp
NODE/.../KEYSPACE/TABLE-ID/   the SSTables, which several backups may share
"""

import json
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from fastcass._cql.statements import TableName
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import TokenRange
from fastcass._sources.snapshot.definition import parse_definition
from fastcass._sources.snapshot.listing import Folder, Listing, find_files, sstables_in
from fastcass._sources.snapshot.storage import File
from fastcass.errors import ConfigError, DataError

# Medusa's schema lacks the times at which columns were dropped, but its backup has this table.
DROPPED_COLUMNS = TableName("system_schema", "dropped_columns")

_INDEX = re.compile(r"(.*)/index/backup_index/[^/]+/?")


def is_backup(place: str) -> bool:
    return bool(_INDEX.fullmatch(place))


class Backup:
    def __init__(self, place: str) -> None:
        self._storage, by_folder = find_files(place)
        self._index, self._files = next(iter(by_folder.items()))
        self._shown = self._storage.shown(self._index)
        if not any(name.startswith("tokenmap_") for name in self._files):
            raise ConfigError(
                f"There is no backup in {self._shown}. `medusa list-backups` has them."
            )

    def listing(self, table: TableName, *, is_local: bool = False) -> Listing:
        """A table that `is_local` has other rows on each node. Those of one node are given."""
        file, text, owned = self._ring_for(table.keyspace)
        with file.parsing():
            definition = parse_definition(text, str(file), table)
        sstables, ranges, ids = [], [], set()
        for node in list(owned)[: 1 if is_local else None]:
            for table_id, folder in self._folders(node, table).items():
                found = list(sstables_in(folder))
                sstables += found
                ranges += [[MURMUR3.ring] if is_local else owned[node]] * len(found)
                ids.add(table_id)
        if len(ids) > 1:
            raise DataError(
                f"{self._shown} has files of two different tables {table}. Take another."
            )
        schema = replace(definition.schema, id="".join(ids))
        return Listing(sstables, definition._replace(schema=schema), self._started(), ranges)

    def _ring_for(self, keyspace: str) -> tuple[File, str, dict[str, list[TokenRange]]]:
        """Return the schema, and each node's ranges, from a data centre that has the keyspace."""
        for node in (
            m[1] for n in sorted(self._files) if (m := re.fullmatch(r"tokenmap_(.+)\.json", n))
        ):
            file, tokenmap = (
                self._needed(f"schema_{node}.cql"),
                self._needed(f"tokenmap_{node}.json"),
            )
            with file.parsing():
                text = file.whole().decode()
            created = re.search(rf'CREATE KEYSPACE "?{re.escape(keyspace)}"? WITH [^;]*', text)
            with tokenmap.parsing():
                nodes = json.loads(tokenmap.whole())
                centre = next(iter(nodes.values()))["dc"]
                replication = created[0] if created else ""
                if "NetworkTopologyStrategy" not in replication:
                    return file, text, _primary_ranges(self._all_nodes())
                if re.search(rf"'{re.escape(centre)}': '[1-9]", replication):
                    return file, text, _primary_ranges(nodes)
        raise DataError(f"No data centre in {self._shown} has replicas of {keyspace}. Back one up.")

    def _all_nodes(self) -> dict[str, Any]:
        """A node's token map has only its own data centre, but SimpleStrategy spans them all."""
        nodes: dict[str, Any] = {}
        for name, file in self._files.items():
            if name.startswith("tokenmap_"):
                with file.parsing():
                    nodes |= json.loads(file.whole())
        return nodes

    def _folders(self, node: str, table: TableName) -> dict[str, Folder]:
        """Return the node's files of the table, by the table's id."""
        if not any(name.startswith(f"finished_{node}_") for name in self._files):
            raise DataError(
                f"The backup in {self._shown} has not finished on {node}, so it lacks that node's "
                "rows. Wait for it, or read an earlier one."
            )
        manifest, found = self._needed(f"manifest_{node}.json"), {}
        root = self._index.rsplit("/", 3)[0]
        with manifest.parsing():
            for section in json.loads(manifest.whole()):
                name, _, table_id = section["columnfamily"].partition("-")
                if (section["keyspace"], name) != table or "." in table_id:  # A dot marks an index.
                    continue
                paths = {
                    each["path"].split(f"{node}/", 1)[1]: each["size"]
                    for each in section["objects"]
                }
                files = [
                    File(self._storage, f"{root}/{node}/{p}", size) for p, size in paths.items()
                ]
                if files:
                    shown = str(files[0]).rpartition("/")[0]
                    found[table_id] = Folder(shown, {file.name: file for file in files}, None)
        return found

    def _started(self) -> int | None:
        found = (re.fullmatch(r"started_.+_(\d+)\.timestamp", name) for name in self._files)
        return max((int(match[1]) for match in found if match), default=None)

    def _needed(self, name: str) -> File:
        if name not in self._files:
            raise DataError(
                f"{self._shown}/{name} is missing. `medusa build-index` makes it again."
            )
        return self._files[name]


def _primary_ranges(nodes: dict[str, Any]) -> dict[str, list[TokenRange]]:
    """The first replica of a range is the node with the next token, under either strategy."""
    ring = sorted((int(token), node) for node, own in nodes.items() for token in own["tokens"])
    owned, start = defaultdict[str, list[TokenRange]](list), MURMUR3.ring.start
    for end, node in [*ring, (MURMUR3.ring.end, ring[0][1])]:
        if owned[node] and owned[node][-1].end == start:
            start = owned[node].pop().start
        owned[node] += [TokenRange(start, end)] if start < end else []
        start = end
    return owned
