"""Hugging Face's Trainer in one process. tests/integration/test_transformers.py has ranks."""

import inspect
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import fastcass
from fastcass.errors import ConfigError, DataError, StateError
from fastcass.torch import CassandraIterableDataset
from fastcass.transformers import Trainer, TrainerMixin
from fastcass.transformers._evaluation import EvaluationBatches
from tests.support.encoding import collection, int32
from tests.support.hugging_face import (
    Recording,
    arguments,
    classifier,
    ids_in,
    row_by_row,
    rows_of,
    tokenized,
)
from tests.support.live import LiveTable, live
from tests.support.scripted import ScriptedNode, ScriptedTable

ROWS = list(range(35))
TYPES = {"id": "int", "text": "text", "label": "int", "tokens": "list<int>"}


def scripted(rows):
    cells = [
        [int32(n), str(n).encode(), int32(n % 2), collection([int32(int(d)) for d in f"{n:03}"])]
        for n in rows
    ]
    return ScriptedTable(TYPES, cells)


@pytest.fixture
def node():
    with ScriptedNode(scripted(ROWS)) as node:
        yield node


@pytest.fixture
def table(node):
    columns = {"id": "id", "text": "text", "labels": "label"}
    return fastcass.Table("ks.t", columns, cluster=node.address)


def test_each_epoch_has_each_row_once_in_a_new_order(table, tmp_path):
    trainer = Recording(tmp_path, table, gradient_accumulation_steps=2)
    assert trainer.train().global_step == 6
    first, second = (rows_of(trainer.trained, epoch) for epoch in range(2))
    assert sorted(first) == sorted(second) == ROWS
    assert ROWS != first != second
    assert trainer.num_examples(trainer.get_train_dataloader()) == 35


@pytest.mark.parametrize(
    ("changes", "is_same"), [({"data_seed": 42, "seed": 1}, True), ({"seed": 1}, False)]
)
def test_the_order_follows_data_seed_and_else_seed(table, tmp_path, changes, is_same):
    def order(**changes):
        loader = Recording(tmp_path, table, **changes).get_train_dataloader()
        return [ids_in(batch["input_ids"].tolist()) for batch in loader]

    assert (order(**changes) == order(seed=42)) is is_same


def test_a_sequential_order_drop_last_and_workers(table, tmp_path):
    changes = {"dataloader_drop_last": True, "dataloader_num_workers": 1}
    trainer = Recording(tmp_path, table, train_sampling_strategy="sequential", **changes)
    trainer.train()
    assert rows_of(trainer.trained, 0) == rows_of(trainer.trained, 1) == ROWS[:32]
    assert len(trainer.predict(table).predictions) == 35


@pytest.mark.parametrize("accumulation", [pytest.param(1, marks=pytest.mark.slow), 2, 5])
def test_every_checkpoint_resumes_to_the_same_weights(table, tmp_path, accumulation):
    changes = {"gradient_accumulation_steps": accumulation}
    whole = Recording(tmp_path, table, save_strategy="steps", save_steps=1, **changes)
    steps = whole.train().global_step
    for step in range(1, steps):
        again = Recording(tmp_path, table, **changes)
        again.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{step}"))
        epoch, within = divmod(step, steps // 2)
        assert again.trained == whole.trained[5 * epoch + accumulation * within :]
        assert again.weights() == whole.weights()


def test_a_resume_neither_counts_nor_collates_what_is_done(table, tmp_path, monkeypatch):
    Recording(tmp_path, table, max_steps=3, save_strategy="steps", save_steps=3).train()
    monkeypatch.delattr("fastcass._pipeline.runner.count_shard")
    again, collated = Recording(tmp_path, table, num_train_epochs=1), []
    again.data_collator = lambda samples: collated.extend(samples) or tokenized(samples)
    again.train(resume_from_checkpoint=True)
    assert len(collated) == len(rows_of(again.trained, 0)) == 11


@pytest.mark.parametrize("step", [0, 1])
def test_a_checkpoint_inside_a_step_repeats_the_batches_of_that_step(table, tmp_path, step):
    """That is when `enable_jit_checkpoint` saves, after a SIGTERM."""

    class Preempted(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == step:
                whole._save_checkpoint(whole.model, trial=None)

    changes = {"gradient_accumulation_steps": 4}
    whole = Recording(tmp_path, table, callbacks=[Preempted()], **changes)
    whole.train()
    again = Recording(tmp_path, table, **changes)
    again.train(resume_from_checkpoint=True)
    assert again.trained == whole.trained[4 * step :]


def test_a_checkpoint_that_cannot_be_continued_is_refused_with_a_remedy(table, tmp_path):
    Recording(tmp_path, table, max_steps=2, save_strategy="steps", save_steps=2).train()
    with pytest.raises(StateError, match=r"is 4, and was 8.*ignore_data_skip"):
        Recording(tmp_path, table, per_device_train_batch_size=4).train(True)
    with pytest.raises(StateError, match=r"is 2, and was 1.*ignore_data_skip"):
        Recording(tmp_path, table, gradient_accumulation_steps=2).train(True)
    (tmp_path / "checkpoint-2" / "fastcass_state.json").unlink()
    with pytest.raises(StateError, match=r"fastcass_state\.json.*ignore_data_skip"):
        Recording(tmp_path, table).train(True)
    anew = Recording(tmp_path, table, ignore_data_skip=True)
    anew.train(True)
    assert sorted(rows_of(anew.trained, 0)) == ROWS


def test_a_step_count_that_has_lost_the_place_is_refused(table, tmp_path):
    class CutShort(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 1

    changes = {"save_strategy": "steps", "save_steps": 3, "max_steps": 6}
    Recording(tmp_path, table, callbacks=[CutShort()], **changes).train()
    with pytest.raises(StateError, match=r"2 batches of epoch 1.* 3 of epoch 0"):
        Recording(tmp_path, table).train(str(tmp_path / "checkpoint-3"))


def test_no_password_is_in_a_checkpoint(node, tmp_path):
    cluster = fastcass.ClusterConfig(node.address, username="u", password="hush-hush")
    table = fastcass.Table("ks.t", {"text": "text", "labels": "label"}, cluster=cluster)
    Recording(tmp_path, table, max_steps=1, save_strategy="steps", save_steps=1).train()
    assert json.loads((tmp_path / "checkpoint-1/fastcass_state.json").read_text())["batches"] == 1
    assert not any(b"hush-hush" in path.read_bytes() for path in tmp_path.glob("*/*"))


def test_evaluation_weighs_each_row_alike_and_sees_rows_that_were_added(node, table, tmp_path):
    trainer = Recording(tmp_path, compute_metrics=lambda found: {"rows": len(found.label_ids)})
    for rows in (ROWS, list(range(43))):
        node.table.rows, node.table.tokens = scripted(rows).rows, scripted(rows).tokens
        loss, logits = row_by_row(rows)
        metrics = trainer.evaluate(table)
        assert (metrics["eval_rows"], metrics["eval_loss"]) == (len(rows), pytest.approx(loss))
        assert np.allclose(trainer.predict(table).predictions, logits, atol=1e-4)


def test_metrics_by_the_batch_are_told_of_the_last(table, tmp_path):
    calls = []

    def metrics(found, compute_result):
        calls.append((len(found.label_ids), compute_result))
        return {}

    Recording(tmp_path, compute_metrics=metrics, batch_eval_metrics=True).evaluate(table)
    assert calls == [(8, False)] * 4 + [(3, True)]


def test_one_dataset_with_options_serves_for_training_and_named_evaluations(table, tmp_path):
    dataset = CassandraIterableDataset(table, steps_per_epoch=2, cache=tmp_path / "cache")
    args = arguments(tmp_path, eval_strategy="steps", eval_steps=3)
    plain = [{"text": "7", "labels": torch.tensor(1)}] * 5
    args.remove_unused_columns = False
    trainer = Trainer(
        classifier(),
        args,
        tokenized,
        dataset,
        {"table": dataset, "plain": plain},
        compute_metrics=lambda found: {"rows": len(found.label_ids)},
    )
    assert trainer.train().global_step == 4
    logged = {key: value for entry in trainer.state.log_history for key, value in entry.items()}
    assert (logged["eval_table_rows"], logged["eval_plain_rows"]) == (35, 5)
    assert any((tmp_path / "cache").iterdir())


def test_a_mix_of_tables_with_stages(table, tmp_path, monkeypatch):
    # A scripted node's tokens are not the hashes of its keys, so those look masked.
    monkeypatch.setattr("fastcass._pipeline.opening.refuse_a_masked_key", lambda *_: None)
    low = table.filter(lambda ids: ids < 10, "id")
    some = table.filter(lambda ids: ids >= 10, "id").sample(0.5)
    expected = ROWS[:10] + some.read()["id"].tolist()
    trainer = Recording(tmp_path, fastcass.mix([low, some]))
    trainer.train()
    assert sorted(rows_of(trainer.trained, 0)) == sorted(rows_of(trainer.trained, 1)) == expected
    assert len(trainer.predict(fastcass.mix([low, some])).predictions) == len(expected) < 35


def test_the_outputs_of_several_heads_are_all_put_in_the_order_of_the_shards():
    batches = EvaluationBatches(None, SimpleNamespace(num_processes=2))
    batches._rows, gathered = [[1, 1], [1, 1]], np.array([0, 2, 1, 3])
    ordered = batches.in_table_order(([gathered, gathered], {"labels": gathered}))
    np.testing.assert_equal(ordered, ([np.arange(4)] * 2, {"labels": np.arange(4)}))


def test_sequences_are_samples(tmp_path):
    def collated(samples):
        return tokenized([{"text": str(int(ids[0])), "labels": ids[1] % 2} for ids in samples])

    with live(LiveTable.counting(20, width=5)) as (rows,):
        trainer = Recording(tmp_path, rows.sequences(3), num_train_epochs=1)
        trainer.data_collator = collated
        trainer.train()
    assert sorted(rows_of(trainer.trained, 0)) == [1000 * k + c for k in range(4) for c in range(3)]


def test_a_table_that_grows_before_a_resume_keeps_the_length_and_warns(tmp_path):
    def run(**changes):
        trainer = Recording(tmp_path, rows, num_train_epochs=1, **changes)
        trainer.data_collator = lambda ids: tokenized(
            [{"text": str(int(each)), "labels": each % 2} for each in ids]
        )
        return trainer

    with live(source := LiveTable.counting(40)) as (rows,):
        first = run(max_steps=2, save_strategy="steps", save_steps=2)
        first.train()
        source.versions |= {(k, 0): 0 for k in range(40, 80)}
        source.commit()
        second = run()
        with pytest.warns(UserWarning, match="has grown"):
            assert second.train(resume_from_checkpoint=True).global_step == 5
    assert len(set(rows_of(first.trained + second.trained, 0))) == 40


@pytest.mark.parametrize("label", ["label", "labels"])
def test_the_default_collator_takes_int_columns_and_is_spared_the_others(node, tmp_path, label):
    columns = {"input_ids": "tokens", label: "label", "text": "text", "id": "id"}
    table = fastcass.Table("ks.t", columns, cluster=node.address)
    trainer = Trainer(classifier(), arguments(tmp_path, max_steps=1), train_dataset=table)
    assert set(next(iter(trainer.get_train_dataloader()))) == {"input_ids", "labels"}
    assert trainer.train().global_step == 1


@pytest.mark.parametrize(("removes", "kept"), [(True, set()), (False, {"id"})])
def test_columns_are_removed_after_a_collator_of_the_users(table, tmp_path, removes, kept):
    trainer = Recording(tmp_path, table, remove_unused_columns=removes)
    trainer.data_collator = lambda samples: tokenized(samples) | {"id": 0, "made": 1}
    batch = next(iter(trainer.get_train_dataloader()))
    assert set(batch) == {"input_ids", "attention_mask", "labels", "made"} | kept


def test_the_mixin_serves_a_subclass_that_generates(node, tmp_path):
    class Seq2Seq(TrainerMixin, transformers.Seq2SeqTrainer):
        pass

    sizes = {"vocab_size": 11, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(decoder_start_token_id=0, **sizes)
    )
    table = fastcass.Table(
        "ks.t", {"input_ids": "tokens", "labels": "tokens"}, cluster=node.address
    )
    changes = {"predict_with_generate": True, "generation_max_length": 3, "num_train_epochs": 1}
    args = arguments(tmp_path, transformers.Seq2SeqTrainingArguments, **changes)
    trainer = Seq2Seq(model, args, train_dataset=table)
    assert trainer.train().global_step == 5
    assert ids_in(trainer.predict(table).label_ids[:, :3].tolist()) == ROWS


def test_mistakes_name_their_remedy(node, table, tmp_path):
    def train(data, collator=None, **changes):
        Trainer(classifier(), arguments(tmp_path, **changes), collator, data).train()

    with pytest.raises(ConfigError, match=r"None of the table's columns id, text.*data_collator"):
        train(table)
    with pytest.raises(ConfigError, match="gives a tuple"):
        train(fastcass.Table("ks.t", ["tokens", "label"], cluster=node.address))
    with pytest.raises(ConfigError, match="returned a list"):
        train(table, lambda samples: samples)
    with pytest.raises(ConfigError, match="per_device_train_batch_size"):
        train(CassandraIterableDataset(table, 8))
    with pytest.raises(ConfigError, match="steps_per_epoch"):
        train(table.sample(0.5, resample=True))
    with pytest.raises(ConfigError, match="'random' or 'sequential'"):
        train(table, train_sampling_strategy="group_by_length")
    with pytest.raises(DataError, match="no batch to train on"):
        train(table.filter(lambda ids: ids < 0, "id"))
    with pytest.raises(ConfigError, match="without weights"):
        Recording(tmp_path).evaluate(fastcass.mix([table, table], [1, 2]))
    with pytest.raises(ConfigError, match="Put it first"):
        type("Late", (transformers.Trainer, TrainerMixin), {})


def test_the_trainer_has_every_method_that_the_mixin_overrides():
    """A method that transformers renamed would never be called, in silence."""
    methods = [name for name, value in vars(TrainerMixin).items() if inspect.isfunction(value)]
    overriding = [name for name in methods if "table" not in name]
    assert [name for name in overriding if not hasattr(transformers.Trainer, name)] == []
