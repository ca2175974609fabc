"""Messages between ranks, through the process group's store.

The store needs no group of its own, never touches the training's collectives, and lets a rank
leave a message without waiting for anyone. A round has three keys, however many ranks there are:
the messages, a count of the ranks that have sent theirs, and a count of those that are done with
the round. The last of these deletes all three.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from fastcass._util.process_lock import ProcessLock
from fastcass.errors import ConfigError, RankError
from fastcass.torch._trainers import default_store

NO_STORE = (
    "even= needs a store that implements append, add and check, and this process group has none, "
    "as under torch's MPI back end. Pass steps_per_epoch= and even=None for equal steps without "
    "one, or initialise the group with gloo or NCCL."
)

_READ_TIMEOUT_SECONDS = 10

# How many epochs this process has begun on each topic. Ranks pair their epochs by this number.
_epochs: Counter[str] = Counter()
_epochs_lock = ProcessLock()


def has_store() -> bool:
    """Whether the process group's store works. Under MPI, torch puts a placeholder in its place."""
    try:
        default_store().check(["fastcass"])
    except RuntimeError as error:
        return not _is_unimplemented(error)  # The exchange reports any other failure.
    return True


def key_prefix() -> str:
    """A store can outlive a job that torchrun restarts, so each attempt has keys of its own."""
    return f"fastcass/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"


class StoreExchange:
    """Exchanges messages among all ranks, in rounds, for one epoch on one topic.

    Every process takes part, even if several of them read the same shard.
    """

    def __init__(self, topic: str) -> None:
        self._store = default_store()
        self._rank, self._size, self._pid = dist.get_rank(), dist.get_world_size(), os.getpid()
        with _epochs_lock.current:
            _epochs[topic] = number = _epochs[topic] + 1
        self._prefix = f"{key_prefix()}/{topic}/{number}"
        self._round = 0

    def swap(self, message: Any) -> list[Any]:
        """Send `message`, wait for the other ranks, and return all messages in order of rank."""
        store, seconds = self._store, self._store.timeout.total_seconds()
        try:
            key = self._send(message)
            try:
                poll(lambda: store.add(f"{key}/sent", 0) == self._size, seconds)
                by_rank = dict(map(json.loads, store.get(key).splitlines()))
            finally:
                self._release(key)
            if absent := [rank for rank in range(self._size) if rank not in by_rank]:
                raise RankError(
                    f"Rank {absent[0]} has not asked for its batches within {seconds:g} s. Every "
                    "rank must iterate this loader. For one rank alone, pass world_size=1."
                )
            if self._rank == 0:  # It may host the store, so it must not exit before all have read.
                poll(lambda: not store.check([key]), _READ_TIMEOUT_SECONDS)
        except RuntimeError as error:
            if _is_unimplemented(error):
                raise ConfigError(NO_STORE) from error
            raise RankError(f"The other ranks are gone ({error}). See their logs.") from None
        return [by_rank[rank] for rank in range(self._size)]

    def leave(self, message: Any) -> None:
        """Send a last message without waiting for other ranks. A forked child sends nothing."""
        if self._pid == os.getpid():
            with suppress(RuntimeError):  # The job may be shutting down.
                self._release(self._send(message))

    def _send(self, message: Any) -> str:
        key = f"{self._prefix}/{self._round}"
        self._round += 1
        self._store.append(key, json.dumps([self._rank, message]) + "\n")
        self._store.add(f"{key}/sent", 1)
        return key

    def _release(self, key: str) -> None:
        if self._store.add(f"{key}/done", 1) == self._size:
            for name in (f"{key}/sent", f"{key}/done", key):  # Rank 0 waits for the last.
                self._store.delete_key(name)


def _is_unimplemented(error: Exception) -> bool:
    """Whether `error` says that the store lacks a method. Torch may use a plain `RuntimeError`."""
    text = str(error).lower()
    is_missing = isinstance(error, NotImplementedError)
    return is_missing or "pure virtual" in text or "not implemented" in text


def poll(condition: Callable[[], bool], seconds: float) -> None:
    """Poll until `condition` holds or `seconds` have passed.

    The store's own `wait` cannot be interrupted with Ctrl-C.
    """
    started = time.monotonic()
    while not condition() and (waited := time.monotonic() - started) < seconds:
        time.sleep(min(max(waited / 8, 0.0002), 0.1))
