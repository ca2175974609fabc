"""Finds out how the trainer in this process uses a loader.

The private names of trainers and of torch that this adapter needs are all in this file.

A trainer does not announce itself to a loader or a dataset, and each assumes something: that it is
not sharded yet, that it has no position, or that it follows the device mesh. To lose no rows we
have to find out. No trainer is imported for that. We look at those that are loaded already, and at
the call stack, which alone tells who is calling. That is done once for each epoch or batch, and not
for each row.
"""

import sys
from collections.abc import Callable, Iterator
from enum import Enum, auto
from math import prod
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.utils.data import Subset
from torch.utils.data._utils import collate, fetch

from fastcass._plan.shards import Shard


class Caller(NamedTuple):
    """A class of another library, by its name and the top-level packages that may define it."""

    packages: tuple[str, ...]
    name: str


# It passes the count of its own iterations to the sampler's `set_epoch`, also after a resume.
FABRIC_LOADER = Caller(("lightning", "lightning_fabric"), "_FabricDataLoader")
# It does the same, and may read a batch and abandon that iteration before it trains.
KERAS_ADAPTER = Caller(("keras",), "TorchDataLoaderAdapter")
# It holds one batch ahead, and offers the loader's `state_dict` as its own.
RAY_LOADER = Caller(("ray",), "_WrappedDataLoader")

_LIGHTNING_TRAINER = Caller(("lightning", "pytorch_lightning"), "Trainer")
_ACCELERATE_DISPATCHER = Caller(("accelerate",), "DataLoaderDispatcher")
_ACCELERATE_SLICER = Caller(("accelerate",), "IterableDatasetShard")


class Sharing(Enum):
    """How the calling trainer shares out an iterable dataset's samples among processes."""

    NONE = auto()
    DISPATCHED = auto()  # The first process reads them all, and sends the others their part.
    SLICED = auto()  # Each process reads them all, and keeps its part.


def in_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def default_store() -> Any:
    """Return the key-value store of torch's default process group."""
    return dist.distributed_c10d._get_default_store()


def stop_workers(iterator: Any) -> None:
    """End the worker processes behind an iterator of torch's `DataLoader`."""
    iterator._shutdown_workers()


def add_collation_rule(kind: type, rule: Callable[..., Any]) -> None:
    """Have `default_collate` pass a list of samples of that type to `rule`."""
    collate.default_collate_fn_map[kind] = rule


def is_default_collate_next(caller: FrameType | None) -> bool:
    """Whether what is returned to `caller` goes unchanged to torch's own way of stacking."""
    while caller and caller.f_code is Subset.__getitems__.__code__:
        caller = caller.f_back
    return bool(
        caller
        and caller.f_code is fetch._MapDatasetFetcher.fetch.__code__
        and caller.f_locals["self"].collate_fn is collate.default_collate
        and collate.default_collate_fn_map.get(torch.Tensor) is collate.collate_tensor_fn
    )


def is_called_by(caller: Caller) -> bool:
    """Whether a method of that class is on this thread's stack."""
    return next(_frames_of(caller), None) is not None


def sharing() -> Sharing:
    if "accelerate" not in sys.modules:
        return Sharing.NONE
    for frame in _frames_of(_ACCELERATE_SLICER):
        if frame.f_locals["self"].num_processes > 1:
            return Sharing.SLICED
    processes = _accelerate_state("PartialState").get("num_processes", 1)
    if processes > 1 and is_called_by(_ACCELERATE_DISPATCHER):
        return Sharing.DISPATCHED
    return Sharing.NONE


def data_parallel_shard() -> Shard:
    """This process's rank among those that need different rows, and their number.

    That is its place in the process group, unless a trainer spreads one model over several
    processes. With 4 processes and tensor parallelism over 2, their ranks are 0, 0, 1 and 1 of 2.
    """
    if not in_process_group():
        return Shard()
    return (
        _lightning_trainer_shard()
        or _accelerate_shard()
        or _keras_shard()
        or _lightning_mesh_shard()
        or _shard_of_groups(1)
    )


def _lightning_trainer_shard() -> Shard | None:
    """Return the shard that a running Lightning `Trainer` would give its sampler, if any."""
    for frame in _frames_of(_LIGHTNING_TRAINER):
        if frame.f_code.co_name == "_run":
            keywords = frame.f_locals["self"].distributed_sampler_kwargs
            return Shard(keywords["rank"], keywords["num_replicas"]) if keywords else None
    return None


def _lightning_mesh_shard() -> Shard | None:
    """Return this process's data-parallel shard under Fabric's device mesh, if there is one.

    Fabric is not on the stack during the user's loop, but torch names its process groups after the
    mesh's axes. An axis that spans all processes has no group of its own, so we look for both.
    """
    if "lightning.fabric" not in sys.modules and "lightning_fabric" not in sys.modules:
        return None
    for group in reversed(list(dist.distributed_c10d._world.pg_map)):
        if group.group_desc == "mesh_tensor_parallel":
            return _shard_of_groups(group.size())
        if group.group_desc == "mesh_data_parallel":
            return Shard(group.rank(), group.size())
    return None


def _accelerate_shard() -> Shard | None:
    state = _accelerate_state("AcceleratorState")
    mesh = state.get("ds_device_mesh", state.get("device_mesh"))  # The first is DeepSpeed's.
    if mesh is None:
        return None
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    return _shard_of_groups(prod(sizes.get(axis, 1) for axis in ("cp", "tp")))


def _accelerate_state(name: str) -> dict[str, Any]:
    """Return the attributes of one of Accelerate's singletons, without creating it."""
    singleton = getattr(sys.modules.get("accelerate.state"), name, None)
    return getattr(singleton, "_shared_state", {})


def _keras_shard() -> Shard | None:
    module = getattr(sys.modules.get("keras"), "distribution", None)
    distribution = module.distribution() if module else None
    if getattr(distribution, "num_processes", 1) == 1 or not hasattr(distribution, "data_shard_id"):
        return None
    return Shard(distribution.data_shard_id, distribution.num_data_shards)  # type: ignore[union-attr]


def _shard_of_groups(size: int) -> Shard:
    """Return this process's shard, when each `size` consecutive processes need the same rows."""
    return Shard(dist.get_rank() // size, dist.get_world_size() // size)


def _frames_of(caller: Caller) -> Iterator[FrameType]:
    prefix = f"{caller.name}."
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_qualname.startswith(prefix):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in caller.packages:
                yield frame
        frame = frame.f_back
