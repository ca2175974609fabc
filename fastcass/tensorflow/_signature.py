"""The specs of a loader's batches: from the table's format, from a first batch, or as given."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from fastcass._decode.base import Placement
from fastcass._decode.encodings import entry_form
from fastcass._decode.forms import refusal
from fastcass._decode.projection import Projection
from fastcass._decode.slabs import NumpySlabs
from fastcass._loader import Loader
from fastcass._spec.columns import Column
from fastcass._spec.stages import Partitions, Sequences
from fastcass._util.containers import Ragged
from fastcass.errors import ConfigError, DataError, SchemaError

_STRINGS = ("text", "ascii", "blob")
_NOTHING = object()
STRINGS_TO_NUMBERS = (
    "Turn the strings into numbers with categories=, hash_buckets= or, for a blob, pad_to=. Or "
    "give the lists one length in a batch_transform=."
)


class TensorSlabs(NumpySlabs):
    """NumPy slabs that also allow bfloat16, through TensorFlow's NumPy dtype for it."""

    def view(self, slab: Any, placement: Placement) -> Any:
        if placement.dtype == "bfloat16":
            storage = np.dtype(tf.bfloat16.as_numpy_dtype)
            placement = placement._replace(dtype="uint16", storage=storage)
        return super().view(slab, placement)


def tensor_batches(loader: Loader, slabs: TensorSlabs) -> Generator[Any, None, None]:
    """Yield one epoch. No tensor holds a user type or a tuple, so those are collated by field."""
    transforms = replace(loader._runner.transforms, keeps_cells=False)
    return loader._runner.batches(
        loader._shard, slabs, finish=transforms.run if transforms else None
    )


def signature_of_format(loader: Loader) -> Any:
    """Return the specs of batches that no transform changes. It reads no batch."""
    table = loader._runner.handle.open()
    _check_columns(table.projection)
    grouping = table.projection.grouping
    length = [grouping.length] if isinstance(grouping, Sequences) else []
    has_longest = any(getattr(e, "pad_to", 0) == "longest" for e, _ in table.projection.entries)
    empty, axis = TensorSlabs().empty_batch(table.format), _batch_axis(loader)

    def spec(value: Any, _: str) -> Any:
        if isinstance(value, list):
            return tf.TensorSpec([*axis, *length], tf.string)
        if not isinstance(value, Ragged):  # A size of 0 is that of pad_to="longest", which varies.
            sizes = [None if size == 0 and has_longest else size for size in value.shape[1:]]
            return tf.TensorSpec([*axis, *sizes], as_array(value).dtype)
        shape, dtype = [*axis, None, *value.values.shape[1:]], as_array(value.values).dtype
        return tf.RaggedTensorSpec(shape, dtype, 1) if axis else tf.TensorSpec(shape, dtype)

    return _map_leaves(spec, empty)


def signature_of_first_batch(loader: Loader) -> Any:
    """Return the specs of the first batch of a new loader, whose first epoch is still to come."""
    with closing(tensor_batches(loader, TensorSlabs())) as batches:
        first = next(batches, _NOTHING)
    loader.set_epoch(0)
    loader._runner.counter.forget_latest()
    if first is _NOTHING:
        raise DataError(
            f"{loader._runner.data.name} gave no batch from which to learn what the transform "
            "returns. Pass output_signature=."
        )
    axis, grouping = _batch_axis(loader), loader._runner.handle.open().projection.grouping
    rows_may_vary = axis == [None]

    def spec(value: Any, path: str) -> Any:
        array = as_array(value.values if isinstance(value, Ragged) else value)
        dtype = _tensor_dtype(array, path)
        if isinstance(value, Ragged):
            rows = None if rows_may_vary else len(value.offsets) - 1
            return tf.RaggedTensorSpec([rows, None, *array.shape[1:]], dtype, 1)
        varies = rows_may_vary and array.ndim
        return tf.TensorSpec([None, *array.shape[1:]] if varies else array.shape, dtype)

    return _map_leaves(spec, first, nests_strings=bool(axis and grouping))


def checked_signature(signature: Any) -> Any:
    def checked(spec: Any, path: str) -> Any:
        is_ragged = isinstance(spec, tf.RaggedTensorSpec) and spec.ragged_rank == 1
        if not (is_ragged or isinstance(spec, tf.TensorSpec)) or spec.shape.rank is None:
            raise ConfigError(
                f"output_signature has {spec!r} for {path}: give a tf.TensorSpec of known rank or, "
                "for a fastcass.Ragged, a tf.RaggedTensorSpec with ragged_rank=1."
            )
        return spec

    return _map_leaves(checked, signature)


def as_array(value: Any) -> Any:
    """Return `value` as an array that TensorFlow takes.

    Times become int64. Strings stay Python objects, since NumPy's own lose trailing zero bytes.
    """
    if type(value) is not np.ndarray:
        first = value
        while isinstance(first, list) and first:
            first = first[0]
        is_text = isinstance(first, str | bytes | None) or (isinstance(first, list) and not first)
        value = np.asarray(value, object if is_text else None)
    kind = value.dtype.kind
    if kind in "mM":
        return value.view(np.int64)
    return value.astype(object) if kind in "SUT" else value


def _check_columns(projection: Projection) -> None:
    grouping = projection.grouping
    for entry, (selected, *_) in projection.entries:
        if not isinstance(entry, Column):
            continue
        column, is_objects = selected.spec, entry_form(entry, selected.spec) is None
        if is_objects and column.type.kind not in _STRINGS:
            raise refusal(
                column,
                "no tensor can hold it. Leave it out of columns=, or turn it into numbers or text "
                "with transform= or batch_transform=.",
            )
        if is_objects and isinstance(grouping, Partitions):
            raise refusal(
                column,
                f"under {grouping!r} it gives lists of different lengths, which no tensor can "
                f"hold. {STRINGS_TO_NUMBERS}",
            )
        if entry.pad_to == "longest" and isinstance(grouping, Partitions) and not grouping.last:
            raise refusal(
                column,
                f"under {grouping!r} it is a tf.RaggedTensor, whose rows need one width in all "
                "batches. Give it a fixed pad_to= in place of 'longest'.",
            )


def _batch_axis(loader: Loader) -> list[int | None]:
    options = loader._runner.options
    if options.batch_size is None:
        return []
    return [options.batch_size if options.drop_last or options.steps_per_epoch else None]


def _tensor_dtype(array: Any, path: str) -> Any:
    if array.dtype != object:
        return tf.as_dtype(array.dtype)
    for value in array.flat:
        if not isinstance(value, str | bytes):
            raise SchemaError(
                f"{path} holds a {type(value).__name__}, which no tensor can. Let the transform "
                "return arrays, numbers, str or bytes."
            )
    return tf.string


def _map_leaves(
    change: Callable[[Any, str], Any], value: Any, path: str = "batch", nests_strings: bool = False
) -> Any:
    """Apply `change` to each leaf and its path.

    `tf.data` has no lists, so a list of arrays becomes a tuple. A list of values is a leaf. With
    `nests_strings`, so is a list of lists of strings, as a batch of samples of several rows has.
    """
    inner = partial(_map_leaves, change, nests_strings=nests_strings)
    if isinstance(value, Mapping):
        return {key: inner(part, f"{path}[{key!r}]") for key, part in value.items()}
    is_structure = isinstance(value, list) and value and _is_structure_or_array(value[0])
    if is_structure and not (nests_strings and all(map(_is_strings, value))):
        value = tuple(value)
    if not isinstance(value, tuple) or isinstance(value, Ragged):
        return change(value, path)
    parts = [inner(part, f"{path}[{index}]") for index, part in enumerate(value)]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str | bytes | None) for each in value)


def _is_structure_or_array(value: Any) -> bool:
    return isinstance(value, Mapping | tuple | list | np.ndarray | tf.Tensor | tf.TypeSpec)
