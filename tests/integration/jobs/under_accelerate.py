"""One of two ranks under Accelerate."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration

import fastcass
from fastcass.accelerate import prepare
from fastcass.errors import StateError
from fastcass.torch import DataLoader
from tests.support.epochs import interrupted, listed
from tests.support.ranks import report

table = fastcass.Table(sys.argv[2], "value")


def run(checkpoint=None):
    """Each step's batch, whether it synced and the weight after it; and the checkpoints."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = torch.nn.Linear(1, 1, bias=False)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1e-3))
    loader = prepare(accelerator, DataLoader(table, 64, shuffle=True))
    steps, checkpoints = [], []

    def save():
        if not checkpoint:
            folder = Path(sys.argv[1], str(len(checkpoints)))
            checkpoints.append((accelerator.save_state(folder), len(steps)))

    if checkpoint:
        accelerator.load_state(checkpoint)
    for epoch in range(loader.state_dict()["epoch"], 2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch.float()[:, None]).mean())
                optimizer.step()
                optimizer.zero_grad()
            synced = accelerator.sync_gradients
            steps.append([epoch, batch.tolist(), synced, model.module.weight.item()])
            if synced:
                save()
        save()
    accelerator.wait_for_everyone()
    return steps, checkpoints


def configured(**options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    return listed(prepare(accelerator, DataLoader(table, 64, shuffle=True)))


def gathered():
    """This rank's batches, and how many rows the metrics get from all ranks."""
    accelerator, own, rows = Accelerator(cpu=True), [], 0
    for batch in prepare(accelerator, DataLoader(table, 64, steps_per_epoch=8)):
        own.append(batch.tolist())
        rows += len(accelerator.gather_for_metrics(batch))
    return {"fixed": own, "gathered": rows}


def uneven():
    """With `even=None`, from a checkpoint between epochs and from one inside an epoch."""
    accelerator = Accelerator(cpu=True)
    loader = prepare(accelerator, DataLoader(table, 64, shuffle=True, even=None))
    listed(loader)
    between = accelerator.save_state(Path(sys.argv[1], "between"))
    seen = {"second": listed(loader), "error": None}
    interrupted(loader, 1)
    inside = accelerator.save_state(Path(sys.argv[1], "inside"))
    accelerator.wait_for_everyone()
    accelerator.load_state(between)
    seen["resumed"] = listed(loader)
    try:
        accelerator.load_state(inside)
    except StateError as error:
        seen["error"] = str(error)
    return seen


plain = listed(Accelerator(cpu=True).prepare(DataLoader(table, 64, shuffle=True)))
through, checkpoints = run()
again = [[done, run(folder)[0]] for folder, done in checkpoints]
changes = [{}, {"split_batches": True}, {"dispatch_batches": True}, {"even_batches": False}]
seen = {"plain": plain, "through": through, "resumed": again, "uneven": uneven()} | gathered()
report(seen | {"configured": [configured(**options) for options in changes]})
torch.distributed.destroy_process_group()
