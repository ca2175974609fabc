"""The entries of `Table(columns=...)`, and the shape of the batch that mirrors them."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from enum import Enum
from typing import Any, Literal

import numpy as np

from fastcass._cql.foreign import elements_of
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
_INT64 = 2**63
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxtuple = 20


@suggests_keywords
@dataclass(frozen=True, repr=False)
class Column:
    """One column, and the array that it becomes.

    Args:
        name: The column's name.
        dtype: A NumPy or torch dtype, or its name. Numbers are cast to it, and so are decimals and
            varints. For a blob, it is the dtype of the array whose `tobytes()` was stored.
        shape: The shape of one row of a list, vector or blob. Left out, it is flat, and as long as
            the table's first value. With `ragged`, `pad_to` or `truncate`, it is that of each item.
        fill: What a null becomes: a number, or an array of one row's shape. With `ragged` or
            `pad_to`, it is a row of any length, such as `[]`.
        ragged: Give the rows of a list, set or blob end to end, as `Ragged(values, offsets)`.
        pad_to: Fill them up to this many items, as `Padded(values, lengths)`. `"longest"` fills
            them up to the longest row of each batch.
        pad_value: What they are filled up with.
        truncate: Take only so many items from the start of each row.
        cast: The dtype to which the numbers in a blob are converted.
        categories: Give each value's index in this list. In a list, a set or a map, each element's.
        unknown: The index of a value outside `categories`. Left out, such a value is an error.
        hash_buckets: Give the XXH3-64 of each value's CQL bytes, modulo this number.
        keys: Give a map's values for these keys, side by side. A key that a row lacks is a null.
        field: Take this field of a user type, or the member of a tuple with this number, in place
            of the whole. A list of them leads into types that are nested.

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
    pad_to: int | Literal["longest"] | None = None
    pad_value: Any = _DEFAULT_PAD
    truncate: int | None = None
    cast: Any = None
    categories: Iterable[Any] | None = None
    unknown: int | None = None
    hash_buckets: int | None = None
    keys: Iterable[Any] | None = None
    field: str | int | Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        for option in ("dtype", "cast"):
            if (dtype := getattr(self, option)) is not None:
                object.__setattr__(self, option, _dtype_name(dtype, self.name, option))
        object.__setattr__(self, "fill", _frozen(self.fill))
        object.__setattr__(self, "pad_value", _frozen(self.pad_value))
        parsers: dict[str, Callable[[Any], object]] = {
            "shape": parsing.optional(_shape),
            "ragged": parsing.flag,
            "pad_to": parsing.optional(_pad_to),
            "truncate": parsing.optional(parsing.integer(1)),
            "categories": parsing.optional(_values),
            "unknown": parsing.optional(parsing.integer(-_INT64, _INT64 - 1)),
            "hash_buckets": parsing.optional(parsing.integer(1, _INT64)),
            "keys": parsing.optional(_values),
            "field": parsing.optional(_field),
        }
        for option, parse in parsers.items():
            parsed = parsing.argument(
                f"Column {self.name!r}: {option}", getattr(self, option), parse
            )
            object.__setattr__(self, option, parsed)
        self._check_combination()

    def __repr__(self) -> str:
        given = (f", {name}={_SHORT.repr(value)}" for name, value in self._options().items())
        return f"{type(self).__name__}({self.name!r}{''.join(given)})"

    def _options(self) -> dict[str, Any]:
        """Return those that differ from their defaults."""
        values = ((each, getattr(self, each.name)) for each in fields(self)[1:])
        return {each.name: value for each, value in values if value != each.default}

    def _check_combination(self) -> None:
        given = self._options()
        for one, others in _EXCLUSIVE.items():
            if one in given and (clash := [other for other in others if other in given]):
                raise ConfigError(f"Column {self.name!r} has {one}= and {clash[0]}=. Choose one.")
        for option, needed in (("pad_value", "pad_to"), ("unknown", "categories")):
            if option in given and needed not in given:
                raise ConfigError(
                    f"Column {self.name!r} has {option}= without {needed}=. Add that."
                )


_EXCLUSIVE = {
    "ragged": ("pad_to",),
    "categories": ("hash_buckets",),
    "keys": ("ragged", "pad_to", "truncate"),
}


@dataclass(frozen=True, repr=False, init=False)
class WriteTime(Column):
    """When a column's cell was last written, as `datetime64[us]`. It is null where the cell is.

    For a collection or a user type that is not frozen, it is the latest time of any element. That
    needs Cassandra 5.0.

    Args:
        name: The column, which must be outside the primary key.
        fill: What a null becomes, such as `np.datetime64("NaT")`.
        dtype: `"int64"` gives the microseconds since 1970.

    Example:
        >>> fastcass.Table("shop.samples", fastcass.WriteTime("label")).read().dtype
        dtype('<M8[us]')
    """

    dtype: Any = "datetime64[us]"

    def __init__(self, name: str, *, fill: Any = UNSET, dtype: Any = "datetime64[us]") -> None:
        super().__init__(name, fill=fill, dtype=dtype)
        with suppress(TypeError):  # NumPy does not know bfloat16.
            if (given := np.dtype(self.dtype)).kind in "mM" and given != "datetime64[us]":
                raise ConfigError(
                    f"WriteTime {name!r} is in microseconds, and not {given}. Leave dtype= out, "
                    "and convert the array with astype."
                )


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
            if isinstance(name, Column):
                raise ConfigError(
                    f"A Stack takes only names. Put the Column {name.name!r} beside it in columns=."
                )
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


def is_coded(entry: Column) -> bool:
    return entry.categories is not None or entry.hash_buckets is not None


def takes_whole_values(entry: Column) -> bool:
    """Return whether the array holds the column's own values, and not codes or parts of them."""
    return not is_coded(entry) and entry.keys is None and entry.field is None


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
        if (parts := typed.partition("."))[0] in known and parts[2]:
            remedy = f"For a field of a column, give Column({parts[0]!r}, field={parts[2]!r})."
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


def _dtype_name(dtype: Any, column: str, option: str = "dtype") -> str:
    name = str(dtype).removeprefix("torch.").strip()
    if name.lower() == "bfloat16":
        return "bfloat16"
    try:
        known = np.dtype(name if str(dtype).startswith("torch.") else dtype)
    except (TypeError, ValueError):
        known = None
    if known is None or known.kind not in "biufmM" or known.itemsize > 8:
        raise ConfigError(
            f"{option}={dtype!r} is not valid for the column {column!r}: give a boolean, integer "
            "or float type, such as 'uint8', 'int64' or 'float32'."
        )
    return known.name if known.isnative else known.str


def _shape(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(parsing.integer(0), shape if np.ndim(shape) else [shape]))
    except ValueError:
        raise ValueError("the sizes of one row, without the batch, as in (3, 32, 32)") from None


def _pad_to(size: Any) -> int | str:
    try:
        return "longest" if str(size).strip().lower() == "longest" else parsing.integer(1)(size)
    except ValueError as wanted:
        raise ValueError(f"{wanted}, or 'longest'") from None


def _values(values: Any) -> tuple[Any, ...]:
    """A set is refused, because its order, and so each value's index, differs between runs."""
    try:
        listed = [] if isinstance(values, set | frozenset) else elements_of(values)
    except TypeError:
        listed = []
    if not listed:
        raise ValueError("a list of values, in the order that their indices should have")
    return tuple(listed)


def _field(path: Any) -> str | int | tuple[str | int, ...]:
    steps = tuple(path) if isinstance(path, list | tuple) else (path,)
    if not steps or not all(type(step) in (str, int) for step in steps):
        raise ValueError("a field's name, the number of a tuple's member, or a list of those")
    return steps if len(steps) > 1 else steps[0]


def _frozen(fill: object) -> object:
    if isinstance(fill, np.ndarray):
        fill = fill.tolist()
    return tuple(map(_frozen, fill)) if isinstance(fill, list | tuple) else fill
