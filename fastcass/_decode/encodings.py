"""The form of a `Column` whose options encode its values: as codes, by keys, or by a cast."""

from collections.abc import Iterable
from numbers import Number
from typing import Any

from fastcass._cql.foreign import is_null
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.ordering import sort_key
from fastcass._cql.values import encode_values
from fastcass._decode.forms import BIG_NUMBERS, Form, form_of, refusal
from fastcass._decode.outputs import storage_dtype
from fastcass._native.decoder import MAX_KEYS, Vocabulary
from fastcass._spec.columns import UNSET, Column, is_coded, native_name
from fastcass.errors import ConfigError

_STRINGS = ("text", "ascii", "blob")  # Only in these is a cell of no bytes a value.


def entry_form(entry: Column, spec: ColumnSpec) -> Form | None:
    """Return the form that `entry` gives the column, or None if it becomes Python values."""
    if entry.keys is not None:
        return _map_form(entry, entry.keys, spec)
    if is_coded(entry):
        return _coded_form(entry, spec)
    if spec.type.kind != "blob":
        return form_of(spec, entry.cast or entry.dtype)
    has_items = entry.ragged or entry.pad_to or entry.truncate
    stored = entry.dtype or ("uint8" if has_items else None)
    if entry.cast is None or (stored and native_name(stored) == native_name(entry.cast)):
        return form_of(spec, stored)
    if entry.dtype is None:
        raise refusal(spec, "cast= needs to know what is stored. Add the dtype= that was written.")
    numbers = storage_dtype(entry.dtype)
    source = "int64" if numbers.kind in "mM" else native_name(entry.dtype)
    details = {"takes_empty": True, "is_swapped": not numbers.isnative}
    return Form("cast", source, source, None, details)


def array_dtype(entry: Column, form: Form) -> str:
    chosen = None if form.encoding == "raw" else entry.cast or entry.dtype
    return native_name(chosen or form.dtype)


def fill_of(entry: Column) -> Any:
    """Return the entry's `fill`. One of its categories, unless it is a number, gives its index."""
    categories = tuple(entry.categories or ())
    is_number = isinstance(entry.fill, Number) and not isinstance(entry.fill, bool)
    if categories and isinstance(entry.fill, str) and entry.fill not in categories:
        raise ConfigError(
            f"fill={entry.fill!r} is not among the categories of the column {entry.name!r}. Add it "
            f"to them, or give an index, as in fill={len(categories)}."
        )
    if entry.fill is UNSET or is_number or entry.fill not in categories:
        return entry.fill
    return categories.index(entry.fill)


def _coded_form(entry: Column, spec: ColumnSpec) -> Form:
    if spec.type.kind in ("list", "set"):
        element = _coded_element(entry, spec._replace(type=spec.type.members[0]))
        return Form("listed", element.source, "int64", None, _as_element(element))
    return _coded_element(entry, spec)


def _coded_element(entry: Column, spec: ColumnSpec) -> Form:
    option = "hash_buckets=" if entry.categories is None else "categories="
    if spec.type.kind in ("map", "vector", "list", "set"):
        remedy = "Add keys=, and it applies to their values" if spec.type.kind == "map" else ""
        raise refusal(
            spec, f"{option} is for single values, lists and sets. {remedy or 'Remove it'}."
        )
    details: dict[str, Any] = {"takes_empty": spec.type.kind in _STRINGS}
    if entry.categories is None:
        return Form("single", "hashed", "int64", (), details | {"buckets": entry.hash_buckets})
    cells = _cells(entry.categories, spec, "categories")
    details |= {"categories": Vocabulary(cells.items()), "unknown": entry.unknown}
    return Form("single", "category", "int64", (), details)


def _map_form(entry: Column, keys: Iterable[Any], spec: ColumnSpec) -> Form:
    if spec.type.kind != "map":
        remedy = "Take a field with field=" if spec.type.kind in ("udt", "tuple") else "Remove it"
        raise refusal(spec, f"keys= is for maps. {remedy}.")
    key_type, value_type = spec.type.members
    cells = _cells(keys, spec._replace(type=key_type), "keys")
    if len(cells) > MAX_KEYS:
        raise refusal(spec, f"keys= has {len(cells):,} keys. Give at most {MAX_KEYS:,}.")
    values, dtype = spec._replace(type=value_type), entry.cast or entry.dtype
    value = _coded_element(entry, values) if is_coded(entry) else form_of(values, dtype)
    if value is None or value.shape != ():
        remedy = "Add categories= or hash_buckets=, or read the map without keys="
        if value_type.kind in BIG_NUMBERS:
            remedy = "Add a dtype=, such as 'float32'"
        raise refusal(spec, f"keys= gives an array, and its values are no numbers. {remedy}.")
    known = Vocabulary(sorted(cells.items(), key=lambda word: sort_key(key_type, word[0])))
    details = _as_element(value) | {"keys": known}
    return Form("mapped", value.source, value.dtype, (len(cells),), details)


def _as_element(single: Form) -> dict[str, Any]:
    """Return the details of a container whose elements have the form `single`."""
    details = dict(single.details)
    details["takes_empty_element"] = details.pop("takes_empty", False)
    return details


def _cells(values: Iterable[Any], spec: ColumnSpec, option: str) -> dict[bytes, int]:
    """Return the index of each value by its CQL bytes, which is how the decoder compares it."""
    if spec.type.holds("decimal"):
        raise refusal(
            spec, f"1.0 and 1.00 would be different {option}. Read the numbers, with dtype=."
        )
    listed, cells = list(values), dict[bytes, int]()
    if any(is_null(value, nan_is_null=False) for value in listed):
        raise ConfigError(
            f"{option}= of the column {spec.name!r} holds a null. Leave it out, and say what a "
            "null becomes with fill=."
        )
    for index, cell in enumerate(encode_values(spec, listed, option)):
        if cells.setdefault(cell, index) != index:
            raise ConfigError(
                f"{option}= of the column {spec.name!r} holds {listed[index]!r} twice. Give each "
                "value once."
            )
    return cells
