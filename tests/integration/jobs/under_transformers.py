"""One rank under Hugging Face's Trainer. A first launch is killed, and a second resumes it."""

import os
import signal
import sys
from pathlib import Path

import torch
import transformers

import fastcass
from fastcass.transformers import Trainer
from tests.support.hugging_face import Recording, arguments, ids_in, tokenized
from tests.support.ranks import report

folder, name, phase = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
table = fastcass.Table(name, {"text": "text", "labels": "label"})
OPTIONS = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 2}
seen = {}


class Killed(transformers.TrainerCallback):
    """Ends the process inside the second epoch, one step after a checkpoint."""

    def on_step_end(self, args, state, control, **_):
        if state.epoch > 1.4 and state.global_step % 2:
            report(seen | {"killed": killed.trained, "step": state.global_step})
            killed.accelerator.wait_for_everyone()
            os.kill(os.getpid(), signal.SIGKILL)


def evaluated(data):
    def metrics(found):
        return {"ids": sorted(ids_in(found.inputs.tolist())), "labels": len(found.label_ids)}

    trainer = Recording(folder, compute_metrics=metrics, include_for_metrics=["inputs"])
    output = trainer.predict(data)
    return trainer.evaluate(data) | {"logits": output.predictions.tolist()}


def language_model_losses():
    """Its loss is divided by the tokens of all ranks. Here each row has equally many."""

    def collated(samples):
        tokens = tokenized([each | {"text": each["text"].zfill(3)} for each in samples])[
            "input_ids"
        ]
        return {"input_ids": tokens, "labels": tokens}

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 11}
    config = transformers.LlamaConfig(num_attention_heads=1, initializer_range=1.0, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    expected = model(**collated(list(fastcass.torch.DataLoader(table, None, world_size=1)))).loss
    found = Trainer(model, arguments(folder), collated).evaluate(table)["eval_loss"]
    return [found, expected.item()]


def elastic(ranks, **changes):
    dataset = fastcass.torch.CassandraIterableDataset(table, virtual_ranks=2)
    return Recording(
        folder / "elastic", dataset, per_device_train_batch_size=16 // ranks, **changes
    )


if phase == "alone":
    resumed = elastic(ranks=1)
    resumed.train(resume_from_checkpoint=str(folder / "elastic" / "checkpoint-3"))
    report(resumed.trained)
elif phase == "first":
    whole = Recording(folder / "whole", table, gradient_accumulation_steps=2)
    whole.eval_dataset, whole.args.eval_strategy, whole.args.eval_steps = table, "steps", 3
    whole.train()
    seen |= {"whole": whole.trained, "weights": whole.weights(), "evaluated": evaluated(table)}
    seen["evaluations"] = sum("eval_loss" in entry for entry in whole.state.log_history)
    seen["padded"] = whole.callback_handler.train_dataloader.stats.padded_rows
    saving = elastic(whole.args.world_size, save_strategy="steps", save_steps=3)
    saving.train()
    seen |= {"elastic": saving.trained, "folder": str(folder)}
    seen["one row"] = evaluated(table.filter(lambda ids: ids == 7, "id"))
    seen["language model"] = language_model_losses()
    killed = Recording(folder / "run", table, callbacks=[Killed()], **OPTIONS)
    killed.train()
else:
    resumed = Recording(folder / "run", table, **OPTIONS)
    resumed.train(resume_from_checkpoint=True)
    report({"resumed": resumed.trained, "weights": resumed.weights()})
    resumed.accelerator.end_training()
