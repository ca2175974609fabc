"""The entries of `Table(columns=...)`, and the shape of the batch that mirrors them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any

import numpy as np

from fastcass._util import parsing
from fastcass._util.suggest import suggest, suggests_keywords
from fastcass.errors import ConfigError, SchemaError


class Unset(Enum):
    """The default of `fill`. As a member of an enum, it is still itself after pickling."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "<no fill>"


UNSET = Unset.UNSET


class DefaultPad(int):
    """The default of `pad_value`: a zero that gives way to the value that `write` recorded."""


_DEFAULT_PAD = DefaultPad()


@suggests_keywords
@dataclass(frozen=True)
class Column:
    """One column, and the array that it becomes.

    Args:
        name: The column's name.
        dtype: A NumPy or torch dtype, or its name. Numbers are cast to it. For a blob, it is the
            dtype of the array whose `tobytes()` was stored.
        shape: The shape of one row of a list, vector or blob. Left out, it is flat, and as long as
            the table's first value. With `ragged` or `pad_to`, it is that of each item of a row.
        fill: What a null becomes: a number, or an array of one row's shape. With `ragged` or
            `pad_to`, it is a row of any length, such as `[]`.
        ragged: Give the rows of a list, set or blob end to end, as `Ragged(values, offsets)`.
        pad_to: Fill them up to this many items, as `Padded(values, lengths)`.
        pad_value: What they are filled up with.

    Example:
        >>> image = fastcass.Column("features", dtype="float16", shape=(8, 8))
        >>> images = fastcass.Table("shop.samples", image).read()
        >>> images.dtype, images.shape
        (dtype('float16'), (600, 8, 8))
    """

    name: str
    _: KW_ONLY
    dtype: Any = None
    shape: int | Sequence[int] | None = None
    fill: Any = UNSET
    ragged: bool = False
    pad_to: int | None = None
    pad_value: Any = _DEFAULT_PAD

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _dtype_name(self.dtype, self.name))
        if self.shape is not None:
            shape = parsing.argument(f"Column {self.name!r}: shape", self.shape, _shape)
            object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "fill", _frozen(self.fill))
        object.__setattr__(self, "pad_value", _frozen(self.pad_value))
        ragged = parsing.argument(f"Column {self.name!r}: ragged", self.ragged, parsing.flag)
        object.__setattr__(self, "ragged", ragged)
        if self.pad_to is not None:
            size = parsing.argument(
                f"Column {self.name!r}: pad_to", self.pad_to, parsing.integer(1)
            )
            object.__setattr__(self, "pad_to", size)
            if ragged:
                raise ConfigError(f"Column {self.name!r} has ragged= and pad_to=. Choose one.")
        elif self.pad_value != 0:
            raise ConfigError(f"Column {self.name!r} has pad_value= without pad_to=. Add that.")


@suggests_keywords
@dataclass(frozen=True)
class Stack:
    """Many scalar columns, decoded side by side into one `(rows, len(names))` matrix.

    Args:
        names: The columns, from left to right.
        dtype: The matrix's dtype, to which each column is cast.
        fill: What a null becomes: one number, or one for each column.

    Example:
        >>> fastcass.Table("shop.samples", fastcass.Stack(["id", "label"])).read().shape
        (600, 2)
    """

    names: Iterable[str]
    _: KW_ONLY
    dtype: Any = "float32"
    fill: Any = UNSET

    def __post_init__(self) -> None:
        many = isinstance(self.names, Iterable) and not isinstance(
            self.names, str | set | frozenset
        )
        names = tuple(self.names) if many else ()
        if not names:
            raise ConfigError(f"Stack({self.names!r}) is not valid: give a list of column names.")
        for name in names:
            _check_name(name)
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "dtype", _dtype_name(self.dtype or "float32", names[0]))
        object.__setattr__(self, "fill", _frozen(self.fill))


Entry = str | Column | Stack
Columns = Entry | Sequence[Entry] | Mapping[Any, Entry] | None
Batch = (
    Any  # Its structure follows the user's `columns` and transforms, so no type can describe it.
)
Builder = Callable[[Sequence[object]], Batch]  # Puts one value for each entry into that structure.


def checked_columns(columns: object) -> Columns:
    """Return a copy of `columns` that later changes to the original do not reach."""
    if columns is None:
        return None
    copy: Any = columns
    if isinstance(columns, Mapping):
        copy = dict(columns)
    elif isinstance(columns, Iterable) and not isinstance(columns, str | bytes | set | frozenset):
        copy = tuple(columns)
    if not flatten(copy, ())[0]:
        raise ConfigError("columns is empty: name some columns, or pass None for all of them.")
    return copy  # type: ignore[no-any-return]


def flatten(columns: Columns, every_name: Sequence[str]) -> tuple[list[Column | Stack], Builder]:
    """Return the entries of `columns`, and a function that puts their values back in its shape."""
    if columns is None:
        columns = {name: name for name in every_name}
    if isinstance(columns, dict):
        keys = tuple(columns)
        return [*map(_entry, columns.values())], lambda values: dict(zip(keys, values, strict=True))
    if isinstance(columns, tuple):
        return [*map(_entry, columns)], tuple
    return [_entry(columns)], lambda values: values[0]


def names_of(entry: Column | Stack) -> Iterable[str]:
    return entry.names if isinstance(entry, Stack) else (entry.name,)


def native_name(dtype: str) -> str:
    """Return a dtype's name without its byte order."""
    return dtype if dtype == "bfloat16" else np.dtype(dtype).name


def match_name(name: str, known: Sequence[str], table: object) -> str:
    """Return the table's own spelling: the exact name, or the only one that differs in case."""
    if name in known:
        return name
    typed = name.strip()
    if len(typed) > 2 and typed[0] == typed[-1] == '"':
        alike = [column for column in known if column == typed[1:-1].replace('""', '"')]
    else:
        alike = [column for column in known if column.lower() == typed.lower()]
    if len(alike) > 1:
        choices = " and ".join(map(repr, alike))
        raise SchemaError(f"{table} has the columns {choices}. Spell {name!r} as one of them.")
    if not alike:
        remedy = "Give several columns as a list." if "," in name else suggest(name, known)
        raise SchemaError(f"{table} has no column {name!r}. {remedy}")
    return alike[0]


def _entry(entry: object) -> Column | Stack:
    if isinstance(entry, Column | Stack):
        return entry
    if isinstance(entry, str):
        return Column(entry)
    raise ConfigError(
        f"{entry!r} is not valid in columns: give a name, a Column or a Stack, or a list or dict "
        "of those. To make one matrix of several columns, use fastcass.Stack([...])."
    )


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"{name!r} is not a column's name: give a string that is not empty.")


def _dtype_name(dtype: Any, column: str) -> str:
    name = str(dtype).removeprefix("torch.").strip()
    if name.lower() == "bfloat16":
        return "bfloat16"
    try:
        known = np.dtype(name if str(dtype).startswith("torch.") else dtype)
    except (TypeError, ValueError):
        known = None
    if known is None or known.kind not in "biufmM" or known.itemsize > 8:
        raise ConfigError(
            f"dtype={dtype!r} is not valid for the column {column!r}: give a boolean, integer or "
            "float type, such as 'uint8', 'int64' or 'float32'."
        )
    return known.name if known.isnative else known.str


def _shape(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(parsing.integer(0), shape if np.ndim(shape) else [shape]))
    except ValueError:
        raise ValueError("the sizes of one row, without the batch, as in (3, 32, 32)") from None


def _frozen(fill: object) -> object:
    if isinstance(fill, np.ndarray):
        fill = fill.tolist()
    return tuple(map(_frozen, fill)) if isinstance(fill, list | tuple) else fill
