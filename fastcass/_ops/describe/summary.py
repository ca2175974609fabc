"""What `describe` returns, and how it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastcass._ops.notebook import html_table

_HEADER = (
    "column",
    "type",
    "nulls",
    "minimum",
    "maximum",
    "mean",
    "deviation",
    "lengths",
    "commonest",
)
_SHOWN_VALUES, _SHOWN_WIDTH = 3, 40


class Lengths(NamedTuple):
    minimum: int
    mean: float
    maximum: int


@dataclass(frozen=True)
class Summary:
    """One column of `Table.describe`. What does not apply to its type, or has no value, is None.

    Attributes:
        type: Its CQL type.
        rows: The rows that were read.
        nulls: How many of those are null.
        minimum: The least number or time. For a collection or a stored array, the least element.
        maximum: The greatest.
        mean: The mean of the finite numbers. For a map, a list with that of each of `keys`, which
            suits `fill=`.
        deviation: Their standard deviation, in the same form.
        lengths: The `minimum`, `mean` and `maximum` of the elements in a collection or a stored
            array, or of the bytes in a text or a blob.
        counts: How often the commonest values, or elements, came: up to 10,000, commonest first.
            Floats and decimals are not counted.
        is_complete: Whether `counts` and `keys` have every value. If not, counts are lower bounds.
        fields: The summary of each key of a map, commonest first, or of each field of a user type
            or a tuple.
    """

    type: str
    rows: int
    nulls: int
    minimum: Any = None
    maximum: Any = None
    mean: Any = None
    deviation: Any = None
    lengths: Lengths | None = None
    counts: Mapping[Any, int] = field(default_factory=dict, repr=False)
    is_complete: bool = True
    fields: Mapping[Any, "Summary"] = field(default_factory=dict, repr=False)

    @property
    def commonest(self) -> list[Any]:
        """The values in `counts`, which suit `categories=`."""
        return list(self.counts)

    @property
    def keys(self) -> list[Any]:
        """The keys of a map, which suit `keys=`."""
        return list(self.fields) if self.type.startswith("map<") else []


class Description(dict[str, Summary]):
    """The summaries by column. It prints as a table."""

    def __repr__(self) -> str:
        lines = [_HEADER, *self._lines()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        return html_table(_HEADER, self._lines())

    def _lines(self) -> list[Sequence[str]]:
        return [_line(name, summary) for name, summary in self.items()]


def _line(name: str, summary: Summary) -> Sequence[str]:
    values = summary.keys or summary.commonest
    commonest = ", ".join(map(str, values[:_SHOWN_VALUES]))[:_SHOWN_WIDTH]
    if len(values) > _SHOWN_VALUES:
        commonest += f", ... ({len(values):,}{'' if summary.is_complete else '+'})"
    numbers = (summary.minimum, summary.maximum, summary.mean, summary.deviation)
    lengths = f"{summary.lengths.minimum} to {summary.lengths.maximum}" if summary.lengths else ""
    return name, summary.type, f"{summary.nulls:,}", *map(_number, numbers), lengths, commonest


def _number(value: object) -> str:
    if value is None or isinstance(value, list):
        return ""
    return f"{value:.5g}" if isinstance(value, float) else str(value)
