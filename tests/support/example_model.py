"""The model that the examples in the manual and in docstrings train."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def training_step(self, batch):
        features, labels = batch
        return torch.nn.functional.cross_entropy(self.layer(features), labels.long())
