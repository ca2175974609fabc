"""What `filter`, `sample`, `split`, `sequences` and `partitions` record in a table.

A table keeps these stages in the order of the calls. At most one is a grouping. Those before it
act on rows, and those after it on the samples that it makes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, Self

import xxhash

from fastcass._cql.foreign import is_null, plain
from fastcass._plan.splits import Split
from fastcass._spec.columns import Columns, checked_columns, flatten, names_of
from fastcass._util import parsing
from fastcass.errors import ConfigError


@dataclass(frozen=True)
class Filter:
    predicate: Callable[[Any], Any]
    columns: Columns = field(hash=False)  # None takes the table's own.

    @classmethod
    def checked(cls, predicate: object, columns: object) -> Self:
        if isinstance(predicate, str):
            raise ConfigError("filter takes a function of a batch. Give CQL to the Table's where=.")
        function = parsing.argument("predicate", predicate, parsing.function)
        return cls(function, checked_columns(columns))

    def __repr__(self) -> str:
        name = getattr(self.predicate, "__name__", type(self.predicate).__name__)
        return f"filter({name}{'' if self.columns is None else f', {self.columns!r}'})"

    @property
    def identity(self) -> str:
        """A function cannot be compared, so only the columns that it reads are."""
        entries, _ = flatten(self.columns, ())
        names = [name.lower() for entry in entries for name in names_of(entry)]
        return f"filter({', '.join(names)})"


@dataclass(frozen=True)
class Sample:
    rates: tuple[tuple[Any, Fraction], ...]  # For each value of `by`. Without it, only None's.
    by: str | None
    seed: int
    resample: bool

    @classmethod
    def checked(cls, rate: Any, by: object, seed: object, resample: object) -> Self:
        column = parsing.argument("by", by, parsing.optional(parsing.text))
        if hasattr(rate, "items") != (column is not None) or (
            column and all(map(is_null, dict(rate)))
        ):
            raise ConfigError(
                "sample takes one rate, as in sample(0.1), or a rate for each value of a column, "
                "as in sample({0: 0.1, 1: 1.0}, by='label')."
            )
        given: Mapping[Any, object] = rate if column else {None: rate}
        rates = tuple(
            (None if is_null(value) else plain(value), parsing.argument("rate", own, _share))
            for value, own in given.items()
        )
        flag = parsing.argument("resample", resample, parsing.flag)
        return cls(rates, column, parsing.argument("seed", seed, parsing.seed), flag)

    def __repr__(self) -> str:
        rates = {value: float(rate) for value, rate in self.rates}
        given = f"{rates!r}, by={self.by!r}" if self.by else f"{rates[None]}"
        return f"sample({given}, seed={self.seed}{', resample=True' * self.resample})"

    @property
    def identity(self) -> str:
        """A state holds none of a user's values."""
        rates = ", ".join(map(str, sorted(rate for _, rate in self.rates)))
        values = sorted(f"{value!r}: {rate}" for value, rate in self.rates)
        digest = xxhash.xxh32_hexdigest(repr(values).encode())
        by = f" by {self.by.lower()} {digest}" if self.by else ""
        return f"sample({rates}{by}, seed {self.seed}{', resample' * self.resample})"


@dataclass(frozen=True)
class HashSplit:
    """A share of the hashes of the primary key or, with `without`, of the partition key's rest."""

    share: Split
    without: str | None = None

    def __repr__(self) -> str:
        return f"split({self.share!r}, by={'partition' if self.without else 'row'!r})"

    @property
    def identity(self) -> str:
        return repr(self)


@dataclass(frozen=True)
class Sequences:
    length: int
    stride: int
    across: str | None

    def __post_init__(self) -> None:
        size, name = parsing.integer(1, 1 << 24), parsing.optional(parsing.text)
        parsing.normalize(self, length=size, stride=parsing.integer(1, 1 << 40), across=name)

    def __repr__(self) -> str:
        across = f", across={self.across!r}" if self.across else ""
        return f"sequences({self.length}, stride={self.stride}{across})"

    @property
    def identity(self) -> str:
        return repr(self).lower()


@dataclass(frozen=True)
class Partitions:
    last: int | None

    def __post_init__(self) -> None:
        parsing.normalize(self, last=parsing.optional(parsing.integer(1, 1 << 24)))

    def __repr__(self) -> str:
        return f"partitions({f'last={self.last}' if self.last else ''})"

    @property
    def identity(self) -> str:
        return repr(self)


RowRule = Filter | Sample | HashSplit
Grouping = Sequences | Partitions
Stage = RowRule | Grouping


class Stages(NamedTuple):
    """A table's stages, divided at its grouping."""

    on_rows: tuple[RowRule, ...]
    grouping: Grouping | None
    on_samples: tuple[RowRule, ...]

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> Self:
        rules = tuple(stage for stage in stages if not isinstance(stage, Sequences | Partitions))
        for place, stage in enumerate(stages):
            if isinstance(stage, Sequences | Partitions):
                return cls(rules[:place], stage, rules[place:])
        return cls(rules, None, ())

    @property
    def rules(self) -> tuple[RowRule, ...]:
        return self.on_rows + self.on_samples

    @property
    def need_key(self) -> bool:
        return bool(self.grouping) or not all(isinstance(rule, Filter) for rule in self.rules)

    @property
    def vary_by_epoch(self) -> bool:
        return any(isinstance(rule, Sample) and rule.resample for rule in self.rules)


def _share(rate: Any) -> Fraction:
    try:
        share = Fraction(str(float(rate)))
    except (TypeError, ValueError):
        share = Fraction(-1)
    if not 0 <= share <= 1:
        raise ValueError("the share of rows to keep, from 0 to 1")
    return share
