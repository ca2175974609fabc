"""The options of `Column` that encode values, against slow references, whole and damaged."""

import math
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcass import Column, Loader, Masked, Padded, Ragged, Stack, WriteTime
from fastcass._cql.cells import member_cells
from fastcass._cql.types import CqlType
from fastcass._cql.wire import MalformedReplyError
from fastcass.errors import ConfigError, DataError, SchemaError
from tests.support.application import AppTable, Raw, cql, encoded, served
from tests.support.encoding import cell, collection, int32

FLOATS = {"float16": (11, -24, 16), "float32": (24, -149, 128), "float64": (53, -1074, 1024)}
INTEGERS = ["int8", "int32", "int64", "uint8", "uint64"]


def read(cql_type, values, entry, nulls="raise", arrow=False):
    """The batch of a column `x`, with its rows in the order of `values`."""
    source = AppTable(
        {"k": "int", "c": "int", "x": cql_type}, [(0, *r) for r in enumerate(values)], 1, 1
    )
    with served(source) as make:
        table = make(entry, nulls=nulls)
        return table.to_arrow().column(0) if arrow else table.read()


def nearest(exact, dtype):
    """The number of `dtype` for a Fraction, or None if it holds none."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return int(exact) if exact.denominator == 1 and limits.min <= exact <= limits.max else None
    digits, least, beyond = FLOATS[dtype]
    size = abs(exact)
    top = size.numerator.bit_length() - size.denominator.bit_length()
    top -= size < Fraction(2) ** top
    unit = Fraction(2) ** max(top - digits + 1, least)
    rounded = round(exact / unit) * unit
    return float(rounded) if abs(rounded) < 2**beyond else None


@st.composite
def near_ties(draw):
    """A point half way between two floats, or a hair beside one."""
    digits = draw(st.sampled_from([11, 24, 53]))
    tie = Fraction(2 * draw(st.integers(2 ** (digits - 1), 2**digits - 1)) + 1, 2**digits)
    tie *= Fraction(2) ** draw(st.integers(-12, 12))
    scale = draw(st.one_of(st.integers(9, 16), st.integers(0, 90)))
    mantissa = math.floor(tie * 10**scale) + draw(st.integers(-1, 1))
    return mantissa * draw(st.sampled_from([1, -1])), scale


decimals = st.one_of(
    st.tuples(st.integers(-(10**7), 10**7), st.integers(-3, 6)),
    st.tuples(st.integers(-(2**70), 2**70), st.integers(-25, 25)),
    st.tuples(st.integers(-(10**400), 10**400), st.integers(-330, 730)),
    st.tuples(st.sampled_from([2**63, -(2**63), 2**64 - 1, 2**64, -(2**63) - 1]), st.just(0)),
    near_ties(),
)


def varint(number):
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True)


@settings(max_examples=150)
@given(st.lists(decimals, min_size=20, max_size=20), st.sampled_from([*FLOATS, *FLOATS, *INTEGERS]))
def test_decimals_and_varints_are_rounded_correctly_or_refused(numbers, dtype):
    for kind in ("decimal", "varint"):
        scales = [(m, scale if kind == "decimal" else 0) for m, scale in numbers]
        cells = [Raw((int32(s) if kind == "decimal" else b"") + varint(m)) for m, s in scales]
        wanted = [nearest(Fraction(m) / Fraction(10) ** scale, dtype) for m, scale in scales]
        good = [
            (own, number) for own, number in zip(cells, wanted, strict=True) if number is not None
        ]
        found = read(kind, [own for own, _ in good], Column("x", dtype=dtype))
        assert found.tolist() == [number for _, number in good]
        if None in wanted:
            with pytest.raises(DataError, match=f"{dtype} cannot hold.*wider"):
                read(kind, [cells[wanted.index(None)]], Column("x", dtype=dtype))


def test_decimals_in_a_stack_a_list_and_a_map_and_with_absurd_scales():
    price = Decimal("19.99")
    assert read("decimal", [price], Stack(["x", "c"], dtype="float64")).tolist() == [[19.99, 0]]
    assert read(cql("list", "decimal"), [[price]], Column("x", dtype="float64")).tolist() == [
        [19.99]
    ]
    keyed = Column("x", keys=["a"], dtype="float64")
    assert read(cql("map", "text", "decimal"), [{"a": price}], keyed).tolist() == [[19.99]]
    tiny, zero = Raw(int32(2**31 - 1) + b"\1"), Raw(int32(-(2**31)) + b"\0")
    assert read("decimal", [tiny, zero], Column("x", dtype="float32")).tolist() == [0, 0]
    assert read("decimal", [zero], Column("x", dtype="int64")).tolist() == [0]
    assert read("decimal", [price], "x") == [price]
    assert read("decimal", [price], Column("x", dtype="float64"), arrow=True).to_pylist() == [19.99]


def test_hash_buckets_are_xxh3_at_every_length():
    data = np.random.default_rng(0).bytes(5000)
    blobs = [data[:size] for size in [*range(300), *range(1020, 1030), 2048, 2049, 3137, 5000]]
    found = read("blob", blobs, Column("x", hash_buckets=2**63))
    assert found.tolist() == [xxhash.xxh3_64_intdigest(blob) % 2**63 for blob in blobs]
    assert (
        read("int", [7], Column("x", hash_buckets=1000))
        == xxhash.xxh3_64_intdigest(int32(7)) % 1000
    )


STORED = ["bool", "uint8", "int8", "uint16", ">u2", "int16", "uint32", ">i4", "int64", "uint64"]
STORED += ["float16", "float32", ">f4", "float64"]


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("cast", [*FLOATS, *INTEGERS])
def test_a_cast_converts_stored_arrays_or_refuses(stored, cast):
    kind, random = np.dtype(stored), np.random.default_rng(0)
    wild = np.frombuffer(random.bytes(600 * kind.itemsize), kind)
    numbers = np.concatenate([wild, np.arange(300).astype(kind)]).astype(kind)
    numbers = np.arange(900) % 2 == 0 if stored == "bool" else numbers[np.isfinite(numbers)]
    wanted = [nearest(Fraction(number), cast) for number in numbers.tolist()]
    fits = np.array([number is not None for number in wanted])
    entry = Column("x", dtype=stored, cast=cast, ragged=True)
    found = read("blob", [numbers[fits].tobytes(), b""], entry)
    assert (found.values.dtype, found.offsets.tolist()) == (cast, [0, fits.sum(), fits.sum()])
    assert found.values.tolist() == [number for number in wanted if number is not None]
    if not fits.all():
        with pytest.raises(DataError, match=f"{cast} cannot hold.*wider cast="):
            read("blob", [numbers.tobytes()], entry)


WORDS = ["", "a", "bb", "four", "sevenly", "nine long", "a word of seventeen", "é"]
words = st.sampled_from(WORDS)
RECORD = cql("udt", floor="int", words=cql("list", "text"), inner=cql("tuple", "int", "text"))
# A type, its values, and the options that lead to text or to a list of text in it.
PLACES = [
    ("text", words, {}, False),
    (cql("list", "text"), st.lists(words, max_size=5), {}, True),
    (
        RECORD,
        st.tuples(st.just(1), st.none() | st.lists(words, max_size=4), st.none()),
        {"field": "words"},
        True,
    ),
    (
        RECORD,
        st.tuples(st.none(), st.none(), st.none() | st.tuples(st.just(2), st.none() | words)),
        {"field": ["inner", 1]},
        False,
    ),
    (cql("map", "text", "text"), st.dictionaries(words, words), {"keys": ["four", "", "a"]}, False),
]


class UnfitError(Exception):
    pass


def members(cql_type, data):
    try:
        return member_cells(cql_type, data)
    except (MalformedReplyError, ValueError):
        raise UnfitError from None


def code_of(entry, word):
    if entry.hash_buckets:
        return xxhash.xxh3_64_intdigest(word) % entry.hash_buckets
    known = [each.encode() for each in entry.categories]
    if word not in known and entry.unknown is None:
        raise UnfitError
    return known.index(word) if word in known else entry.unknown


def reference(cql_type, data, entry, is_list):
    """One row, with None for each null."""
    for step in {"words": [1], ("inner", 1): [2, 1], None: []}[entry.field]:
        cql_type, data = cql_type.members[step], members(cql_type, data or b"")[step]
    if entry.keys:
        cells = members(cql_type, data) if data else []
        found = dict(zip(cells[::2], cells[1::2], strict=True))
        values = [found.get(key.encode()) for key in entry.keys]
        return [None if word is None else code_of(entry, word) for word in values]
    if not is_list:
        return None if data is None else code_of(entry, data)
    taken = members(cql_type, data)[: entry.truncate] if data else None
    if taken and (None in taken or (isinstance(entry.pad_to, int) and len(taken) > entry.pad_to)):
        raise UnfitError
    return taken and [code_of(entry, word) for word in taken]


def rows_in(batch):
    if isinstance(batch, Masked):
        rows = rows_in(batch.values)
        if batch.valid.ndim == 2:
            return np.where(
                batch.valid, np.array(rows, object).reshape(batch.valid.shape), None
            ).tolist()
        return [row if valid else None for row, valid in zip(rows, batch.valid, strict=True)]
    return [row.tolist() for row in batch.rows()] if isinstance(batch, tuple) else batch.tolist()


@settings(max_examples=700)
@given(st.sampled_from(PLACES), st.sampled_from(["raise", "mask", "skip", "fill"]), st.data())
def test_codes_equal_the_reference_on_whole_and_damaged_cells(place, nulls, data):
    cql_type, values, options, is_list = place
    cql_type = cql(cql_type) if isinstance(cql_type, str) else cql_type
    codings = [
        {"hash_buckets": 97},
        {"categories": WORDS[::-1]},
        {"categories": WORDS[1:4], "unknown": -1},
        {"categories": WORDS[1:]},
    ]
    options = options | data.draw(st.sampled_from(codings))
    if is_list:
        options |= data.draw(
            st.sampled_from(
                [{"ragged": True}, {"pad_to": 4}, {"pad_to": "longest", "pad_value": -5}]
            )
        )
        options |= {"truncate": data.draw(st.sampled_from([None, 1, 3]))}
    filling = [77] if is_list else 77
    entry = Column("x", **options, **({"fill": filling} if nulls == "fill" else {}))
    cells = [encoded(cql_type, v) for v in data.draw(st.lists(st.none() | values, max_size=40))]
    is_damaged = any(cells) and data.draw(st.integers(0, 3)) == 0
    if is_damaged:
        at = data.draw(st.sampled_from([n for n, own in enumerate(cells) if own]))
        cut, byte = data.draw(st.integers(0, len(cells[at]) - 1)), data.draw(st.binary(max_size=1))
        cells[at] = cells[at][:cut] + byte + (cells[at][cut + 1 :] if byte else b"")

    try:
        wanted = [reference(cql_type, own, entry, is_list) for own in cells]
    except UnfitError:
        wanted = None
    try:
        batch = read(
            cql_type,
            [own if own is None else Raw(own) for own in cells],
            entry,
            nulls.replace("fill", "raise"),
        )
    except DataError:
        batch = None
    if wanted is None:  # A part that no option reads may be damaged or unknown without harm.
        assert batch is None or is_damaged or nulls == "skip"
        return
    has_null = [row is None or (entry.keys is not None and None in row) for row in wanted]
    if nulls == "raise" and any(has_null):
        assert batch is None
        return
    if is_damaged and batch is None:  # The decoder also refuses a null key, and a count of -1.
        return
    if nulls == "skip":
        wanted = [row for row, null in zip(wanted, has_null, strict=True) if not null]
    if nulls == "fill":
        wanted = [
            [77 if n is None else n for n in row] if entry.keys else filling if row is None else row
            for row in wanted
        ]
    assert rows_in(batch) == wanted
    if entry.pad_to == "longest":
        padded = batch.values if nulls == "mask" else batch
        assert padded.values.shape[1] == max(padded.lengths, default=0)
        assert (padded.values[~padded.mask] == -5).all()


numbers = st.lists(st.integers(-9, 9), max_size=6).map(lambda own: own[: len(own) // 2 * 2])


@settings(max_examples=200)
@given(
    st.lists(numbers, max_size=40),
    st.sampled_from([None, 1, 2]),
    st.sampled_from(["list", "blob", "cast"]),
    st.sampled_from([{"ragged": True}, {"pad_to": 3}, {"pad_to": "longest", "pad_value": [7, 8]}]),
)
def test_truncation_and_padding_of_items_with_a_shape(rows, truncate, kind, extent):
    options = {
        "list": {},
        "blob": {"dtype": "int16"},
        "cast": {"dtype": "int16", "cast": "float32"},
    }[kind]
    values = rows if kind == "list" else [np.int16(row).tobytes() for row in rows]
    entry = Column("x", shape=2, truncate=truncate, **options, **extent)
    batch = read(cql("list", "int") if kind == "list" else "blob", values, entry)
    assert rows_in(batch) == [np.reshape(row, (-1, 2))[:truncate].tolist() for row in rows]
    if extent.get("pad_to") == "longest":
        assert (batch.values[~batch.mask] == [7, 8]).all()


def test_truncate_alone_gives_a_fixed_shape():
    vector = CqlType("vector", (cql("float"),), 3)
    assert read(vector, [[1, 2, 3]], Column("x", truncate=2)).tolist() == [[1, 2]]
    assert read(cql("list", "int"), [[1, 2], [3, 4, 5]], Column("x", truncate=2)).tolist() == [
        [1, 2],
        [3, 4],
    ]
    assert read("blob", [b"abc"], Column("x", truncate=2)).tolist() == [[97, 98]]
    with pytest.raises(DataError, match=r"1 elements.*only shortens.*pad_to="):
        read(cql("list", "int"), [[1]], Column("x", truncate=2))


def test_each_batch_has_its_own_longest_row():
    source = AppTable(
        {"k": "int", "c": "int", "x": cql("list", "int")}, [(0, n, [1] * n) for n in range(7)], 1, 1
    )
    with served(source) as make:
        table = make(Column("x", pad_to="longest"))
        assert [batch.values.shape for batch in Loader(table, 3)] == [(3, 2), (3, 5), (1, 6)]
        assert [sample.values.shape for sample in Loader(table, None)] == [(n,) for n in range(7)]
        assert table.to_arrow()["x"].to_pylist() == [[1] * n for n in range(7)]


def test_a_map_keeps_the_dtype_of_its_values_and_works_in_arrow():
    kind, rows = cql("map", "int", "smallint"), [{1: 5, 2: 6, 3: 7}, {2: 8}, None]
    found = read(kind, rows, Column("x", keys=[3, 2], fill=[-1, -2]))
    assert (found.dtype, found.tolist()) == ("int16", [[7, 6], [-1, 8], [-1, -2]])
    arrow = read(kind, rows, Column("x", keys=[3, 2]), arrow=True)
    assert arrow.type == pa.list_(pa.int16(), 2)
    assert arrow.to_pylist() == [[7, 6], [None, 8], [None, None]]
    twice = Raw(collection([int32(2), b"\0\1"] * 2, 2))
    with pytest.raises(DataError, match="no value for the key 3"):
        read(kind, [twice], Column("x", keys=[3, 2]))


def test_fields_of_a_user_type_that_has_grown():
    kind = cql("udt", Floor="int", city="text", since="timestamp", scores=cql("list", "float"))
    rows = [(3, "Oslo", 5000, [1, 2]), Raw(cell(int32(4))), None]
    assert read(kind, rows, Column("x", field="floor", fill=0)).tolist() == [3, 4, 0]
    assert read(kind, rows, Column("x", field="city")) == ["Oslo", None, None]
    assert read(kind, rows, Column("x", field="city"), arrow=True).to_pylist() == [
        "Oslo",
        None,
        None,
    ]
    assert read(kind, rows, Column("x", field="scores"), "skip").tolist() == [[1, 2]]
    assert read(kind, rows, Column("x", field="since"), "skip") == np.datetime64(5, "s")
    coded = Column("x", field="city", categories=["?", "Oslo"], fill="?")
    assert read(kind, rows, coded, arrow=True).to_pylist() == [1, 0, 0]


@pytest.mark.parametrize("nulls", ["skip", "mask"])
def test_a_field_whose_first_value_is_null_needs_a_shape(nulls):
    kind = cql("udt", title="text", embedding=cql("list", "float"))
    rows = [None, ("a", None), ("b", [1, 2])]
    with pytest.raises(SchemaError, match=r"'x.embedding'.*null in the first 'x'.*Pass shape="):
        read(kind, rows, Column("x", field="embedding"), nulls)
    assert read(kind, rows, Column("x", field="embedding", shape=2), "skip").tolist() == [[1, 2]]


MAP, TAGS = cql("map", "text", "double"), cql("set", "text")


@pytest.mark.parametrize(
    ("cql_type", "value", "options", "message"),
    [
        ("text", "XX", {"categories": ["DE"]}, r"'x' holds 'XX', which is not among.*unknown=1"),
        (TAGS, {"a", "z"}, {"categories": ["a"], "ragged": True}, r"'x' holds 'z', which is not"),
        (MAP, {"a": 1}, {"keys": ["a", "b"]}, r"'x' has no value for the key 'b'.*fill=0"),
        (RECORD, (None, [], None), {"field": "floor"}, r"field 'floor' of the column 'x' is null"),
        (RECORD, Raw(b"\0\0\0\x09"), {"field": "floor"}, r"'x' has 4 bytes that are no valid"),
        ("decimal", Raw(struct.pack(">i", 1)), {"dtype": "float32"}, "no valid decimal"),
        ("text", "a", {"hash_buckets": 2**40, "dtype": "int8"}, "whose index int8 cannot hold"),
        (cql("list", "int"), [1, 2], {"pad_to": 1}, "truncate=1"),
    ],
)
def test_a_bad_value_is_named_with_its_remedy(cql_type, value, options, message):
    with pytest.raises(DataError, match=message):
        read(cql_type, [value], Column("x", **options))


@pytest.mark.parametrize(
    ("cql_type", "options", "message"),
    [
        ("text", {"categories": {"a", "b"}}, "a list of values, in the order"),
        ("text", {"categories": "ab"}, "a list of values"),
        ("text", {"categories": ["a", "a"]}, "'a' twice"),
        ("text", {"categories": ["a", None]}, "a null.*fill="),
        ("text", {"categories": [1]}, "1 for 'x' is not a valid text"),
        ("text", {"categories": ["a"], "hash_buckets": 2}, "Choose one"),
        ("text", {"unknown": 0}, "without categories="),
        ("text", {"dtype": "int64"}, "categories= or hash_buckets="),
        ("text", {"keys": ["a"]}, "keys= is for maps"),
        ("text", {"field": "a"}, "user types and tuples"),
        ("text", {"pad_to": "max"}, "or 'longest'"),
        ("decimal", {"categories": [1]}, "1.0 and 1.00"),
        ("int", {"truncate": 2}, "truncate=2 needs more"),
        ("blob", {"cast": "int64"}, "Add the dtype="),
        (TAGS, {"ragged": True}, "categories= or hash_buckets="),
        (MAP, {"hash_buckets": 3}, "Add keys="),
        (cql("map", "text", "decimal"), {"keys": ["a"]}, "Add a dtype="),
        (RECORD, {"field": "flor"}, "no field 'flor'.*floor, words, inner"),
    ],
)
def test_options_that_do_not_apply_are_refused(cql_type, options, message):
    with pytest.raises((ConfigError, SchemaError), match=message):
        read(cql_type, [], Column("x", **options))


def test_a_boolean_fill_is_a_category_and_no_index():
    entry = Column("x", categories=[True, False], fill=False)
    assert read("boolean", [True, None, False], entry).tolist() == [0, 1, 1]


def test_a_write_time_in_another_unit_is_refused():
    with pytest.raises(ConfigError, match="in microseconds"):
        WriteTime("x", dtype="datetime64[ms]")


def test_ragged_and_padded_rows_can_be_counted_and_reached():
    torch = pytest.importorskip("torch")
    ragged = Ragged(np.int32([1, 2, 3]), np.array([0, 2, 2, 3]))
    padded = Padded(torch.tensor([[1, 2], [0, 0], [3, 0]]), torch.tensor([2, 0, 1]))
    for batch in (ragged, padded):
        assert (len(batch), batch.row_count, batch.lengths.tolist()) == (2, 3, [2, 0, 1])
        assert [row.tolist() for row in batch.rows()] == [[1, 2], [], [3]]
        assert batch.row(-1).tolist() == [3]
        with pytest.raises(IndexError):
            batch.row(3)
    assert padded.values[padded.mask].tolist() == [1, 2, 3]
    assert [row.tolist() for row in ragged.to_nested().unbind()] == [[1, 2], [], [3]]
    bag = torch.nn.EmbeddingBag.from_pretrained(torch.arange(4.0)[:, None], mode="sum")
    assert bag(*ragged.to_embedding_bag()).tolist() == [[3], [0], [3]]


@given(st.lists(st.integers(0, 2**60 - 1), min_size=1, max_size=5))
@settings(max_examples=20, derandomize=True, deadline=None)
def test_a_timeuuid_gives_its_time(ticks):
    parts = [(t & 0xFFFFFFFF, t >> 32 & 0xFFFF, t >> 48 | 0x1000, 2**63) for t in ticks]
    cells = [Raw(struct.pack(">IHHQ", *each)) for each in parts]
    found = read("timeuuid", cells, Column("x", dtype="datetime64[ms]"))
    start = np.datetime64("1582-10-15", "ms")
    assert list(found) == [start + np.timedelta64(t // 10_000, "ms") for t in ticks]


@pytest.mark.parametrize("damaged", [bytes(16), bytes(6) + b"\x10"])
def test_a_timeuuid_without_a_time_is_refused(damaged):
    with pytest.raises(DataError, match="no valid timeuuid"):
        read("timeuuid", [Raw(damaged)], Column("x", dtype="datetime64[ms]"))


@pytest.mark.parametrize(
    ("cql_type", "options", "words"),
    [
        ("text", {"categories": ["a", "b"]}, r"Column\('x', fill=2\)"),
        ("text", {"hash_buckets": 7}, r"Column\('x', fill=7\)"),
        (cql("set", "text"), {"categories": ["a"]}, r"ragged=True, fill=\[\]"),
        ("text", {"categories": ["a"], "fill": "none"}, "not among the categories.*fill=1"),
    ],
)
def test_the_advice_for_a_null_does_not_make_it_one_of_the_categories(cql_type, options, words):
    with pytest.raises((ConfigError, DataError), match=words):
        read(cql_type, [None], Column("x", **options))


def test_mistakes_with_fields_name_the_way_to_one():
    with pytest.raises(SchemaError, match=r"Column\('x', field='lat'\)"):
        read("int", [1], "x.lat")
    with pytest.raises(ConfigError, match="beside it"):
        Stack(["km", Column("x", field="lat")])
