"""The options that turn an application's columns into arrays, as a sample suggests them."""

from typing import Any

from fastcass._cql.cells import member_cells
from fastcass._cql.types import CqlType
from fastcass._cql.values import decode_value
from fastcass._decode.forms import BIG_NUMBERS, NUMBER_DTYPES

_MAX_LISTED = 32  # Values that a program spells out.
_MAX_WORD_BYTES = 64  # Longer text is prose, which a tokenizer wants as it is.
_MIN_REPEATS = 4  # Text with fewer rows for each value is no category.
_BUCKETS = 1 << 16
_TEXTS = ("text", "ascii")
_PLAIN_KEYS = (*_TEXTS, "tinyint", "smallint", "int", "bigint")


def encoding_for(cql_type: CqlType, cells: list[bytes]) -> dict[str, Any]:
    """Return options of `Column` for these cells, or none if they had better stay Python values."""
    kind, members = cql_type.kind, cql_type.members
    if kind in BIG_NUMBERS:
        return {"dtype": "float64"}
    if kind in _TEXTS:
        is_repeated = len(cells) >= _MIN_REPEATS * len(set(cells))
        return _codes(cql_type, cells) if is_repeated else {}
    if kind not in ("list", "set", "map"):
        return {}
    parts = [part or b"" for cell in cells if cell for part in member_cells(cql_type, cell)]
    if kind == "map":
        return _keys(members[0], members[1], parts[::2])
    found = encoding_for(members[0], []) if members[0].kind in BIG_NUMBERS else {}
    found = _codes(members[0], parts) if members[0].kind in _TEXTS else found
    return found and found | {"ragged": True}


def _codes(text: CqlType, cells: list[bytes]) -> dict[str, Any]:
    words = sorted(set(cells))
    if not words or max(map(len, words)) > _MAX_WORD_BYTES:
        return {}
    if len(words) > _MAX_LISTED:
        return {"hash_buckets": _BUCKETS}
    return {"categories": [decode_value(text, word) for word in words], "unknown": len(words)}


def _keys(key: CqlType, value: CqlType, cells: list[bytes]) -> dict[str, Any]:
    keys = set(cells)
    is_numeric = value.kind in (*NUMBER_DTYPES, *BIG_NUMBERS)
    if not (is_numeric and key.kind in _PLAIN_KEYS and 0 < len(keys) <= _MAX_LISTED):
        return {}
    dtype = {} if value.kind in ("float", "double") else {"dtype": "float64"}  # It must hold a NaN.
    listed = sorted(decode_value(key, cell) for cell in keys)
    return {"keys": listed, **dtype, "fill": float("nan")}
