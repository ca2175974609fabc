"""Lightning runs that record their batches, and save a checkpoint at every chance."""

import lightning
import torch

from fastcass.lightning import Checkpointing


class Recorder(lightning.LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.folder, self.trained, self.checkpoints = folder, [], []

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]

    def training_step(self, batch, batch_idx):
        self.trained.append([self.current_epoch, batch_idx, batch.tolist()])
        return (self.weight - batch.float().mean()) ** 2

    def validation_step(self, batch):
        return batch.sum()

    def predict_step(self, batch):
        return batch

    def save(self, *_):
        """Notes the file, and how many batches this run had trained on."""
        if self.folder and not self.trainer.sanity_checking:
            path = self.folder / f"{len(self.checkpoints)}.ckpt"
            self.trainer.save_checkpoint(path)
            self.checkpoints.append((path, len(self.trained)))

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = save
    on_validation_end = on_train_epoch_end = save


def trainer(**options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return lightning.Trainer(accelerator="cpu", callbacks=[Checkpointing()], **quiet, **options)


def fit(loader, folder=None, checkpoint=None, validation=None, **options):
    model = Recorder(folder)
    trainer(**options).fit(model, loader, validation, ckpt_path=checkpoint)
    model.save()
    return model
