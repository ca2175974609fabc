"""One of four gloo ranks, under trainers that have their own idea of who reads which rows."""

import os
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

sys.modules["tensorflow"] = None  # Keras would load it if it could.
os.environ["KERAS_BACKEND"] = "torch"

import keras  # noqa: E402
import lightning  # noqa: E402
import torch  # noqa: E402
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig  # noqa: E402
from accelerate.state import AcceleratorState  # noqa: E402
from lightning.pytorch.plugins.environments import TorchElasticEnvironment  # noqa: E402
from torch.distributed.tensor import distribute_tensor  # noqa: E402

import fastcass  # noqa: E402
from fastcass.accelerate import prepare  # noqa: E402
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader  # noqa: E402
from tests.support.epochs import flat, interrupted, listed, resumed  # noqa: E402
from tests.support.lightning_runs import fit, trainer  # noqa: E402
from tests.support.ranks import report  # noqa: E402

table, folder = fastcass.Table("ks.t", "id"), Path(sys.argv[1])


class Wrapping(torch.utils.data.IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        yield from self.dataset


def made(**options):
    return DataLoader(table, 8, shuffle=True, **options)


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except fastcass.Error as error:
        return f"{type(error).__name__}: {error}"


def prepared(dispatch, wrap=False, workers=0, **options):
    """Two epochs of a dataset, in a loader as Hugging Face's Trainer makes it."""
    configuration = DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = Accelerator(cpu=True, dataloader_config=configuration)
    dataset = CassandraIterableDataset(table, shuffle=True, **options)
    plain = torch.utils.data.DataLoader(
        Wrapping(dataset) if wrap else dataset, 5, num_workers=workers
    )
    loader = accelerator.prepare(plain)
    return [flat(loader), flat(loader)]


def in_a_loop(set_up):
    """An epoch, and what follows rank 0's state after its second step."""
    batches = listed(set_up(made()))
    states = [interrupted(set_up(made()), 2)[1]]
    torch.distributed.broadcast_object_list(states)
    return {"batches": batches, "rest": outcome(lambda: listed(resumed(set_up(made()), *states)))}


class Parallel(lightning.LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.trained = folder, []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)

    def configure_model(self):
        """The strategy loads checkpoints only into a model that is spread over the mesh."""
        self.weight = torch.nn.Parameter(distribute_tensor(torch.zeros(4), self.device_mesh))

    def training_step(self, batch):
        self.trained.append(batch.tolist())
        return self.weight.to_local().sum()

    def on_train_batch_end(self, *_):
        if self.folder and len(self.trained) == 2:
            self.trainer.save_checkpoint(self.folder)

    def train_dataloader(self):
        return made()


def on_four(strategy):
    return {"strategy": strategy, "devices": 4, "plugins": [TorchElasticEnvironment()]}


def under_trainer(data, tensor):
    def run(model, checkpoint=None):
        strategy = lightning.pytorch.strategies.ModelParallelStrategy(data, tensor)
        trainer(max_epochs=1, **on_four(strategy)).fit(model, ckpt_path=checkpoint)
        return model.trained

    path = folder / f"{data}x{tensor}"
    return {"batches": run(Parallel(path)), "rest": run(Parallel(None), path)}


def under_fabric(data, tensor):
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda m, _: m, data, tensor)
    fabric = lightning.Fabric(accelerator="cpu", **on_four(strategy))
    fabric.launch()
    return in_a_loop(fabric.setup_dataloaders)


def under_accelerate(own_prepare, **sizes):
    AcceleratorState._reset_state()
    # Its own handler for tensor parallelism would ask for the transformers package.
    configuration = ParallelismConfig(tp_handler=object(), **sizes)
    with patch.object(Accelerator, "multi_device", True):  # It refuses a mesh of CPUs.
        accelerator = Accelerator(cpu=True, parallelism_config=configuration)
    if own_prepare:
        return in_a_loop(accelerator.prepare_data_loader)
    return in_a_loop(lambda loader: prepare(accelerator, loader))


def under_keras(data, model):
    devices = [f"cpu:{index}" for index in range(4)]
    mesh = keras.distribution.DeviceMesh((data, model), ["batch", "model"], devices)
    layouts = keras.distribution.LayoutMap(mesh)
    with keras.distribution.ModelParallel(layout_map=layouts, auto_shard_dataset=False).scope():
        return in_a_loop(lambda loader: loader)


def warned_under_keras():
    alone = resumed(made(world_size=1), interrupted(made(world_size=1), 2)[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        keras.Sequential([keras.layers.Identity()]).predict(alone, verbose=0)
    return " ".join(str(warning.message) for warning in caught)


def noise_by_index():
    dataset = CassandraDataset(table, keys=[0], transform=lambda _: torch.rand(()))
    return flat(DataLoader(dataset, seed=0))


seen = {
    "state under Keras": warned_under_keras(),
    "dispatched": prepared(None),
    "dispatched from workers": prepared(None, workers=1),
    "dispatched through a wrapper": prepared(None, wrap=True),
    "sliced": prepared(False),
    "sliced from workers": prepared(False, workers=1),
    "dispatched shard": outcome(prepared, None, rank=int(os.environ["RANK"]), world_size=4),
    "Keras 2": under_keras(2, 2),
}
for data in (1, 4, 2):
    seen[f"Trainer {data}"] = under_trainer(data, 4 // data)
for data in (1, 2):
    seen[f"Fabric {data}"] = under_fabric(data, 4 // data)
seen["noise"] = noise_by_index()
seen["unordered"] = outcome(listed, made(in_order=False))
seen["own rank"] = listed(made(rank=int(os.environ["RANK"]), world_size=4, even=None))
seen["DDP afterwards"] = fit(made(), max_epochs=1, **on_four("ddp")).trained
seen["Fabric 4"] = under_fabric(4, 1)
seen["Accelerate 1"] = under_accelerate(False, tp_size=4)
seen["Accelerate 2"] = under_accelerate(False, dp_shard_size=2, tp_size=2)
seen["Accelerate with its own prepare 2"] = under_accelerate(True, dp_shard_size=2, cp_size=2)
report(seen)
torch.distributed.destroy_process_group()
