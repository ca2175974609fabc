"""Values on which the ranks of a process group agree through its store, with no collective.

So one rank may ask for them alone, as under `if rank == 0: print(len(loader))`.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import torch.distributed as dist
import xxhash

from fastcass._util.process_lock import ProcessLock
from fastcass.errors import RankError
from fastcass.torch._exchange import key_prefix, poll
from fastcass.torch._trainers import default_store

_POLL_SECONDS = 0.02

# How many loaders this process has made on each topic. Ranks pair their loaders by this number.
_loaders: Counter[str] = Counter()
_loaders_lock = ProcessLock()


class Agreement:
    """That of one loader. It may be made before the group, and it pickles."""

    def __init__(self, description: str) -> None:
        topic = xxhash.xxh3_64_hexdigest(description.encode())
        with _loaders_lock.current:
            _loaders[topic] = number = _loaders[topic] + 1
        self._topic = f"loader/{topic}/{number}"

    def seed_of_rank_0(self, own: int) -> int:
        store, key = default_store(), f"{key_prefix()}/{self._topic}/seed"
        if dist.get_rank() == 0:
            store.set(key, str(own))
            return own
        poll(lambda: store.check([key]), seconds := store.timeout.total_seconds())
        if not store.check([key]):
            raise RankError(
                f"seed=None takes the seed of rank 0, which has not made this loader within "
                f"{seconds:g} s. For one rank alone, pass world_size=1 or a seed."
            )
        return int(store.get(key))

    def count_all(
        self, shards: int, epoch: int, readers: Sequence[int], count: Callable[[int], int]
    ) -> Mapping[int, int]:
        """Count each of `readers` that no other rank has begun, and then wait for the others.

        The first count of a shard stands for all ranks, so they agree while the table changes.
        """
        store, counts = default_store(), dict[int, int]()
        deadline = time.monotonic() + store.timeout.total_seconds()
        while waiting := [reader for reader in readers if reader not in counts]:
            for reader in waiting:
                key = f"{key_prefix()}/{self._topic}/{epoch}/{reader}of{shards}"
                if store.check([key]):
                    counts[reader] = int(store.get(key))
                elif store.add(f"{key}/claimed", 1) == 1 or time.monotonic() > deadline:
                    try:
                        counts[reader] = int(store.compare_set(key, "", str(count(reader))))
                    except BaseException:
                        store.delete_key(f"{key}/claimed")  # Another rank may have more luck.
                        raise
            if any(reader not in counts for reader in waiting):
                time.sleep(_POLL_SECONDS)
        return counts
