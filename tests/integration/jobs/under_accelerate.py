"""One of two ranks under Accelerate."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator

import fastcass
from fastcass.accelerate import prepare
from fastcass.torch import DataLoader
from tests.support.epochs import listed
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


plain = listed(Accelerator(cpu=True).prepare(DataLoader(table, 64, shuffle=True)))
through, checkpoints = run()
again = [[done, run(folder)[0]] for folder, done in checkpoints]
report({"plain": plain, "through": through, "resumed": again})
torch.distributed.destroy_process_group()
