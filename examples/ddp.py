"""Train a classifier with DDP, and go on from the last checkpoint after a restart.

    torchrun --nproc-per-node 2 examples/ddp.py shop.samples --inputs 64 --classes 10

The table needs a vector or list of floats, `features`, and an integer, `label`. FASTCASS_HOSTS
names the cluster. Kill the job at any time and run it again: it ends with the same weights.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import fastcass
from fastcass.torch import DataLoader


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="keyspace.table")
    parser.add_argument("--inputs", type=int, required=True, help="the length of `features`")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    return parser.parse_args()


def save_atomically(state: dict[str, Any], path: Path) -> None:
    """A job that is killed while it writes leaves the earlier checkpoint whole."""
    unfinished = path.with_name(f"{path.name}.tmp")
    with unfinished.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def train(args: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(args.inputs, args.classes).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    table = fastcass.Table(args.table, ["features", fastcass.Column("label", dtype="int64")])
    loader = DataLoader(table, args.batch_size, shuffle="stable", device=device)
    parts: dict[str, Any] = {"model": model.module, "optimizer": optimizer, "loader": loader}

    def save() -> None:
        if dist.get_rank() == 0:  # Its loader's state holds the positions of all ranks.
            state = {name: part.state_dict() for name, part in parts.items()}
            save_atomically(state, args.checkpoint)

    if args.checkpoint.exists():
        state = torch.load(args.checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(state[name])

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        for step, (features, labels) in enumerate(loader, start=1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
            if step % args.save_every == 0:
                save()
        save()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {loader.stats.batches} steps in this run", flush=True)
    loader.close()


def main() -> None:
    args, device = parse_arguments(), torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
