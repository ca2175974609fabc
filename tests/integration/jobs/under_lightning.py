"""One of two ranks under Lightning's DDP."""

import sys
from pathlib import Path

from lightning.pytorch.plugins.environments import TorchElasticEnvironment

import fastcass
from fastcass.torch import DataLoader
from tests.support.lightning_runs import Recorder, fit, trainer
from tests.support.ranks import report

table = fastcass.Table(sys.argv[2], "value")


def ddp():
    return {"strategy": "ddp", "devices": 2, "plugins": [TorchElasticEnvironment()]}


def run(steps_per_epoch, folder=None, checkpoint=None):
    loader = DataLoader(table, 128, shuffle=True, steps_per_epoch=steps_per_epoch)
    return fit(loader, folder, checkpoint, DataLoader(table, 256), max_epochs=2, **ddp())


class Validator(Recorder):
    def validation_step(self, batch):
        self.trained.append(batch.tolist())


def validated(even):
    trainer(**ddp()).validate(model := Validator(None), DataLoader(table, 64, even=even))
    return model.trained


seen = {"validated": [validated("pad"), validated(None)]}
for steps in (None, 3):
    through = run(steps, Path(sys.argv[1], str(steps)))
    again = [[done, run(steps, checkpoint=path).trained] for path, done in through.checkpoints]
    seen[str(steps)] = {"through": through.trained, "resumed": again}
report(seen)
