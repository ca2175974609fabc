"""Packs batches into chunks in Python, and cuts them apart again in `tf.data`.

A call from TensorFlow into Python costs more than decoding a small batch does, so one call fetches
many. A chunk holds a count of batches of equal shapes, and each of their arrays, stacked along a
new first axis. The values of ragged arrays are concatenated ("joined") instead.
"""

import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fastcass._native.pool import Pool
from fastcass._util.containers import Ragged
from fastcass.errors import DataError
from fastcass.tensorflow._signature import STRINGS_TO_NUMBERS, as_array

_MAX_BATCHES, _MAX_BYTES = 256, 8 << 20
# A slow source gains nothing from large chunks, and would keep a step waiting.
_MAX_SECONDS = 0.05


class _Part:
    """One array of a batch, and the keys that lead to it."""

    def __init__(
        self, keys: tuple[Any, ...], spec: Any, name: str, is_joined: bool = False
    ) -> None:
        self.keys, self.spec, self.name, self.is_joined = keys, spec, name, is_joined
        self.dtype = np.dtype(spec.dtype.as_numpy_dtype)


class Chunks:
    """Packs and cuts the chunks of one signature.

    `is_plain` says that batches come straight from the decoder. They are then known to fit the
    signature, and may be used without a copy.
    """

    def __init__(self, signature: Any, *, is_plain: bool) -> None:
        self._signature, self._is_plain = signature, is_plain
        self._sizes: list[tuple[tuple[Any, ...], int]] = []  # Of each tuple and dict.
        self._parts = list(self._parts_of(signature, (), "batch"))
        self._stacked = [part for part in self._parts if not part.is_joined]
        self._joined = [part for part in self._parts if part.is_joined]
        self._pool = Pool(8 * _MAX_BYTES)  # Some five chunks are in use at a time.

    @property
    def specs(self) -> list[Any]:
        """A chunk's specs: the count, stacked arrays, joined arrays, and where batches start."""
        return [
            tf.TensorSpec([], tf.int64),
            *(tf.TensorSpec([None, *part.spec.shape], part.spec.dtype) for part in self._stacked),
            *(part.spec for part in self._joined),
            *(tf.TensorSpec([None], tf.int64) for _ in self._joined),
        ]

    def end(self) -> list[Any]:
        """Return a chunk of no batches, which marks the end."""
        return [
            np.zeros([size or 0 for size in spec.shape], spec.dtype.as_numpy_dtype)
            for spec in self.specs
        ]

    def pack(self, batches: Iterator[Any]) -> Generator[list[Any], None, None]:
        """Yield chunks of up to 1, 4, 16 and more batches, so that an epoch starts at once."""
        chunk, max_batches = None, 1
        try:
            for batch in batches:
                stacked, joined = self._arrays(batch)
                if chunk and chunk.shapes != [array.shape for array in stacked]:
                    yield chunk.arrays()
                    chunk = None
                if chunk is None:
                    self._check_shapes(self._stacked, stacked)
                    chunk = _ChunkBuilder(stacked, max_batches, self._pool, self._is_plain)
                    max_batches = min(4 * max_batches, _MAX_BATCHES)
                if chunk.add(stacked, joined):
                    yield chunk.arrays()
                    chunk = None
        except Exception:
            if chunk and chunk.count:  # Deliver the good batches before the error.
                yield chunk.arrays()
            raise
        if chunk:
            yield chunk.arrays()

    def cut(self, _count: Any, *tensors: Any) -> Any:
        """Return a dataset of a chunk's batches. They are views of it, where alignment allows."""
        stacked, rest = tensors[: len(self._stacked)], tensors[len(self._stacked) :]
        if not rest:
            batches = tf.nest.pack_sequence_as(self._signature, stacked)
            return tf.data.Dataset.from_tensor_slices(batches)
        joined, starts = rest[: len(self._joined)], rest[len(self._joined) :]

        def build(arrays: Any, own_starts: Any) -> Any:
            ragged, leaves = zip(joined, own_starts, strict=True), []
            for spec, array in zip(tf.nest.flatten(self._signature), arrays, strict=True):
                if isinstance(spec, tf.RaggedTensorSpec):
                    values, start = next(ragged)
                    values = values[start : start + array[-1]]
                    array = tf.RaggedTensor.from_row_splits(values, array, validate=False)
                leaves.append(array)
            return tf.nest.pack_sequence_as(self._signature, leaves)

        slices = tf.data.Dataset.from_tensor_slices((stacked, starts))
        return slices.map(tf.autograph.experimental.do_not_convert(build))

    def _parts_of(self, spec: Any, keys: tuple[Any, ...], name: str) -> Iterator[_Part]:
        """Yield the arrays of `spec` in the order of `tf.nest.flatten`, and fill `_sizes`."""
        if isinstance(spec, Mapping | tuple):
            self._sizes.append((keys, len(spec)))
            for key in sorted(spec) if isinstance(spec, Mapping) else range(len(spec)):
                yield from self._parts_of(spec[key], (*keys, key), f"{name}[{key!r}]")
        elif isinstance(spec, tf.RaggedTensorSpec):
            rows, _, *item = spec.shape
            offsets = tf.TensorSpec([None if rows is None else rows + 1], tf.int64)
            yield _Part((*keys, Ragged._fields.index("offsets")), offsets, f"{name}.offsets")
            values = tf.TensorSpec([None, *item], spec.dtype)
            yield _Part(
                (*keys, Ragged._fields.index("values")), values, f"{name}.values", is_joined=True
            )
        else:
            yield _Part(keys, spec, name)

    def _arrays(self, batch: Any) -> tuple[list[Any], list[Any]]:
        """Check and convert a batch, and return its arrays to stack and its arrays to join."""
        try:
            fits = self._is_plain or all(len(_at(batch, keys)) == n for keys, n in self._sizes)
            values = [_at(batch, part.keys) for part in self._parts]
        except (LookupError, TypeError):
            fits = False
        if not fits:
            raise DataError(
                f"A batch does not have the structure of {self._signature}. Let the transform "
                "return that structure every time, or correct output_signature=."
            )
        stacked, joined = list[Any](), list[Any]()
        for part, value in zip(self._parts, values, strict=True):
            (joined if part.is_joined else stacked).append(_converted(value, part))
        if joined:
            self._check_shapes(self._joined, joined)
        return stacked, joined

    def _check_shapes(self, parts: list[_Part], arrays: list[Any]) -> None:
        for part, array in zip(parts, arrays, strict=True):
            if not part.spec.shape.is_compatible_with(array.shape):
                raise DataError(
                    f"{part.name} has the shape {array.shape}, and the dataset's is "
                    f"{part.spec.shape}. Pass output_signature=, with None for sizes that vary."
                )


class _ChunkBuilder:
    """A chunk that is being filled.

    It copies each batch into pooled memory, which is reused once TensorFlow has released it.
    """

    def __init__(self, first: list[Any], max_batches: int, pool: Pool, is_plain: bool) -> None:
        self.shapes, self.count = [array.shape for array in first], 0
        self._capacity = max(min(max_batches, _MAX_BYTES // (sum(a.nbytes for a in first) or 1)), 1)
        self._is_borrowed = is_plain and self._capacity == 1
        self._stacks = [
            array[None] if self._is_borrowed else _empty(self._capacity, array, pool)
            for array in first
        ]
        self._texts = [index for index, array in enumerate(first) if array.dtype == object]
        self._joined: list[list[Any]] = []
        self._varying_bytes, self._deadline = 0, time.monotonic() + _MAX_SECONDS

    def add(self, stacked: list[Any], joined: list[Any]) -> bool:
        """Add a batch, and return whether the chunk is now full or due."""
        if not self._is_borrowed:
            for stack, array in zip(self._stacks, stacked, strict=True):
                stack[self.count, ...] = array
        for index in self._texts:
            self._varying_bytes += sum(map(len, stacked[index].flat))
        if joined:
            self._joined.append([array.copy() for array in joined])
            self._varying_bytes += sum(array.nbytes for array in joined)
        self.count += 1
        is_full = self.count == self._capacity or self._varying_bytes >= _MAX_BYTES
        return is_full or time.monotonic() > self._deadline

    def arrays(self) -> list[Any]:
        columns = list(zip(*self._joined, strict=True))
        return [
            np.int64(self.count),
            *(stack[: self.count] for stack in self._stacks),
            *(np.concatenate(column) for column in columns),
            *(np.cumsum([0, *map(len, column[:-1])], dtype=np.int64) for column in columns),
        ]


def _empty(count: int, like: Any, pool: Pool) -> Any:
    shape = (count, *like.shape)
    if like.dtype == object:
        return np.empty(shape, object)
    lease: Any = pool.take(count * like.nbytes)
    return np.ndarray(shape, like.dtype, lease)


def _at(batch: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        batch = batch[key]
    return batch


def _converted(value: Any, part: _Part) -> Any:
    array, dtype = as_array(value), part.dtype
    if array.dtype != dtype:
        if dtype.kind == "O" or not np.can_cast(array.dtype, dtype):
            raise DataError(
                f"{part.name} is {array.dtype}, and the dataset's is {part.spec.dtype.name}. Cast "
                "it with Column(dtype=) or in the transform, or correct output_signature=."
            )
        return array.astype(dtype)
    if dtype.kind == "O" and array.size and isinstance(array.flat[0], list):
        raise DataError(
            f"{part.name} holds lists of different lengths, which no tensor can. "
            f"{STRINGS_TO_NUMBERS}"
        )
    if dtype.kind == "O" and None in array.ravel().tolist():
        raise DataError(
            f"{part.name} holds a null, which a tf.string cannot. Give its column a value for "
            "nulls, as in fastcass.Column(name, fill='')."
        )
    return array
