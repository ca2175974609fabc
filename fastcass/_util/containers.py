"""Pairs of arrays for one column. As named tuples, torch can collate, pin and move them."""

from typing import Any, NamedTuple


class Ragged(NamedTuple):
    """Rows of any length, concatenated: row `i` is `values[offsets[i] : offsets[i + 1]]`.

    Example:
        >>> rows = fastcass.Ragged(np.array([1, 2, 3]), offsets=np.array([0, 2, 2, 3]))
        >>> [rows.values[rows.offsets[i] : rows.offsets[i + 1]].tolist() for i in range(3)]
        [[1, 2], [], [3]]
    """

    values: Any
    offsets: Any


class Padded(NamedTuple):
    """Rows padded to one length: row `i` is `values[i, : lengths[i]]`.

    Example:
        >>> rows = fastcass.Padded(np.array([[1, 2], [3, 0]]), lengths=np.array([2, 1]))
        >>> rows.values[1, : rows.lengths[1]].tolist()
        [3]
    """

    values: Any
    lengths: Any


class Masked(NamedTuple):
    """Rows that may be null. Where `valid` is false, `values` holds zeros or an empty row.

    Example:
        >>> rows = fastcass.Masked(np.array([7, 0, 9]), valid=np.array([True, False, True]))
        >>> rows.values[rows.valid].tolist()
        [7, 9]
    """

    values: Any
    valid: Any
