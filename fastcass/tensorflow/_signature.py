"""The specs of a loader's batches: from the table's layout, from a first batch, or as given."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from fastcass._decode.forms import form_of, refusal
from fastcass._decode.layout import Placement
from fastcass._decode.slabs import NumpySlabs
from fastcass._pipeline.runner import Feed
from fastcass._spec.columns import Column
from fastcass._util.containers import Ragged
from fastcass.errors import ConfigError, DataError, SchemaError

_STRINGS = ("text", "ascii", "blob")
_NOTHING = object()


class TensorSlabs(NumpySlabs):
    """TensorFlow gives NumPy the bfloat16 that it lacks."""

    def view(self, slab: Any, placement: Placement) -> Any:
        if placement.dtype == "bfloat16":
            storage = np.dtype(tf.bfloat16.as_numpy_dtype)
            placement = placement._replace(dtype="uint16", storage=storage)
        return super().view(slab, placement)


def tensor_batches(feed: Feed, slabs: TensorSlabs) -> Generator[Any, None, None]:
    """One epoch. No tensor holds a user type or a tuple, so those are collated field by field."""
    transforms = replace(feed.options.transforms, keeps_cells=False)
    return feed.batches(slabs, finish=transforms.run if transforms else None)


def signature_of_layout(feed: Feed) -> Any:
    """It reads no rows."""
    source, slabs = feed.open(), TensorSlabs()
    plan, specs = source.plan, source.selection.statement.prepared.columns
    for entry, (name, *_) in zip(plan.entries, plan.wanted, strict=True):
        column = specs[plan.names.index(name)]
        is_objects = isinstance(entry, Column) and form_of(column, entry.dtype) is None
        if is_objects and column.type.kind not in _STRINGS:
            raise refusal(
                column,
                "no tensor can hold it. Leave it out of columns=, or turn it into numbers or text "
                "with transform= or batch_transform=.",
            )
    empty = source.layout.decode([], 0, slabs.take).batch(slabs.view)
    axis = _batch_axis(feed)

    def spec(value: Any, _: str) -> Any:
        if isinstance(value, list):
            return tf.TensorSpec(axis, tf.string)
        if not isinstance(value, Ragged):
            return tf.TensorSpec([*axis, *value.shape[1:]], as_array(value).dtype)
        shape, dtype = [*axis, None, *value.values.shape[1:]], as_array(value.values).dtype
        return tf.RaggedTensorSpec(shape, dtype, 1) if axis else tf.TensorSpec(shape, dtype)

    return _map_leaves(spec, empty)


def signature_of_first_batch(feed: Feed) -> Any:
    """The epoch that it looks into is still to come afterwards."""
    schedule, epoch = feed.schedule, feed.schedule.next_epoch
    try:
        with closing(tensor_batches(feed, TensorSlabs())) as batches:
            first = next(batches, _NOTHING)
    finally:
        schedule.next_epoch, schedule.latest = epoch, None
    if first is _NOTHING:
        raise DataError(
            f"{feed.table.name} gave no batch from which to learn what the transform "
            "returns. Pass output_signature=."
        )
    rows_may_vary = _batch_axis(feed) == [None]

    def spec(value: Any, path: str) -> Any:
        array = as_array(value.values if isinstance(value, Ragged) else value)
        dtype = _tensor_dtype(array, path)
        if isinstance(value, Ragged):
            rows = None if rows_may_vary else len(value.offsets) - 1
            return tf.RaggedTensorSpec([rows, None, *array.shape[1:]], dtype, 1)
        varies = rows_may_vary and array.ndim
        return tf.TensorSpec([None, *array.shape[1:]] if varies else array.shape, dtype)

    return _map_leaves(spec, first)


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
    """Times become int64, and strings stay Python's, since NumPy's own lose trailing zero bytes."""
    if type(value) is not np.ndarray:
        first = value[0] if isinstance(value, list) and value else value
        is_text = isinstance(first, str | bytes) or (isinstance(first, list) and not first)
        value = np.asarray(value, object if is_text else None)
    kind = value.dtype.kind
    if kind in "mM":
        return value.view(np.int64)
    return value.astype(object) if kind in "SUT" else value


def _batch_axis(feed: Feed) -> list[int | None]:
    options = feed.options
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


def _map_leaves(change: Callable[[Any, str], Any], value: Any, path: str = "batch") -> Any:
    """`tf.data` has no lists, so a list of arrays becomes a tuple. One of values is a leaf."""
    if isinstance(value, Mapping):
        return {key: _map_leaves(change, part, f"{path}[{key!r}]") for key, part in value.items()}
    if isinstance(value, list) and value and _is_structure_or_array(value[0]):
        value = tuple(value)
    if not isinstance(value, tuple) or isinstance(value, Ragged):
        return change(value, path)
    parts = [_map_leaves(change, part, f"{path}[{index}]") for index, part in enumerate(value)]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


def _is_structure_or_array(value: Any) -> bool:
    return isinstance(value, Mapping | tuple | list | np.ndarray | tf.Tensor | tf.TypeSpec)
