"""The manifest, which describes a packed table. It is written last, and so marks it as whole."""

import json
from itertools import groupby
from typing import Any, NamedTuple

import xxhash

from fastcass._cql.types import CqlType
from fastcass._sources.packed import FORMAT
from fastcass._sources.packed.cells import DamagedError

MAX_PACKS, MAX_PACK_SAMPLES = 1 << 26, 1 << 20


class NewerError(Exception):
    """The manifest has a later format, whose number is the argument."""


class PackedColumn(NamedTuple):
    name: str
    type: CqlType
    declared: str  # As CREATE TABLE spells the type, which says whether it is frozen.
    can_be_null: bool = True
    size: int = 0  # The bytes that its cells would take in pages.


class Stripe(NamedTuple):
    """Consecutive samples, which are dealt out to consecutive packs as cards are to players."""

    samples: int
    packs: int


class Manifest(NamedTuple):
    columns: tuple[PackedColumn, ...]
    comment: str  # What a plain table's comment would record: the dtypes and shapes of arrays.
    is_clustered: bool  # Whether it is a copy of a table whose partitions have several rows.
    stripes: tuple[Stripe, ...] = ()

    def dump(self) -> str:
        content = {
            "columns": [
                {
                    "name": column.name,
                    "type": _dump_type(column.type),
                    "declared": column.declared,
                    "can_be_null": column.can_be_null,
                    "bytes": column.size,
                }
                for column in self.columns
            ],
            "comment": self.comment,
            "clustered": self.is_clustered,
            "stripes": [[*stripe, len(list(same))] for stripe, same in groupby(self.stripes)],
        }
        stored = {"fastcass": FORMAT, "table": content, "checksum": checksum(content)}
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def load(cls, text: bytes) -> "Manifest":
        """Raises `DamagedError` or `NewerError`."""
        try:
            stored = json.loads(text)
            if stored["fastcass"] > FORMAT:
                raise NewerError(stored["fastcass"])
            content = stored["table"]
            if (stored["fastcass"], stored["checksum"]) != (FORMAT, checksum(content)):
                raise DamagedError("fails its checksum")
            columns = tuple(map(_load_column, content["columns"]))
            stripes = _load_stripes(content["stripes"])
            return cls(columns, str(content["comment"]), bool(content["clustered"]), stripes)
        except (LookupError, TypeError, ValueError, RecursionError):
            raise DamagedError("cannot be read") from None


def checksum(content: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def _dump_type(cql_type: CqlType) -> dict[str, Any]:
    stored = {
        "kind": cql_type.kind,
        "members": [_dump_type(member) for member in cql_type.members],
        "dimension": cql_type.dimension,
        "name": cql_type.name,
        "keyspace": cql_type.keyspace,
        "fields": list(cql_type.field_names),
    }
    return {key: value for key, value in stored.items() if value}


def _load_type(stored: dict[str, Any]) -> CqlType:
    return CqlType(
        kind=stored["kind"],
        members=tuple(map(_load_type, stored.get("members", ()))),
        dimension=_count(stored.get("dimension", 0)),
        name=stored.get("name", ""),
        keyspace=stored.get("keyspace", ""),
        field_names=tuple(stored.get("fields", ())),
    )


def _load_column(stored: dict[str, Any]) -> PackedColumn:
    name, declared = str(stored["name"]), str(stored["declared"])
    cql_type, size = _load_type(stored["type"]), _count(stored["bytes"])
    return PackedColumn(name, cql_type, declared, bool(stored["can_be_null"]), size)


def _load_stripes(stored: list[list[int]]) -> tuple[Stripe, ...]:
    runs = [(Stripe(_count(n), _count(packs)), _count(times)) for n, packs, times in stored]
    if sum(stripe.packs * times for stripe, times in runs) > MAX_PACKS or not all(
        0 < packs <= samples <= packs * MAX_PACK_SAMPLES for (samples, packs), _ in runs
    ):
        raise ValueError("its stripes are impossible")
    return tuple(stripe for stripe, times in runs for _ in range(times))


def _count(number: object) -> int:
    if type(number) is not int or not 0 <= number < 1 << 62:
        raise ValueError(f"{number!r} is out of range")
    return number
