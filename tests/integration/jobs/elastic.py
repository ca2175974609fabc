"""A gloo rank that trains on a mix, saves with torch.distributed.checkpoint, and may be killed."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.nn.parallel import DistributedDataParallel

import fastcass
from fastcass.torch import DataLoader
from tests.support.ranks import report

folder, last_step, *names = sys.argv[1:]
checkpoint = Path(folder, "checkpoint")
dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank, size = dist.get_rank(), dist.get_world_size()


def noisy(sample):
    features, label = sample
    return features + 0.1 * torch.randn(4), label


torch.manual_seed(rank + 100 * checkpoint.exists())  # Only the first seed of rank 0 may count.
tables = [fastcass.Table(name, ["features", "label"]) for name in names]
loader = DataLoader(
    fastcass.mix(tables, [2, 1]),
    48 // size,
    shuffle=True,
    seed=None,
    virtual_ranks=6,
    length="count",
    transform=noisy,
    shuffle_bytes=20_000,
)
model = DistributedDataParallel(torch.nn.Linear(4, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
everything = {"model": model, "loader": loader}
if checkpoint.exists():
    dcp.load(everything, checkpoint_id=checkpoint)
seen = {"losses": [], "length": len(loader) if rank == size - 1 else None}
dist.barrier()  # The others wait here, so that rank must have counted alone.

while loader.state_dict()["epoch"] < 2:
    for features, labels in loader:
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(features), labels.long())).backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach())
        seen["losses"].append(total.item() / size)
        if len(seen["losses"]) == int(last_step) - 2:
            dcp.save(everything, checkpoint_id=checkpoint)
        if len(seen["losses"]) == int(last_step):
            report(seen)
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
report(seen)
