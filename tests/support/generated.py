"""Seeded CQL types, and values for them that cassandra-driver can write."""

import datetime
import decimal
import struct
import uuid
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
from cassandra import util

from fastcass import Masked, Ragged

_names = count()
_EPOCH = datetime.datetime(1970, 1, 1)


def _signed(bits):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return lambda random: random.choice([low, high, 0, random.randint(low, high)])


SCALARS = {
    "boolean": lambda random: random.random() < 0.5,
    "tinyint": _signed(8),
    "smallint": _signed(16),
    "int": _signed(32),
    "bigint": _signed(64),
    "varint": _signed(200),
    "float": lambda random: struct.unpack("f", struct.pack("f", random.gauss(0, 1e6)))[0],
    "double": lambda random: random.gauss(0, 1e100),
    "decimal": lambda random: decimal.Decimal(f"{_signed(90)(random)}e{random.randint(-40, 40)}"),
    "text": lambda random: "".join(random.choices("aé€😀\0", k=random.choice([1, 3, 140]))),
    "ascii": lambda random: "".join(random.choices("abc", k=random.randint(1, 4))),
    "blob": lambda random: random.randbytes(random.randint(1, 9)),
    "inet": lambda random: random.choice(["::1", "2001:db8::7", f"192.0.2.{random.randrange(9)}"]),
    "uuid": lambda random: uuid.UUID(int=random.getrandbits(128), version=4),
    "timeuuid": lambda random: uuid.UUID(int=random.getrandbits(128), version=1),
    "timestamp": lambda random: _EPOCH + datetime.timedelta(seconds=_signed(33)(random)),
    "date": lambda random: util.Date(_signed(32)(random)),
    "time": lambda random: util.Time(random.randrange(86_400 * 10**9)),
    "duration": lambda random: util.Duration(*(-random.getrandbits(n) for n in (9, 20, 60))),
}
KEY_SCALARS = [name for name in SCALARS if name != "duration"]
NUMBERS = ["boolean", "tinyint", "smallint", "int", "bigint", "float", "double"]


class Generated(NamedTuple):
    cql: str
    value: Callable

    @property
    def is_numeric_collection(self):
        bare = self.cql.removeprefix("frozen<")
        return any(bare.startswith((f"list<{kind}>", f"set<{kind}>")) for kind in NUMBERS)


def scalar(name):
    return Generated(name, SCALARS[name])


def generate_type(random, db, depth, *, top=True, key=False, vectors=False):
    """A type up to `depth` deep. Its user types are created in `db`."""
    kinds = ["list", "set", "map", "tuple", "udt", "scalar"] + ["vector"] * 3 * vectors
    kind = random.choice(kinds) if depth else "scalar"
    if kind == "scalar":
        return scalar(random.choice(KEY_SCALARS if key else list(SCALARS)))

    def member(key=key):
        return generate_type(random, db, depth - 1, top=False, key=key, vectors=vectors)

    def frozen(cql):
        return cql if top and random.random() < 0.5 else f"frozen<{cql}>"

    def some(element, random, size=None):
        return [element.value(random) for _ in range(size or random.randrange(4))]

    if kind == "vector":
        element, size = member(), random.randint(1, 3)
        return Generated(f"vector<{element.cql}, {size}>", lambda r: some(element, r, size))
    if kind in ("list", "set"):
        element = member(key or kind == "set")
        return Generated(frozen(f"{kind}<{element.cql}>"), lambda r: some(element, r))
    if kind == "map":
        keys, values = member(True), member()
        return Generated(
            frozen(f"map<{keys.cql}, {values.cql}>"),
            lambda r: _Pairs((each, values.value(r)) for each in some(keys, r)),
        )
    fields = [member() for _ in range(random.randint(1, 3))]
    cql = f"tuple<{', '.join(field.cql for field in fields)}>"
    if kind == "udt":
        name = f"generated{next(_names)}"
        definition = ", ".join(f"f{place} {field.cql}" for place, field in enumerate(fields))
        db.session.execute(f"CREATE TYPE test.{name} ({definition})")
        cql = frozen(name)
    return Generated(cql, lambda r: tuple(f.value(r) if r.random() < 0.8 else None for f in fields))


class _Pairs(list):
    """A map whose keys need no hash. Of two entries with one key, the first stays."""

    def __init__(self, pairs):
        by_key = {}
        for key, value in pairs:
            by_key.setdefault(repr(key), (key, value))
        super().__init__(by_key.values())

    def items(self):
        return self


def as_driver_values(cql, part):
    """One column of a batch as the driver's values, with lists for its sets of numbers."""
    if isinstance(part, Masked):
        values = as_driver_values(cql, part.values)
        return [value if valid else None for value, valid in zip(values, part.valid, strict=True)]
    if isinstance(part, Ragged):
        return [row.tolist() for row in np.split(part.values, part.offsets[1:-1])]
    if isinstance(part, list):
        return part
    if cql in ("uuid", "timeuuid"):
        return [uuid.UUID(bytes=row.tobytes()) for row in part]
    if cql in ("date", "time"):
        return list(map(util.Date if cql == "date" else util.Time, part.view("int64").tolist()))
    return part.tolist()
