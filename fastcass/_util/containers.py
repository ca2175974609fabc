"""Arrays that belong together. As named tuples, torch can collate, pin and move them."""

from typing import Any, NamedTuple


class Ragged(NamedTuple):
    """Rows of any length, end to end: row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Padded(NamedTuple):
    """Rows filled up to one length: row `i` is `values[i, : lengths[i]]`."""

    values: Any
    lengths: Any


class Masked(NamedTuple):
    """Rows that may be null. Where `valid` is false, `values` holds zeros or an empty row."""

    values: Any
    valid: Any
