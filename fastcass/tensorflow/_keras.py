"""Keeps a `keras.distribution` from sharding a dataset that already holds one process's shard.

Keras ignores the auto-shard policy in a dataset's options. It calls `shard` on whatever `fit` was
given, which may be derived from our dataset. So each method of our dataset guards the dataset that
it returns too.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import tensorflow as tf

from fastcass.errors import ConfigError
from fastcass.tensorflow._extending import extend


def refuse_auto_sharding(dataset: Any) -> None:
    """Make `shard` raise under Keras's auto-sharding, here and in datasets derived by methods."""
    if not hasattr(dataset, "_refuses_auto_sharding"):
        extend(dataset, _Guard)


def _auto_shards() -> int:
    """Return the number of shards into which Keras cuts each dataset that it is given."""
    keras = sys.modules.get("keras")
    distribution = getattr(getattr(keras, "distribution", None), "distribution", lambda: None)()
    if not getattr(distribution, "auto_shard_dataset", False):
        return 1
    return int(getattr(distribution, "num_data_shards", 1))


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    @wraps(method)
    def guarded(self: Any, *positional: Any, **keywords: Any) -> Any:
        if method.__name__ == "shard" and _auto_shards() > 1:
            raise ConfigError(
                "Keras's distribution would shard this dataset, and lose rows: with world_size= or "
                "in_order=False, each process has batches of its own. Give each process its rank= "
                "and world_size=, and set distribution.auto_shard_dataset = False."
            )
        result = method(self, *positional, **keywords)
        if isinstance(result, tf.data.Dataset):
            refuse_auto_sharding(result)
        return result

    return guarded  # type: ignore[no-any-return]


_Guard = type(
    "_Guard",
    (),
    {"_refuses_auto_sharding": True}
    | {
        name: _guarded(member)
        for name, member in vars(tf.data.Dataset).items()
        if inspect.isfunction(member) and not name.startswith("_")
    },
)
