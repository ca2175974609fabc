"""What `write` records in a table's comment, and how that becomes the defaults of its columns.

The comment is JSON: `{"fastcass": 1, "columns": {name: {"type": "blob", "dtype": ...}}}`. Beside
its CQL type, a column has the `Column` options that give back the array that was written. One that
needs none is left out.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fastcass._spec.columns import Column, DefaultPad, Stack, native_name, takes_whole_values
from fastcass.errors import SchemaError

FORMAT = 1
_NEWEST_FORMAT = 2  # That of a packed table, which keeps this record in its manifest.

_OPTIONS = {"dtype": None, "shape": None, "ragged": False, "pad_to": None, "pad_value": 0}


class Recorded(NamedTuple):
    type: str  # As in CQL.
    column: Column


def make_comment(columns: Mapping[str, Recorded]) -> str:
    described = {
        name: {"type": cql_type} | _options(column)
        for name, (cql_type, column) in columns.items()
        if column.dtype
    }
    return json.dumps({"fastcass": FORMAT, "columns": described}, separators=(",", ":"))


def read_comment(comment: str, types: Mapping[str, str], table: object) -> dict[str, Recorded]:
    """Return what `write` recorded for each column that still has the recorded type.

    The result is empty if fastcass did not write the comment.
    """
    try:
        record = json.loads(comment)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(record, dict) or type(record.get("fastcass")) is not int:
        return {}
    if record["fastcass"] > _NEWEST_FORMAT:
        raise SchemaError(
            f"{table} was written by a newer fastcass: its comment has format "
            f"{record['fastcass']}, and this version reads up to {_NEWEST_FORMAT}. Upgrade "
            "fastcass."
        )
    try:
        return {
            name: Recorded(types[name], Column(name, **{k: o[k] for k in _OPTIONS if k in o}))
            for name, o in record["columns"].items()
            if types.get(name) == o["type"]
        }
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise SchemaError(
            f"The comment of {table}, where fastcass recorded dtypes and shapes, is damaged "
            f"({error!r}). Restore it, or clear it and give each Column its dtype= and shape=."
        ) from None


def with_defaults(entry: Column | Stack, recorded: Recorded | None) -> Column | Stack:
    """`entry`, with what it leaves open taken from the record."""
    if recorded is None or isinstance(entry, Stack) or not takes_whole_values(entry):
        return entry
    stored = recorded.column
    if recorded.type != "blob":
        return replace(entry, dtype=entry.dtype or stored.dtype)
    if entry.dtype and native_name(entry.dtype) != native_name(stored.dtype):
        if entry.shape is None:  # The user means a cast, but the bytes would be reinterpreted.
            raise SchemaError(
                f"The column {stored.name!r} holds the bytes of {native_name(stored.dtype)} "
                f"arrays, which dtype={entry.dtype!r} would not convert. Write cast= in its place "
                "to convert them, or add shape= to take the same bytes as that dtype."
            )
        return entry
    options: dict[str, Any] = {"dtype": stored.dtype}
    if entry.shape is None:
        options["shape"] = shape = stored.shape
        if not (entry.ragged or entry.pad_to):
            options |= {key: getattr(stored, key) for key in ("ragged", "pad_to", "pad_value")}
        has_items = entry.ragged or entry.pad_to or entry.truncate
        if has_items and isinstance(shape, tuple) and not (stored.ragged or stored.pad_to):
            options["shape"] = shape[1:]  # The first axis counts the items.
    if entry.pad_to and isinstance(entry.pad_value, DefaultPad):
        options["pad_value"] = stored.pad_value
    return replace(entry, **options)


def spelled_out(column: Column) -> str:
    """Return the code that reads a column which the comment does not describe."""
    options = "".join(f", {key}={value!r}" for key, value in _options(column).items())
    return f"Column({column.name!r}{options})"


def _options(column: Column) -> dict[str, Any]:
    return {
        key: value for key, unset in _OPTIONS.items() if (value := getattr(column, key)) != unset
    }
