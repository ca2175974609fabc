"""Tiny models for Hugging Face's Trainer, whose inputs spell the id of their row."""

import torch
import transformers

from fastcass.transformers import Trainer

_BLANK = 10


def tokenized(samples):
    """A `data_collator` for the columns `text`, which is an id's digits, and `labels`."""
    digits = [torch.tensor([*map(int, sample["text"])]) for sample in samples]
    tokens = torch.nn.utils.rnn.pad_sequence(digits, batch_first=True, padding_value=_BLANK)
    labels = torch.stack([sample["labels"] for sample in samples])
    return {"input_ids": tokens, "attention_mask": tokens != _BLANK, "labels": labels}


def ids_in(tokens):
    return [int("".join(str(each) for each in row if 0 <= each < _BLANK)) for row in tokens]


def classifier():
    """It has dropout, so equal weights also show that the random state was restored."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=11, num_hidden_layers=1, num_attention_heads=1, initializer_range=1.0, **sizes
    )
    return transformers.BertForSequenceClassification(config)


def arguments(folder, kind=transformers.TrainingArguments, **changes):
    usual = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": 8,
        "per_device_eval_batch_size": 8,
        "learning_rate": 1e-2,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return kind(str(folder), **usual | changes)


class Recording(Trainer):
    """Notes the ids of each training batch, with its epoch."""

    def __init__(self, folder, data=None, *, callbacks=None, compute_metrics=None, **changes):
        args = arguments(folder, **changes)
        super().__init__(
            classifier(),
            args,
            tokenized,
            data,
            callbacks=callbacks,
            compute_metrics=compute_metrics,
        )
        self.trained = []

    def training_step(self, model, inputs, *rest):
        self.trained.append([int(self.state.epoch), ids_in(inputs["input_ids"].tolist())])
        return super().training_step(model, inputs, *rest)

    def weights(self):
        return torch.cat([each.flatten() for each in self.model.parameters()]).tolist()


def rows_of(trained, epoch):
    return [row for number, batch in trained if number == epoch for row in batch]


def row_by_row(rows):
    """Return an untrained classifier's mean loss and its logits, with no batching."""
    model = classifier().eval()
    with torch.no_grad():
        samples = [{"text": str(row), "labels": torch.tensor(row % 2)} for row in rows]
        outputs = [model(**tokenized([sample])) for sample in samples]
    loss = sum(each.loss.item() for each in outputs) / len(rows)
    return loss, torch.cat([each.logits for each in outputs]).numpy()
