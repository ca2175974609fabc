"""A `tf.data.Dataset` on top of `Loader`s."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count
from typing import Any, Unpack

import tensorflow as tf

from fastcass._loader import Loader
from fastcass._pipeline.iterators import EpochIterator
from fastcass._pipeline.stats import Stats, combined
from fastcass._spec.mix import Mix, varies_by_epoch
from fastcass._spec.options import LoaderKeywords
from fastcass._table import Table
from fastcass._util.lifetime import Closing
from fastcass.errors import ConfigError
from fastcass.tensorflow._chunks import Chunks
from fastcass.tensorflow._extending import extend
from fastcass.tensorflow._keras import refuse_auto_sharding
from fastcass.tensorflow._signature import (
    TensorSlabs,
    checked_signature,
    signature_of_first_batch,
    signature_of_format,
    tensor_batches,
)

_as_it_is = tf.autograph.experimental.do_not_convert


def dataset(
    table: Table | Mix,
    batch_size: int | None,
    *,
    output_signature: Any = None,
    **options: Unpack[LoaderKeywords],
) -> Any:
    """Return a `tf.data.Dataset` of the batches of `fastcass.Loader`. An iteration is an epoch.

    It also has `stats`, `set_epoch` and `close`, and is a context manager. Unless the signature is
    given, it connects at once to learn it.

    Args:
        table: What to read.
        batch_size: Rows in a batch. None yields single samples.
        output_signature: The specs of what a transform returns. Left out, they are those of the
            first batch.
        **options: Any argument of `fastcass.Loader`, such as `shuffle=True`.

    Example:
        >>> import fastcass.tensorflow
        >>> with fastcass.tensorflow.dataset(table, 256, shuffle=True) as batches:
        ...     [len(labels) for features, labels in batches]
        [256, 256, 88]
    """
    loader = Loader(table, batch_size, **options)
    batches = pipeline([loader], output_signature)
    if loader._shard.world_size > 1 or not loader._runner.options.in_order:
        refuse_auto_sharding(batches)
    return with_controls(batches, DatasetControls, [loader])


class DatasetControls(Closing):
    """A loader's methods for a dataset. `state_dict` is left out, as TensorFlow reads ahead."""

    _loaders: Sequence[Loader]

    @property
    def stats(self) -> Stats:
        """The figures of the latest epoch, with the batches that TensorFlow has fetched ahead."""
        return combined([loader.stats for loader in self._loaders])

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. Without it, epochs count up from 0."""
        for loader in self._loaders:
            loader.set_epoch(epoch)

    def refresh_cache(self) -> None:
        """Discard the cached rows. The next epoch fetches them again."""
        self._loaders[0].refresh_cache()

    def close(self) -> None:
        """Release connections, threads and buffers. Batches stay valid. A new epoch reconnects."""
        for loader in self._loaders:
            loader.close()


def with_controls(batches: Any, controls: type[DatasetControls], loaders: Sequence[Loader]) -> Any:
    """Give `batches` the methods of `controls`, which act on `loaders`."""
    extend(batches, controls)
    batches._loaders = loaders
    return batches


def pipeline(
    loaders: Sequence[Loader], signature: Any, after_epoch: Callable[[], None] = lambda: None
) -> Any:
    """Return a dataset of the batches of `loaders` in turn. They differ only in their shards."""
    first, slabs = loaders[0], [TensorSlabs() for _ in loaders]
    if first._runner.options.length and varies_by_epoch(first._runner.data):
        raise ConfigError(
            "With resample=True each epoch has another number of rows, and a TensorFlow dataset "
            'has one length for all. Pass steps_per_epoch= in place of length="count".'
        )
    is_plain = not first._runner.transforms
    if signature is None:
        with ExitStack() as on_failure:
            on_failure.callback(first.close)
            signature = signature_of_format(first) if is_plain else signature_of_first_batch(first)
            on_failure.pop_all()
    else:
        signature, is_plain = checked_signature(signature), False
    chunks, numbers = Chunks(signature, is_plain=is_plain), count()
    running: dict[int, Iterator[list[Any]]] = {}
    specs, end = chunks.specs, chunks.end()

    # `from_generator` tells us when TensorFlow drops an iterator, but copies what it yields. So it
    # yields only a number for the epoch, by which `numpy_function` fetches chunks without a copy.
    def one_epoch() -> Iterator[int]:
        number = next(numbers)
        batches = _in_turn([*map(tensor_batches, loaders, slabs)], after_epoch)
        with closing(batches), closing(chunks.pack(batches)) as packed:
            running[number] = EpochIterator(packed)
            try:
                yield number
            finally:
                del running[number]

    def next_chunk(number: Any) -> list[Any]:
        return next(running[int(number)], end)

    def fetch(number: Any) -> Any:
        tensors = tf.numpy_function(next_chunk, [number], [spec.dtype for spec in specs])
        for tensor, spec in zip(tensors, specs, strict=True):
            tensor.set_shape(spec.shape)
        return tuple(tensors)

    def chunks_of(number: Any) -> Any:
        fetched = tf.data.Dataset.from_tensors(number).repeat().map(_as_it_is(fetch))
        return fetched.take_while(_as_it_is(lambda size, *_: size > 0))

    epoch = tf.data.Dataset.from_generator(one_epoch, output_signature=tf.TensorSpec([], tf.int64))
    batches = epoch.flat_map(_as_it_is(chunks_of)).prefetch(1).flat_map(_as_it_is(chunks.cut))
    if first._runner.options.has_length:
        batches = batches.apply(tf.data.experimental.assert_cardinality(len(first) * len(loaders)))
    if first._shard.world_size > 1:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        batches = batches.with_options(options)
    return batches


def _in_turn(
    epochs: Sequence[Generator[Any, None, None]], after_epoch: Callable[[], None]
) -> Generator[Any, None, None]:
    with ExitStack() as stack:
        for epoch in epochs:
            stack.callback(epoch.close)
        for step in zip(*epochs, strict=True):
            yield from step
    after_epoch()
