"""Messages between ranks, through the process group's store.

The store needs no group of its own, never touches the training's collectives, and lets a rank
leave a message without waiting for anyone.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from fastcass.errors import RankError

_FAREWELL_SECONDS = 10

# How many epochs this process has begun on each topic. Ranks pair their epochs by this number.
_epochs: Counter[str] = Counter()


def in_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


class StoreExchange:
    def __init__(self, topic: str) -> None:
        world: Any = dist.group.WORLD
        self._store = world.get_group_store()
        self._rank, self._size, self._pid = dist.get_rank(), dist.get_world_size(), os.getpid()
        _epochs[topic] += 1
        # A store can outlive a job that torchrun restarts.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._prefix = f"fastcass/{attempt}/{topic}/{_epochs[topic]}"
        self._round = 0
        self._sent: list[str] = []

    def swap(self, message: Any) -> list[Any]:
        keys = [f"{self._prefix}/{self._round}/{rank}" for rank in range(self._size)]
        seconds = self._store.timeout.total_seconds()
        try:
            self._send(message)
            if not _poll(lambda: self._store.check(keys), seconds):
                absent = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
                raise RankError(
                    f"Rank {absent[0]} has not asked for its batches within {seconds:g} s. Every "
                    "rank must iterate this loader. For one rank alone, pass world_size=1."
                )
            messages = [json.loads(text) for text in self._store.multi_get(keys)]
            # Everyone has reached this round, so everyone has read the earlier ones.
            while len(self._sent) > 1:
                self._store.delete_key(self._sent.pop(0))
        except RuntimeError as error:
            raise RankError(f"The other ranks are gone ({error}). See their logs.") from None
        return messages

    def leave(self, message: Any) -> None:
        if self._pid == os.getpid():
            with suppress(RuntimeError):  # The job may be shutting down.
                self._send(message)

    def finish(self) -> None:
        """Rank 0 may host the store, so it must not exit until the others have read the end."""
        key = f"{self._prefix}/finished"
        with suppress(RuntimeError):
            self._store.add(key, 1)
            if self._rank == 0:
                _poll(lambda: self._store.add(key, 0) >= self._size, _FAREWELL_SECONDS)

    def _send(self, message: Any) -> None:
        self._sent.append(f"{self._prefix}/{self._round}/{self._rank}")
        self._round += 1
        self._store.set(self._sent[-1], json.dumps(message))


def _poll(condition: Callable[[], bool], seconds: float) -> bool:
    """The store's own wait would not let Ctrl-C through."""
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        if waited > seconds:
            return False
        time.sleep(min(max(waited / 8, 0.0002), 0.1))
    return True
