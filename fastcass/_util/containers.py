"""Pairs of arrays for one column. As named tuples, torch can collate, pin and move them."""

from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Rows of any length, concatenated: row `i` is `values[offsets[i] : offsets[i + 1]]`.

    As in any tuple, `len` and `[]` are about the two arrays. `row_count` and `row` are about rows.

    Example:
        >>> ragged = fastcass.Ragged(np.array([1, 2, 3]), offsets=np.array([0, 2, 2, 3]))
        >>> ragged.row_count, [row.tolist() for row in ragged.rows()]
        (3, [[1, 2], [], [3]])
    """

    values: Any
    offsets: Any

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Any:
        return self.offsets[1:] - self.offsets[:-1]

    def row(self, index: int) -> Any:
        """Return a view of one row. A negative index counts from the end."""
        index = range(self.row_count)[index]
        return self.values[int(self.offsets[index]) : int(self.offsets[index + 1])]

    def rows(self) -> list[Any]:
        """Return a view of each row."""
        return [self.values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to_nested(self) -> Any:
        """Return a torch nested tensor of the jagged layout, on the same memory."""
        torch = import_module("torch")
        return torch.nested.nested_tensor_from_jagged(*map(torch.as_tensor, self))

    def to_embedding_bag(self) -> tuple[Any, Any]:
        """Return the input of a `torch.nn.EmbeddingBag`: `bag(*tags.to_embedding_bag())`."""
        values, offsets = map(import_module("torch").as_tensor, self)
        return values.long(), offsets[:-1]


class Padded(NamedTuple):
    """Rows padded to one length: row `i` is `values[i, : lengths[i]]`.

    Under `sequences` and `partitions`, a row is a sample: the `Padded` of its own rows.

    Example:
        >>> padded = fastcass.Padded(np.array([[1, 2], [3, 0]]), lengths=np.array([2, 1]))
        >>> padded.row(1).tolist(), padded.mask.tolist()
        ([3], [[True, True], [True, False]])
    """

    values: Any
    lengths: Any

    @property
    def row_count(self) -> int:
        return self.lengths.row_count if self._holds_pairs else len(self.lengths)

    @property
    def mask(self) -> Any:
        """Whether each item is a value, and not padding. It has one axis more than `lengths`."""
        if self._holds_pairs:
            return self.lengths._replace(
                values=Padded(self.values.values, self.lengths.values).mask
            )
        lengths, width = self.lengths, self.values.shape[self.lengths.ndim]
        if isinstance(lengths, np.ndarray | np.generic):
            return np.arange(width) < np.expand_dims(lengths, -1)
        return import_module("torch").arange(width, device=lengths.device) < lengths[..., None]

    def row(self, index: int) -> Any:
        """Return a view of one row without its padding. A negative index counts from the end."""
        if self._holds_pairs:
            return Padded(self.values.row(index), self.lengths.row(index))
        if np.ndim(self.lengths) > 1:
            return Padded(self.values[index], self.lengths[index])
        return self.values[index, : int(self.lengths[index])]

    def rows(self) -> list[Any]:
        """Return a view of each row without its padding."""
        if self._holds_pairs or np.ndim(self.lengths) > 1:
            return [self.row(index) for index in range(self.row_count)]
        return [row[:n] for row, n in zip(self.values, self.lengths.tolist(), strict=True)]

    @property
    def _holds_pairs(self) -> bool:
        """Whether `partitions` has made each of the two arrays a pair."""
        return isinstance(self.lengths, Ragged | Padded)


class Masked(NamedTuple):
    """Rows that may be null. Where `valid` is false, `values` holds zeros or an empty row.

    Example:
        >>> rows = fastcass.Masked(np.array([7, 0, 9]), valid=np.array([True, False, True]))
        >>> rows.values[rows.valid].tolist()
        [7, 9]
    """

    values: Any
    valid: Any
