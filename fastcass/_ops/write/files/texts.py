"""Chooses a type for a column of text, and converts the text to it. pyarrow parses each value.

A type is chosen only if it keeps every value. So 007 and +4930123456 stay text, and an integer of
20 digits becomes a varint and not a double.
"""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastcass._cql.types import CqlType
from fastcass._ops.write.series import UnfitError

TIMES = ("date", "timestamp")
INTEGERS = ("tinyint", "smallint", "int", "bigint")
FLOATS = ("float", "double")
STRINGS = ("text", "ascii", "blob")

# These are nulls in a column of any type but text, where NA may well be Namibia.
_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n"]
_NULL = pa.scalar(None, pa.string())
_CODE = r"^[+-]?0[0-9xX]|^\+\d{7,}$|^\d\d+[eE]\d+$"  # It would lose something as a number.
_WORD = r"^\+?\w+(\.\d+)?$"
_HEX = r"^0[xX]([0-9a-fA-F]{2})*$"
_INTEGER, _LONG_INTEGER = r"^[+-]?\d+$", r"^[+-]?\d{16,}(\.0*)?$"
_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
# Numbers and times as spreadsheets show them, such as ($1,234.50) and 1/2/2024 10:30.
_LOCAL_NUMBER = r"^[(+\-\x{2212}\p{Sc} ]*\d[\d.,'\p{Zs}]*[%\p{Sc}]?\)?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOCAL_DAYS = (
    r"\d\d?[./-]\d\d?[./-]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"\d{4}[/-]\d\d?[/-]\d\d?",
    rf"\d\d?[ -]{_MONTH}[ -]\d{{2,4}}",
    rf"{_MONTH} \d\d?, \d{{4}}",
)
_LOCAL_TIME = rf"^({'|'.join(_LOCAL_DAYS)})([ T]\d\d?:\d.*)?$"
_MAX_STRAYS = 2


def choose(texts: Any, decimal: str) -> str:
    """Return the name of the CQL type for a column of CSV. Raise if it is not clear."""
    present = _cleaned(texts, keep_nan=False).drop_null()
    if not len(present) or (_matching(present, _CODE) and _all_match(present, _WORD)):
        return "text"
    if _all_match(present, _INTEGER):
        return "bigint" if _fits(present, "bigint", decimal) else "varint"
    for kind in ("double", "boolean", *TIMES):
        if _fits(present, kind, decimal):
            return kind
    _refuse_if_unclear(present, decimal)
    return "text"


def choose_time(texts: Any) -> str:
    """Return the type for a column of JSON strings: times have no other form there."""
    present = texts.drop_null()
    if not len(present) or not _all_match(present, _LOCAL_TIME):
        return "text"
    for kind in TIMES:
        if _fits(present, kind, "."):
            return kind
    raise _unclear_times(present)


def convert(texts: Any, cql_type: CqlType, decimal: str, *, is_chosen: bool) -> Any:
    """Return the texts as an Arrow array or a list, from which the type can be written.

    `is_chosen` says that `choose` gave the type. A value is then refused if it would lose digits.
    """
    if cql_type.kind in STRINGS:
        return texts.cast(pa.large_binary()) if cql_type.kind == "blob" else texts
    if cql_type.members:
        cells = _cleaned(texts, keep_nan=False).to_pylist()
        return [_from_json(cell, is_exact="decimal" in str(cql_type)) for cell in cells]
    try:
        return _parsed(texts, cql_type.kind, decimal, is_chosen)
    except pa.ArrowInvalid:
        value = _first_misfit(texts, cql_type.kind, decimal, is_chosen)
        raise UnfitError(f"{value!r:.80} does not fit its type, {cql_type}") from None


def is_hex(texts: Any) -> bool:
    """Return whether they are blobs as CQL writes them, such as 0xCAFE."""
    return len(present := texts.drop_null()) > 0 and _all_match(present, _HEX)


def from_hex(texts: Any) -> Any:
    if len(others := texts.filter(pc.invert(pc.match_substring_regex(texts, _HEX)))):
        raise UnfitError(f"{others[0].as_py()!r:.80} is not hexadecimal, as the first rows were")
    return pa.array([text and bytes.fromhex(text[2:]) for text in texts.to_pylist()], pa.binary())


def _parsed(texts: Any, kind: str, decimal: str, is_chosen: bool) -> Any:
    with suppress(pa.ArrowInvalid):  # Most files need no cleaning.
        if kind in (*INTEGERS, *FLOATS, "boolean", *TIMES):
            return _cast(texts, kind, decimal, is_chosen)
    cleaned = _cleaned(texts, keep_nan=kind in FLOATS)
    if kind in INTEGERS:  # pandas saves integers as 5.0 if one of them is missing.
        whole = rf"^\+?(-?\d+)(?:[{decimal}]0*)?$"
        cleaned = pc.replace_substring_regex(cleaned, whole, r"\1")
    return _cast(cleaned, kind, decimal, is_chosen)


def _cast(texts: Any, kind: str, decimal: str, is_chosen: bool) -> Any:
    if is_chosen and kind in ("bigint", "varint", "double") and _matching(texts, _CODE):
        raise pa.ArrowInvalid("a code is no number")
    if kind in INTEGERS and _matching(texts, "[xX]"):
        raise pa.ArrowInvalid("pyarrow would wrap a large hexadecimal number around")
    if decimal == "," and kind in (*FLOATS, "decimal"):
        if pc.match_substring(texts, ".").true_count:
            raise pa.ArrowInvalid("a point may separate thousands")
        texts = pc.replace_substring(texts, ",", ".")
    if kind in FLOATS:
        return _floats(texts, is_chosen)
    if kind == "timestamp":
        return _timestamps(texts)
    simple = dict.fromkeys(INTEGERS, pa.int64()) | {"boolean": pa.bool_(), "date": pa.date32()}
    return texts.cast(simple[kind]) if kind in simple else texts


def _floats(texts: Any, is_chosen: bool) -> Any:
    values = texts.cast(pa.float64())
    is_large = pc.greater_equal(pc.abs(values), 2.0**53)
    if is_large.true_count:
        if _matching(texts.filter(pc.is_inf(values)), r"\d"):
            raise pa.ArrowInvalid("it is out of range")
        large = texts.filter(is_large)
        whole = large.filter(pc.match_substring_regex(large, _LONG_INTEGER)).to_pylist()
        if is_chosen and any(Decimal(text) != float(text) for text in whole):
            raise pa.ArrowInvalid("it would be rounded")
    return values


def _timestamps(texts: Any) -> Any:
    """Nanoseconds come last, since they reach only from the year 1677 to 2262."""
    for unit, zone in (("us", None), ("us", "UTC"), ("ns", None)):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.timestamp(unit, zone))
    return texts.cast(pa.timestamp("ns", "UTC"))


def _fits(texts: Any, kind: str, decimal: str) -> bool:
    try:
        _parsed(texts, kind, decimal, is_chosen=True)
    except pa.ArrowInvalid:
        return False
    return True


def _first_misfit(texts: Any, kind: str, decimal: str, is_chosen: bool) -> object:
    """Return the value that ends the shortest run of texts which fails."""
    good, bad = 0, len(texts)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            _parsed(texts[:middle], kind, decimal, is_chosen)
            good = middle
        except pa.ArrowInvalid:
            bad = middle
    return texts[good].as_py()


def _refuse_if_unclear(present: Any, decimal: str) -> None:
    """Raise for text that is surely meant as numbers or times, but cannot be read as those."""
    if _all_match(present, _LOCAL_TIME):
        raise _unclear_times(present)
    is_dotted = _matching(present, r"\.\d*\.[\d.]*$")  # As addresses and versions are.
    if _all_match(present, _LOCAL_NUMBER) and _matching(present, r"[^\d ]") and not is_dotted:
        example = _first_misfit(present, "double", decimal, is_chosen=True)
        raise UnfitError(
            f"it holds numbers such as {example!r}, which "
            "cannot be read exactly. For a decimal comma, pass decimal=','. Otherwise save them "
            "with no unit and no mark between thousands"
        )
    strays = present.filter(pc.invert(pc.match_substring_regex(present, _NUMBER)))
    if 0 < 2 * len(strays) < len(present) and len(pc.unique(strays)) <= _MAX_STRAYS:
        raise UnfitError(
            f"it holds numbers, but also {strays[0].as_py()!r:.60}. Empty those cells if they "
            "stand for missing values, and remove any row of totals or second header"
        )


def _unclear_times(present: Any) -> UnfitError:
    return UnfitError(
        f"it holds times such as {_first_misfit(present, 'timestamp', '.', is_chosen=True)!r}, "
        "which are not read. Save them as 2024-12-31 or 2024-12-31 23:59:00, all with a zone or "
        "all without"
    )


def _cleaned(texts: Any, *, keep_nan: bool) -> Any:
    """Return the texts without the spaces around them, and with a null for each missing value."""
    trimmed = pc.utf8_trim_whitespace(texts.cast(pa.string()))
    words = pa.array(_MISSING if keep_nan else [*_MISSING, "nan"])
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), words), _NULL, trimmed)


def _from_json(text: str | None, *, is_exact: bool) -> Any:
    try:
        return (
            None if text is None else json.loads(text, parse_float=Decimal if is_exact else float)
        )
    except (ValueError, RecursionError):
        raise UnfitError(f"{text!r:.80} is not JSON, such as [1, 2]") from None


def _matching(texts: Any, pattern: str) -> int:
    return int(pc.match_substring_regex(texts, pattern).true_count)


def _all_match(texts: Any, pattern: str) -> bool:
    return _matching(texts, pattern) == len(texts)
