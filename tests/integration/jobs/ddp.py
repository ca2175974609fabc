"""One of three gloo ranks. Starting them is slow, so they play every scenario in one job."""

import dataclasses
import sys
import time
import warnings
from datetime import timedelta
from itertools import islice

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import fastcass
from fastcass.torch import DataLoader
from tests.support.epochs import listed, resumed, saved
from tests.support.ranks import report

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
model = DistributedDataParallel(torch.nn.Linear(1, 1))
skewed, narrow, holed = (fastcass.Table(name, "value") for name in sys.argv[2:])


def train(loader, steps=None):
    """One epoch, in which a rank that takes a step alone would hang."""
    seen = {"steps": [], "error": None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for batch in islice(loader, steps):
                model(batch.float()[:, None]).sum().backward()
                seen["steps"].append(batch.tolist())
        except fastcass.Error as error:
            seen["error"] = f"{type(error).__name__}: {error}"
    warned = [str(warning.message) for warning in caught]
    return seen | dataclasses.asdict(loader.stats) | {"warnings": warned}


def restored(**options):
    """From rank 0's state at several steps: what should follow, and what does."""
    loader, pairs = DataLoader(skewed, 16, shuffle=True, **options), []
    batches, states = zip(*((batch.tolist(), saved(loader)) for batch in loader), strict=True)
    following, states = listed(loader), list(states)
    dist.broadcast_object_list(states)
    for step in (1, 6, len(batches) - 2, len(batches)):
        resumed(loader, states[step - 1])
        pairs.append([[batches[step:], following], [listed(loader), listed(loader)]])
    return pairs


def leave_alone():
    loader = DataLoader(skewed, 1)
    try:
        ending = len(list(islice(loader, 3 if rank == 1 else None)))
    except fastcass.Error as error:
        ending = str(error)
    return ending, len(list(loader))


def stay_away():
    """Rank 2 comes to the loader only after the others have given up."""
    loader, error = DataLoader(narrow, 8), None
    dist.barrier()
    if rank == 2:
        dist.barrier()
    store.set_timeout(timedelta(seconds=1))
    try:
        list(loader)
    except fastcass.Error as raised:
        error = str(raised)
    store.set_timeout(timedelta(seconds=60))
    if rank != 2:
        dist.barrier()
    return error, train(loader)


def count_keys():
    dist.barrier()
    count = store.num_keys()
    dist.barrier()
    return count


keys_before, seen = count_keys(), {}
for even in ("pad", "drop"):
    seen[f"skewed {even}"] = train(DataLoader(skewed, 16, shuffle=True, even=even))
    seen[f"narrow {even}"] = train(DataLoader(narrow, 8, even=even))
seen["uneven"] = listed(DataLoader(skewed, 16, even=None))
loader = DataLoader(holed, 8)
seen["null"] = [train(loader), train(loader)]
loader = DataLoader(skewed, 16)
seen["all break"] = [train(loader, 2), train(loader)]
seen["one breaks"] = leave_alone()
seen["evaluation"] = listed(DataLoader(skewed, 64, world_size=1)) if rank == 0 else None
seen["two shards"] = train(DataLoader(skewed, 16, shuffle=True, rank=rank // 2, world_size=2))
seen["restored"] = restored()
seen["restored with steps_per_epoch"] = restored(steps_per_epoch=20)
loader = DataLoader(narrow, 8)
for steps in [None, 1, 2] * 10:
    list(islice(loader, steps))
seen["keys"] = [keys_before, count_keys()]
torch.manual_seed(rank)
loader = DataLoader(skewed, 16, shuffle="stable", seed=None, length="count")
seen["counted"] = {"alone": len(loader) if rank == 1 else None}
dist.barrier()
seen["counted"] |= {"length": len(loader), "steps": listed(loader), "state": saved(loader)}
seen["absent"] = stay_away()

# No collective follows, and rank 0 takes the store with it as soon as it is done.
seen["last"] = 0
for _ in DataLoader(narrow, 8):
    seen["last"] += 1
    time.sleep(0.1 * rank)
report(seen)
