"""Applies the user's transforms to decoded batches, and collates samples."""

import random
import sys
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from fastcass._decode.slabs import Tag, Tagged
from fastcass._pipeline.parts import joined, part_of
from fastcass._spec.columns import Batch
from fastcass._spec.options import Function
from fastcass._util.containers import Ragged
from fastcass._util.nested import children, rebuilt
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import DataError

# The seed of a batch's transforms or, under virtual ranks, the rows and the seed of each part.
Seed = int | Sequence[tuple[int, int]]
Seeded = Iterator[tuple[Tag, Batch, Seed]]


class Finish(Protocol):
    """Takes decoded batches, and gives what the user gets, in that order."""

    def __call__(self, batches: Seeded[Tag]) -> Tagged[Tag]: ...


# The modules that define the classes of user types and maps.
_CQL_MODULES = ("fastcass._cql.", "cassandra.")
_CONTAINERS = (tuple, list, dict)

_generators_lock = ProcessLock()
_GENERATORS_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Transforms:
    """The user's functions, in order: `transform` per sample, `collate_fn`, `batch_transform`."""

    transform: Function | None = None
    collate_fn: Function | None = None
    batch_transform: Function | None = None
    batched: bool = True  # Otherwise each batch is a single sample.
    stack: Function = np.stack
    keeps_cells: bool = True  # Otherwise collation takes user types and tuples apart.

    def __bool__(self) -> bool:
        steps = (self.transform, self.collate_fn, self.batch_transform)
        return any(step is not None for step in steps)

    def __call__(self, samples: Any, cells: Container[int] = ()) -> Any:
        """Apply all functions to a list of samples, or to one sample if not `batched`.

        That is how torch calls a `collate_fn`. See `collate` for `cells`.
        """
        if self.transform is not None:
            samples = (
                self._transformed(samples) if self.batched else self._transformed([samples])[0]
            )
        return self._collated(samples, cells)

    def apply(self, batch: Any, seed: Seed) -> Any:
        """Apply all functions to a decoded batch, with the global random generators seeded."""
        with _generators_held(), _generators_restored():
            if isinstance(seed, int):
                return self._applied(batch, seed)
            if len(seed) == 1:
                return self._applied(batch, seed[0][1])
            stops = accumulate(rows for rows, _ in seed)
            parts = [
                (part_of(batch, stop - rows, stop), own)
                for (rows, own), stop in zip(seed, stops, strict=True)
                if rows
            ]
            if self.batch_transform is not None:
                return joined([self._applied(part, own) for part, own in parts])
            # They are collated together, as a `collate_fn` may pad them to their longest.
            samples, cells = [], _cells_in(batch)
            for part, own in parts:
                _seed_generators(own)
                samples += (
                    self._transformed(samples_of(part))
                    if self.transform is not None
                    else samples_of(part)
                )
            return self._collated(samples, cells)

    def run(self, batches: Seeded[Tag]) -> Tagged[Tag]:
        for tag, batch, seed in batches:
            yield tag, self.apply(batch, seed)

    def _applied(self, batch: Any, seed: int) -> Any:
        _seed_generators(seed)
        if self.transform is None and self.collate_fn is None:
            return self._finished(batch)
        return self(samples_of(batch), _cells_in(batch)) if self.batched else self(batch)

    def _collated(self, samples: Any, cells: Container[int]) -> Any:
        batch = samples
        if self.collate_fn is not None:
            batch = self.collate_fn(samples)
            if batch is None and (self.batched or not _has_null(samples)):
                raise _returned_none("collate_fn", "batch")
        elif self.batched:
            batch = collate(samples, self.stack, cells if self.keeps_cells else None)
        return self._finished(batch)

    def _transformed(self, samples: Sequence[Any]) -> list[Any]:
        """Apply `transform` to each sample.

        It may return None only for a sample that holds a null, or if a `collate_fn` can drop it.
        """
        assert self.transform is not None
        results = [self.transform(sample) for sample in samples]
        if self.collate_fn is None:
            for sample, result in zip(samples, results, strict=True):
                if result is None and not _has_null(sample):
                    raise _returned_none("transform", "sample")
        return results

    def _finished(self, batch: Any) -> Any:
        if self.batch_transform is not None and (batch := self.batch_transform(batch)) is None:
            raise _returned_none("batch_transform", "batch")
        return batch


@dataclass(frozen=True)
class Chain:
    first: Function
    second: Function

    def __call__(self, value: Any) -> Any:
        return self.second(self.first(value))


def chained(first: Function | None, second: Function | None) -> Function | None:
    """Return a picklable function that applies `first` and then `second`. Either may be None."""
    if first is None or second is None:
        return second if first is None else first
    return Chain(first, second)


def samples_of(batch: Any) -> list[Any]:
    """Split a decoded batch into its rows, each as a loader without a batch size gives it."""
    if isinstance(batch, Ragged):
        return [batch.values[start:stop] for start, stop in pairwise(batch.offsets.tolist())]
    if isinstance(batch, dict | tuple):
        rows = zip(*map(samples_of, children(batch)), strict=True)
        return list(rows) if type(batch) is tuple else [rebuilt(batch, row) for row in rows]
    return list(batch)


def collate(
    samples: Sequence[Any],
    stack: Function,
    cells: Container[int] | None = (),
    outermost: bool = True,
) -> Any:
    """Combine samples into a batch of the same structure.

    Arrays and numbers are stacked, and all other values become lists.

    A cell (the value of one column) is never taken apart. A null in its place could not be, so
    batches would differ in structure. A user type or a map is recognised by its class. A tuple or a
    list looks like one that a transform has made, so `cells` has the ids of those that came from
    columns. If `cells` is None, cells are taken apart like any other value.
    """
    first = samples[0]
    if (
        _is_record(first, outermost)
        and all(type(sample) is type(first) for sample in samples)
        and (cells is None or not _are_cells(samples, cells))
    ):
        inner = partial(collate, stack=stack, cells=cells, outermost=False)
        if isinstance(first, Mapping):
            _check_alike(set(map(frozenset, samples)))
            return {key: inner([each[key] for each in samples]) for key in first}
        _check_alike(set(map(len, samples)))
        return rebuilt(first, map(inner, zip(*samples, strict=True)))
    if all(_is_array(sample) or isinstance(sample, int | float) for sample in samples):
        _check_alike({tuple(getattr(sample, "shape", ())) for sample in samples})
        return stack(list(samples))
    return list(samples)


def _cells_in(batch: Any) -> Container[int]:
    return {id(value): value for value in _containers_in(batch)}  # So that no id is reused.


def _containers_in(batch: Any) -> Iterator[Any]:
    """Yield the tuples, lists and dicts that are cells of a decoded batch, or inside its cells."""
    if isinstance(batch, dict | tuple):
        for part in children(batch):
            yield from _containers_in(part)
    elif isinstance(batch, list):
        yield from _containers_among(batch)


def _containers_among(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _CONTAINERS):
            yield value
            yield from _containers_among(value)


def _has_null(sample: Any) -> bool:
    if isinstance(sample, Mapping | tuple | list):
        return any(map(_has_null, children(sample)))
    return sample is None


def _returned_none(argument: str, result: str) -> DataError:
    return DataError(
        f"{argument}= returned None. Let it return the {result}, also if it changes that in place. "
        "To leave rows out, use where= or nulls='skip', or drop them in batch_transform=."
    )


def _are_cells(samples: Sequence[Any], cells: Container[int]) -> bool:
    is_cql_class = type(samples[0]).__module__.startswith(_CQL_MODULES)
    return is_cql_class or any(id(sample) in cells for sample in samples)


def _is_record(sample: object, outermost: bool) -> bool:
    """Return whether `sample` is a structure, to be collated field by field.

    Other lists and mappings are single values, like those of a list or map column.
    """
    if isinstance(sample, Mapping):
        return isinstance(sample, dict) or outermost or any(map(_is_array, sample.values()))
    if isinstance(sample, list):
        is_text = all(isinstance(item, str | bytes) for item in sample)
        return (outermost and not is_text) or any(map(_is_array, sample))
    return isinstance(sample, tuple)


def _is_array(value: object) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, str | bytes)


def _check_alike(forms: set[Any]) -> None:
    if len(forms) > 1:
        one, other, *_ = (set(form) if isinstance(form, frozenset) else form for form in forms)
        raise DataError(
            f"The samples of a batch differ in their shapes, lengths or keys: {one} and {other}. "
            "Have transform= make them alike, or put them together with batch_transform= alone, "
            "or with a collate_fn= under torch."
        )


@contextmanager
def _generators_held() -> Iterator[None]:
    """Hold the lock on the global random generators, which all threads of a process share.

    The timeout breaks a deadlock: a transform may wait for a loader on another thread, whose own
    transform waits for this lock.
    """
    lock = _generators_lock.current
    is_held = lock.acquire(timeout=_GENERATORS_TIMEOUT_SECONDS)
    try:
        if not is_held:
            warnings.warn(
                f"A transform on another thread has run for over {_GENERATORS_TIMEOUT_SECONDS} s. "
                "This one goes on beside it, so their random numbers may not repeat. Under torch, "
                "num_workers= runs transforms side by side.",
                stacklevel=1,
            )
        yield
    finally:
        if is_held:
            lock.release()


@contextmanager
def _generators_restored() -> Iterator[None]:
    """Restore the global generators afterwards, so that the training's draws do not change."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):  # A transform that uses torch has imported it.
            restore.callback(torch.default_generator.set_state, torch.default_generator.get_state())
        yield


def _seed_generators(seed: int) -> None:
    random.seed(seed)
    # Both are Mersenne twisters. The extra 1 keeps NumPy's sequence from repeating Python's.
    np.random.seed([*divmod(seed, 1 << 32), 1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
