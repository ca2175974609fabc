"""A shard for each input pipeline of a `tf.distribute` strategy, and equal steps for all.

The steps come from one count of each shard, and not from an exchange while the epoch runs, as
under torch. `tf.data` reads ahead on threads of its own, and Keras abandons iterators, so workers
would be at different rounds when one left. A collective on such a thread can interleave with the
training's, and the coordination service's store has no public interface. The count needs a single
collective, on the caller's thread. It also gives the length that Keras would otherwise take from
its first epoch.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import tensorflow as tf

from fastcass._loader import Loader
from fastcass._pipeline.runner import LARGE_IMBALANCE
from fastcass._spec.mix import Mix
from fastcass._spec.options import OrderKeywords
from fastcass._table import Table
from fastcass._util import parsing
from fastcass.errors import ConfigError, DataError, RankError
from fastcass.tensorflow._dataset import DatasetControls, pipeline, with_controls

_FAILED = -1


def distribute(
    strategy: Any,
    table: Table | Mix,
    global_batch_size: int,
    *,
    steps_per_epoch: int | None = None,
    output_signature: Any = None,
    **options: Unpack[OrderKeywords],
) -> Any:
    """Return a distributed dataset in which every replica has a full batch at every step.

    Each worker reads only its own shard, and a short shard repeats rows, which `stats` counts. On a
    single worker, `sharding=` gives each replica a shard. All workers must call this together.
    The result also has `stats`, `set_epoch` and `close`, and is a context manager.

    Args:
        strategy: Such as a `MirroredStrategy` or a `MultiWorkerMirroredStrategy`.
        table: What to read.
        global_batch_size: Rows in a step, over all replicas.
        steps_per_epoch: Left out, each worker counts its shard now, and an epoch has as many steps
            as the largest needs.
        output_signature: The specs of what a transform returns for one replica.
        **options: Any other argument of `fastcass.Loader`, such as `sharding=` or `shuffle=True`.

    Example:
        >>> import tensorflow as tf, fastcass.tensorflow
        >>> strategy = tf.distribute.get_strategy()
        >>> with fastcass.tensorflow.distribute(strategy, table, 256) as batches:
        ...     [len(labels) for features, labels in batches]
        [256, 256, 256]
    """
    size = _replica_batch_size(strategy, global_batch_size)
    steps = parsing.argument(
        "steps_per_epoch", steps_per_epoch, parsing.optional(parsing.integer(1))
    )
    for name in ("rank", "world_size", "drop_last", "length", "virtual_ranks"):
        if name in options:
            raise ConfigError(
                f"distribute takes no {name}=: the strategy decides the shards, they are counted, "
                "and all batches are full. Leave it out, or use fastcass.tensorflow.dataset."
            )
    by_ranges = Loader(table, size, **options)._runner.options.sharding is not None
    loaders, counts = list[Loader](), list[int]()

    def own_pipeline(context: Any) -> Any:
        nonlocal steps
        ranks, shards = [context.input_pipeline_id], context.num_input_pipelines
        if shards == 1 and by_ranges:
            shards = context.num_replicas_in_sync
            ranks = list(range(shards))
        replicas = context.num_replicas_in_sync // shards
        shard = partial(Loader, table, size, world_size=shards, **options)
        if steps is None:
            counts.extend(_own_counts(strategy, [shard(rank=rank) for rank in ranks]))
            steps = _steps_for_all(strategy, table.name, counts, size * replicas)
        loaders.extend(shard(rank=rank, steps_per_epoch=steps * replicas) for rank in ranks)
        return pipeline(loaders, output_signature, partial(_warn_of_growth, loaders, counts))

    batches = strategy.distribute_datasets_from_function(own_pipeline)
    batches._steps = steps
    return with_controls(batches, _DistributedControls, loaders)


class _DistributedControls(DatasetControls):
    _steps: int

    @property
    def cardinality(self) -> int:
        """The steps in an epoch, for Keras. TensorFlow's figure counts all replicas' batches."""
        return self._steps


def _replica_batch_size(strategy: Any, global_batch_size: object) -> int:
    if not isinstance(strategy, tf.distribute.Strategy | type(tf.distribute.get_strategy())):
        raise ConfigError(
            f"A {type(strategy).__name__} is not a strategy: pass one first, as in "
            "distribute(tf.distribute.MirroredStrategy(), table, 256)."
        )
    if isinstance(strategy, tf.distribute.ParameterServerStrategy):
        raise ConfigError(
            "ParameterServerStrategy runs datasets in other processes, where fastcass cannot "
            "follow. Use MultiWorkerMirroredStrategy."
        )
    rows = parsing.argument("global_batch_size", global_batch_size, parsing.integer(1))
    replicas: int = strategy.num_replicas_in_sync
    if rows % replicas:
        raise ConfigError(
            f"global_batch_size={rows} cannot be shared equally by {replicas} replicas. Use a "
            f"multiple, such as {rows + -rows % replicas}."
        )
    return rows // replicas


def _own_counts(strategy: Any, loaders: Sequence[Loader]) -> list[int]:
    """Count each shard. A worker that fails still joins the gathering, so none waits for it."""
    try:
        with loaders[0] as first:
            return [first._runner.count(loader._shard) for loader in loaders]
    except Exception:
        _gathered(strategy, _FAILED)
        raise


def _steps_for_all(strategy: Any, name: str, counts: Sequence[int], rows_per_step: int) -> int:
    largest = _gathered(strategy, max(counts))
    if _FAILED in largest:
        raise RankError(
            f"The worker of replica {largest.index(_FAILED)} could not count its shard of {name}. "
            "See its log."
        )
    if not max(largest):
        raise DataError(f"{name} has no rows to distribute. Check where= and the split.")
    steps = -(-max(largest) // rows_per_step)
    rows = steps * rows_per_step
    if (surplus := rows - min(counts)) > max(LARGE_IMBALANCE * rows, 2 * rows_per_step):
        warnings.warn(
            f"The shards of {name} are far from equal: one repeats {surplus:,} rows in an epoch "
            f"of {rows:,}. Use fewer workers, or a sharding= that cuts it more evenly.",
            stacklevel=1,
        )
    return steps


def _warn_of_growth(loaders: Sequence[Loader], counts: Sequence[int]) -> None:
    """Warn if a shard that needed padding no longer does, since it may now leave rows out."""
    for loader, counted in zip(loaders, counts, strict=False):
        if (stats := loader.stats).rows > counted and not stats.padded_rows:
            warnings.warn(
                f"A shard of {loader._runner.data.name} has grown since it was counted at "
                f"{counted:,} rows. An epoch gives {stats.rows:,} and leaves out any others: call "
                "distribute again.",
                stacklevel=1,
            )


def _gathered(strategy: Any, number: int) -> list[int]:
    """Return, for each replica, the `number` that its worker has passed."""
    replicas = strategy.num_replicas_in_sync
    if replicas == 1 or replicas == len(strategy.extended.worker_devices):
        return [number]  # All replicas are this worker's. The default strategy lists no devices.
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([number], tf.int64)
    )
    return list(map(int, strategy.gather(own, axis=0).numpy()))
