"""Random schemas, and random writes to them with flushes between, for comparing snapshots.

Keys, paths and timestamps come from so few values that files collide and timestamps tie.
"""

import time
from contextlib import closing
from random import Random

from cassandra.concurrent import execute_concurrent
from cassandra.query import SimpleStatement

import fastcass
from fastcass._ops.count import undecoded
from fastcass._pipeline.counting import all_slices
from fastcass._plan.shards import Shard
from fastcass._sources.base import ScanOptions
from fastcass._spec.cluster import settings_for
from fastcass._util.metrics import Meter
from fastcass.local._operations import flush, snapshot_tables

_TIMEUUIDS = [
    "ffffffff-0000-1000-8000-000000000000",
    "00000000-0001-1000-80ff-000000000000",
    "00000000-0001-1000-807f-000000000000",
    "00000000-0000-1001-8000-000000000000",
]
LITERALS = {
    "int": ["-7", "0", "300", "blobAsInt(0x)"],
    "bigint": ["-1", "5", "4000000000"],
    "smallint": ["-300", "2", "255"],
    "tinyint": ["-128", "1", "127"],
    "varint": ["-129", "-1", "128", "18446744073709551616"],
    "decimal": ["-1.5", "0.25", "10", "9.75"],
    "double": ["-0.0", "0.0", "NaN", "-2.5", "1e300"],
    "float": ["-1.5", "0.5", "Infinity"],
    "boolean": ["true", "false"],
    "text": ["''", "'a'", "'ab'", "'é'"],
    "blob": ["0x", "0x00", "0xff", "0x" + "7f" * 700],
    "inet": ["'10.0.0.1'", "'::1'", "'200.0.0.1'"],
    "date": ["'1960-01-01'", "'2026-01-01'"],
    "time": ["'00:00:01'", "'23:00:00'"],
    "timestamp": ["-5", "0", "1700000000000"],
    "timeuuid": _TIMEUUIDS,
    "uuid": [
        *_TIMEUUIDS,
        "f0000000-0000-4000-8000-000000000000",
        "00000000-0000-4000-9000-000000000000",
    ],
    "frozen<tuple<int, text>>": ["(-1, 'b')", "(1, null)", "(1, 'a')"],
    "frozen<list<int>>": ["[]", "[-1, 2]", "[1]", "[1, 0]"],
}
_EMPTY = ("''", "0x", "blobAsInt(0x)")  # No partition key is empty.
_VALUES = LITERALS | {"duration": ["1h", "-3d"], "frozen<place>": ["{floor: 1}", "{name: 'x'}"]}
_VECTORS = {"vector<float, 2>": ["[1, 2]", "[0.5, 0]"], "vector<text, 2>": ["['a', 'bc']"]}
_COMPRESSIONS = [
    "{'enabled': false}",
    *(
        f"{{'class': '{name}Compressor', 'chunk_length_in_kb': {size}}}"
        for name, size in [
            ("LZ4", 1),
            ("LZ4", 64),
            ("Zstd", 1),
            ("Snappy", 1),
            ("Deflate", 1),
            ("Noop", 1),
        ]
    ),
    "{'class': 'LZ4Compressor', 'chunk_length_in_kb': 1, 'min_compress_ratio': 3}",
]
ROUNDS = 4
# Options of Java, for a server whose many small flushes need not survive a crash.
WITHOUT_SYNCING = "-Dcassandra.skip_sync=true -Dcassandra.test.flush_local_schema_changes=false"
# The options with which Cassandra 5.0 writes each format.
FORMATS = {
    "nb": {},
    "oa": {"storage_compatibility_mode": "NONE"},
    "da": {"storage_compatibility_mode": "NONE", "sstable": {"selected_format": "bti"}},
}


class History:
    def __init__(self, name, seed, has_vectors):
        self.name, self.seed = name, seed
        random = self._random = Random(seed)
        self._values = _VALUES | (_VECTORS if has_vectors else {})
        self._is_counter = seed % 8 == 7
        self._partition = self._key_columns("k", random.choice([1, 1, 2]))
        self._clustering = self._key_columns("c", random.choice([0, 1, 1, 2, 3]))
        count = 70 if seed % 12 == 5 else random.randint(1, 5)
        self._columns = {f"v{n}": self._type() for n in range(count)}
        self._static = {n for n in self._columns if self._clustering and random.random() < 0.25}

    def create(self):
        columns = self._partition | self._clustering | self._columns
        listed = ", ".join(f"{n} {t}{' STATIC' * (n in self._static)}" for n, t in columns.items())
        key = ", ".join([f"({', '.join(self._partition)})", *self._clustering])
        order = ", ".join(f"{n} {self._random.choice(['ASC', 'DESC'])}" for n in self._clustering)
        return (
            f"CREATE TABLE {self.name} ({listed}, PRIMARY KEY ({key})) WITH "
            f"{f'CLUSTERING ORDER BY ({order}) AND ' * bool(order)}"
            f"compression = {_COMPRESSIONS[self.seed // 2 % len(_COMPRESSIONS)]} AND "
            "compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
        )

    def changes(self):
        """Changes of the schema. The server fails on cells that outlive a column for good."""
        random, choice, alter = self._random, self._random.random(), f"ALTER TABLE {self.name}"
        name = random.choice(list(self._columns))
        kind, static = self._columns[name], " STATIC" * (name in self._static)
        if choice < 0.12:
            self._columns[name := f"added{random.randrange(10**6)}"] = kind = self._type()
            return [f"{alter} ADD {name} {kind}"]
        if choice > 0.4 or self._is_counter or "place" in kind or len(self._columns) == 1:
            return []
        if choice < 0.22:
            del self._columns[name]
            return [f"{alter} DROP {name}"]
        drop = f"{alter} DROP {name} USING TIMESTAMP {self._time()}"
        return [drop, f"{alter} ADD {name} {kind}{static}"]

    def writes(self):
        kinds = [self._insert] * 5 + [self._update] * 6 + [self._delete_cells] * 2
        kinds += [self._delete_range] * 2 + [self._delete_row]
        kinds = [self._count] * 9 + kinds[-5::2] if self._is_counter else kinds
        return [self._random.choice(kinds)() for _ in range(self._random.randint(3, 40))]

    def _key_columns(self, prefix, count):
        return {f"{prefix}{n}": self._random.choice(list(LITERALS)) for n in range(count)}

    def _type(self):
        random = self._random
        element, value = random.choice(list(LITERALS)), random.choice(list(LITERALS))
        complex_types = [f"list<{value}>", f"set<{element}>", f"map<{element}, {value}>", "place"]
        kind = random.choice(complex_types if random.random() < 0.45 else list(self._values))
        return "counter" if self._is_counter else kind

    def _time(self):
        return 1000 * self._random.randint(1, 6)

    def _using(self, ttl=False):
        seconds = self._random.choice([0, 0, 0, 1, 100_000, 200_000]) if ttl else 0
        using = f"USING TIMESTAMP {self._time()}{f' AND TTL {seconds}' * bool(seconds)}"
        return "" if self._is_counter else using

    def _members(self, kind):
        inner = kind[kind.index("<") + 1 : -1]
        key = next(each for each in LITERALS if inner == each or inner.startswith(f"{each}, "))
        return key, inner[len(key) + 2 :] or key

    def _literal(self, kind, is_element=False):
        random = self._random
        if kind in self._values:
            return random.choice([v for v in self._values[kind] if not (is_element and "(0x" in v)])
        if kind == "place":
            return random.choice(self._values["frozen<place>"])
        key, value = self._members(kind)
        keys = sorted({self._literal(key, True) for _ in range(random.randint(1, 3))})
        if kind.startswith("map"):
            keys = [f"{each}: {self._literal(value, True)}" for each in keys]
        return f"[{', '.join(keys)}]" if kind.startswith("list") else f"{{{', '.join(keys)}}}"

    def _key(self, clustering):
        """The partition key, and so many clustering columns. Each has only a few values."""
        key = {}
        for name, kind in self._partition.items():
            key[name] = self._random.choice([v for v in LITERALS[kind] if v not in _EMPTY][:2])
        for name, kind in list(self._clustering.items())[:clustering]:
            key[name] = self._random.choice(LITERALS[kind][: 8 // len(self._clustering)])
        return key

    def _where(self, names=None, clustering=9):
        is_static = names is not None and set(names) <= self._static
        key = self._key(0 if is_static else clustering)
        return " AND ".join(f"{name} = {value}" for name, value in key.items())

    def _some_columns(self, least=1):
        count = self._random.randint(least, len(self._columns))
        return self._random.sample(list(self._columns), count)

    def _insert(self):
        cells = self._key(9)
        for name in self._some_columns(0):
            is_null = self._random.random() < 0.15
            cells[name] = "null" if is_null else self._literal(self._columns[name])
        values = ", ".join(cells.values())
        return f"INSERT INTO {self.name} ({', '.join(cells)}) VALUES ({values}) {self._using(True)}"

    def _update(self):
        names, changes = self._some_columns()[:2], []
        for name in names:
            kind, value = self._columns[name], self._literal(self._columns[name])
            choices = [f"{name} = {value}"]
            if kind == "place":
                choices += [f"{name}.floor = {self._literal('int', True)}", f"{name}.name = null"]
            elif kind not in self._values:
                choices += [f"{name} = {name} + {value}"] * 3
                choices += [f"{name} = {name} - {value}"] * kind.startswith("set")
                choices += [f"{name} = {value} + {name}"] * kind.startswith("list")
            changes.append(self._random.choice(choices))
        using, where = self._using(True), self._where(names)
        return f"UPDATE {self.name} {using} SET {', '.join(changes)} WHERE {where}"

    def _count(self):
        name = self._random.choice(list(self._columns))
        change = f"{name} = {name} + {self._random.randint(-9, 99)}"
        return f"UPDATE {self.name} SET {change} WHERE {self._where([name])}"

    def _delete_cells(self):
        name = target = self._random.choice(list(self._columns))
        if self._columns[name].startswith("map") and self._random.random() < 0.7:
            target = f"{name}[{self._literal(self._members(self._columns[name])[0], True)}]"
        return f"DELETE {target} FROM {self.name} {self._using()} WHERE {self._where([name])}"

    def _delete_row(self):
        return f"DELETE FROM {self.name} {self._using()} WHERE {self._where()}"

    def _delete_range(self):
        """Without any bound, it is a partition or all rows with some prefix."""
        random = self._random
        fixed = random.randrange(len(self._clustering) or 1)
        where = self._where(clustering=fixed)
        for name, kind in list(self._clustering.items())[fixed : fixed + 1]:
            for signs in random.choices(
                [[], [["<", "<="]], [[">", ">="]], [["<", "<="], [">", ">="]]], [1, 2, 2, 4]
            )[0]:
                where += f" AND {name} {random.choice(signs)} {self._literal(kind, True)}"
        using = min(
            self._using(), self._using()
        )  # Wide deletions are early, or few rows would stay.
        return f"DELETE FROM {self.name} {using} WHERE {where}"


def play(server, session, keyspace, seeds, has_vectors):
    """Write a history for each seed. Returns the folders of each table's snapshot, by its name."""
    session.execute(
        f"CREATE KEYSPACE {keyspace} WITH durable_writes = false AND replication = "
        "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    session.execute(f"CREATE TYPE {keyspace}.place (floor int, name text)")
    histories = [History(f"{keyspace}.seed{seed}", seed, has_vectors) for seed in seeds]
    for number in range(ROUNDS):
        changes = [c for each in histories for c in (each.changes() if number else [each.create()])]
        changes += [f"ALTER TYPE {keyspace}.place ADD since date"] * (number == 2)
        for change in changes:
            session.execute(change, timeout=60)
        writes = [(SimpleStatement(text), ()) for each in histories for text in each.writes()]
        execute_concurrent(session, writes, concurrency=8)
        flush(server, keyspace)
    time.sleep(2)  # The TTLs of one second end.
    return snapshot_tables(server, [each.name for each in histories])


def raw_rows(table, shards=1):
    """The cells of every row, as the source gives them to `shards` ranks in turn."""
    with closing(undecoded(table, settings_for(table.cluster, {}))) as handle:
        opened = handle.open()
        options = ScanOptions(opened.stored_names, Meter())
        slices = (all_slices(opened, Shard(rank, shards)) for rank in range(shards))
        return [
            row
            for own in slices
            for page in opened.pages.pages(own, options)
            for row in page.cells()
        ]


def compared_columns(name, folders, has_latest_times):
    """Two choices: every column and its write time, and only the partition key."""
    table = fastcass.Table(name, snapshot=folders)
    with closing(undecoded(table, settings_for(None, {}))) as handle:
        schema = handle.open().source.info.schema
    others = [
        n for n in schema.static_columns + schema.regular_columns if schema.types[n] != "counter"
    ]
    timed = [
        fastcass.WriteTime(n) for n in others if has_latest_times or not schema.is_multi_cell(n)
    ]
    return [[*schema.columns, *timed], list(schema.partition_key)]
