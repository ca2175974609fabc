"""Runs transforms in worker processes, which are those of a torch `DataLoader` of our own.

Its sampler is the stream of decoded batches, so each "index" that a worker gets is a whole job.
Torch then keeps the order, returns tensors through shared memory, notices a dead worker, and
raises an error again with its traceback. But its queues pickle on a thread that drops whatever
fails, and the loader then waits for ever. So jobs and results are pickled before they get there.
"""

import errno
import io
import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from fastcass._decode.slabs import Slabs, Tag, Tagged
from fastcass._pipeline.transforms import Finish, Seed, Seeded, Transforms
from fastcass._spec.columns import Batch
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import DataError, StoppedError
from fastcass.torch._slabs import PageableSlabs, Target
from fastcass.torch._trainers import stop_workers

STOP_ITERATION = "A transform raised StopIteration, which would cut the epoch short."

_Job = tuple[bytes, Seed]  # A pickled batch, and the seed for its transforms.

_OPTIONS = (
    "num_workers",
    "prefetch_factor",
    "persistent_workers",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
)


class Workers:
    """Worker processes with the options of `loader`. They start with the first batch."""

    def __init__(self, loader: torch.utils.data.DataLoader[Any]) -> None:
        self._options = {name: getattr(loader, name) for name in _OPTIONS}
        self.ahead: int = loader.num_workers * (loader.prefetch_factor or 0)
        self._kept: torch.utils.data.DataLoader[Any] | None = None
        self._lock = ProcessLock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": None}

    def close(self) -> None:
        self._swap_kept(None)  # Torch ends persistent workers when their loader dies.

    def run(self, transforms: Transforms, batches: Seeded[Tag]) -> Tagged[Tag]:
        # While an epoch has the kept workers, a second one gets workers of its own.
        pool = self._swap_kept(None)
        if pool is None:
            pool = self._new_pool(transforms)
        sampler: Any = pool.sampler
        tags: deque[Tag] = deque()
        failures: list[Exception] = []

        def jobs() -> Iterator[_Job]:
            try:
                for tag, batch, seed in batches:
                    job = _by_value(batch), seed
                    tags.append(tag)
                    yield job
            except Exception as error:  # Raised after the earlier batches have been delivered.
                failures.append(error)

        sampler.jobs = jobs()
        results = None
        try:
            for batch in (results := _started(pool)):
                yield tags.popleft(), batch
        except Exception:
            # The traceback keeps `results` in a cycle. Left to the garbage collector, its end would
            # stall whichever thread is running, the engine's too, for 5 s for each worker.
            if results is not None:
                stop_workers(results)
            raise
        finally:
            sampler.jobs = iter(())
        if failures:
            raise failures.pop()
        if tags:
            raise StoppedError(STOP_ITERATION)
        if pool.persistent_workers:
            self._swap_kept(pool)

    def _swap_kept(
        self, pool: torch.utils.data.DataLoader[Any] | None
    ) -> torch.utils.data.DataLoader[Any] | None:
        with self._lock.current:
            kept, self._kept = self._kept, pool
        return kept

    def _new_pool(self, transforms: Transforms) -> torch.utils.data.DataLoader[Any]:
        return torch.utils.data.DataLoader(
            _Work(transforms),
            batch_size=None,
            sampler=_Jobs(),
            collate_fn=_unchanged,
            generator=torch.Generator(),  # Otherwise it draws from the training's generator.
            **self._options,
        )


def route(
    transforms: Transforms, target: Target[Any], workers: Workers | None
) -> tuple[Slabs[Any], Finish | None, int]:
    """Return the slabs to decode into, the `Finish` if any, and the batches that it takes ahead."""
    if not transforms:
        return target, None, 0

    def finish(batches: Seeded[Tag]) -> Tagged[Tag]:
        if workers:
            return target.move(workers.run(transforms, batches))
        return target.move(transforms.run(batches))

    return PageableSlabs(), finish, target.ahead + (workers.ahead if workers else 0)


class _Jobs:
    jobs: Iterator[_Job]

    def __iter__(self) -> Iterator[_Job]:
        return self.jobs


class _Work(torch.utils.data.Dataset[Any]):
    def __init__(self, transforms: Transforms) -> None:
        self._transforms = transforms

    def __getitem__(self, job: _Job) -> "_Result":
        with _naming_shared_memory():  # Torch's collation stacks straight into shared memory.
            return _Result(self._transforms.apply(pickle.loads(job[0]), job[1]))


class _Result:
    """A batch that is already pickled, with its tensors shared. It unpickles as that batch."""

    def __init__(self, batch: Batch) -> None:
        try:
            self._pickled = bytes(ForkingPickler.dumps(batch))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise DataError(
                f"A worker cannot send its batch, which does not pickle: {error}. Let the "
                "transforms return tensors and plain Python values, or pass num_workers=0."
            ) from error

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return pickle.loads, (self._pickled,)


def _started(pool: torch.utils.data.DataLoader[Any]) -> Iterator[Any]:
    try:
        return iter(pool)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # The semaphores of its queues lie in shared memory.
            raise _no_shared_memory(error) from error
        raise


@contextmanager
def _naming_shared_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "</torch_" in str(error) or "shared memory" in str(error):  # Torch's files there.
            raise _no_shared_memory(error) from error
        raise


def _no_shared_memory(error: Exception) -> StoppedError:
    return StoppedError(
        f"The workers could not get shared memory for a batch: {error}. If /dev/shm is full, give "
        "it more room, as with Docker's --shm-size. Or lower batch_size, prefetch_factor or "
        "num_workers: num_workers=0 sends no batch through it."
    )


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        plain = value.view(torch.int16) if value.dtype == torch.bfloat16 else value
        return _tensor, (plain.numpy(), value.dtype)


def _by_value(batch: Batch) -> bytes:
    """Pickle a batch with its tensors' values.

    Torch's queue would share each tensor through a file, and drop the job if that failed.
    """
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(batch)
    return file.getvalue()


def _tensor(array: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(array).view(dtype)


def _unchanged(batch: Batch) -> Batch:
    return batch
