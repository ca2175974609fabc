import lightning
import pytest
import torch

import fastcass
from fastcass.errors import ConfigError
from fastcass.torch import DataLoader
from tests.support.epochs import flat, listed
from tests.support.lightning_runs import Recorder, fit, trainer
from tests.support.scripted import ScriptedNode, ScriptedTable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def table():
    with ScriptedNode(ScriptedTable.counting(11)) as node:
        yield fastcass.Table("ks.t", "id", cluster=node.address)


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
@pytest.mark.parametrize(
    ("options", "validates"),
    [
        ({"max_epochs": 3}, False),
        ({"max_epochs": 3}, True),
        ({"max_steps": 8}, False),
        ({"max_steps": 8, "val_check_interval": 2}, True),
        ({"max_epochs": 3, "limit_train_batches": 2}, False),
    ],
    ids=["epochs", "epochs-validated", "steps", "steps-validated", "limited"],
)
def test_resuming_from_every_hook(table, tmp_path, steps_per_epoch, options, validates):
    def loader():
        return DataLoader(table, 4, shuffle=True, steps_per_epoch=steps_per_epoch)

    def run(folder=None, checkpoint=None):
        validation = DataLoader(table, 8) if validates else None
        return fit(loader(), folder, checkpoint, validation, **options)

    through, plain = run(tmp_path / "through"), loader()
    expected = [
        [epoch, step, batch]
        for epoch in range(3)
        for step, batch in enumerate(listed(plain)[: options.get("limit_train_batches")])
    ]
    assert through.trained == expected[: options.get("max_steps")]
    for path, done in through.checkpoints:
        again = run(checkpoint=path)
        assert again.trained == through.trained[done:], path.name
        assert again.weight == through.weight


@pytest.mark.parametrize("length", [{}, {"steps_per_epoch": 3}, {"length": "count"}], ids=str)
@pytest.mark.parametrize("first_stop", [2, 3])
def test_resuming_twice(table, tmp_path, length, first_stop):
    def run(folder=None, checkpoint=None, max_steps=7):
        loader = DataLoader(table, 4, shuffle=True, **length)
        return fit(loader, folder, checkpoint, max_steps=max_steps)

    expected = run().trained
    stopped = run(tmp_path / "first", max_steps=first_stop)
    second = run(tmp_path / "second", stopped.checkpoints[-1][0])
    assert stopped.trained + second.trained == expected
    for path, done in second.checkpoints:
        assert run(checkpoint=path).trained == expected[first_stop + done :], path.name


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
@pytest.mark.parametrize("done", [3, 4, 5])
def test_a_batch_that_failed_comes_again(table, tmp_path, steps_per_epoch, done):
    class Failing(Recorder):
        def on_train_batch_start(self, *_):
            if len(self.trained) == done:
                raise ZeroDivisionError

    def loader():
        return DataLoader(table, 4, shuffle=True, steps_per_epoch=steps_per_epoch)

    expected, model = fit(loader(), max_epochs=3).trained, Failing(tmp_path / "first")
    with pytest.raises(ZeroDivisionError):
        trainer(max_epochs=3).fit(model, loader())
    model.save()
    second = fit(loader(), tmp_path / "second", model.checkpoints[-1][0], max_epochs=3)
    assert second.trained == expected[done:]
    for path, more in second.checkpoints[::2]:
        assert fit(loader(), checkpoint=path, max_epochs=3).trained == expected[done + more :]


def test_predict_can_make_the_loader_again(table):
    predicted = trainer().predict(Recorder(None), DataLoader(table, 4, even=None))
    assert flat(predicted) == list(range(11))


def test_a_loader_that_cannot_resume_is_refused_before_training(table):
    for loader in (DataLoader(table, 4, in_order=False), DataLoader(torch.arange(8), 4)):
        with pytest.raises(ConfigError, match="leave the callback out"):
            fit(loader, max_epochs=1)


def test_a_fraction_of_an_epoch_needs_steps_per_epoch(table):
    options = {"max_epochs": 1, "limit_train_batches": 0.5}
    assert len(fit(DataLoader(table, 2, steps_per_epoch=4), **options).trained) == 2
    with pytest.raises(Exception, match="limit_train_batches"):
        fit(DataLoader(table, 2), **options)


def test_validating_at_a_fraction_of_an_epoch_needs_steps_per_epoch(table):
    def validated_after(**options):
        model, steps = Recorder(None), []
        model.on_validation_end = lambda: steps.append(len(model.trained))
        run = trainer(max_epochs=1, val_check_interval=0.5, num_sanity_val_steps=0)
        run.fit(model, DataLoader(table, 2, **options), DataLoader(table, 8))
        return steps

    assert validated_after(steps_per_epoch=4) == [2, 4]
    with pytest.raises(Exception, match="val_check_interval"):
        validated_after()


@pytest.mark.parametrize(
    ("steps_per_epoch", "max_steps", "estimate"), [(4, -1, 8), (None, 5, 5), (None, -1, -1)]
)
def test_estimated_steps_need_steps_per_epoch_or_max_steps(
    table, steps_per_epoch, max_steps, estimate
):
    run = trainer(max_epochs=2, max_steps=max_steps)
    run.fit(Recorder(None), DataLoader(table, 4, steps_per_epoch=steps_per_epoch))
    assert run.estimated_stepping_batches == estimate


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
def test_only_a_checkpoint_from_the_last_validation_resumes_with_the_closing_hooks(
    table, tmp_path, steps_per_epoch
):
    def run(model, checkpoint=None):
        loader = DataLoader(table, 4, steps_per_epoch=steps_per_epoch)
        trainer(max_epochs=2).fit(model, loader, DataLoader(table, 8), ckpt_path=checkpoint)

    def epochs_closed(checkpoint):
        model, closed = Recorder(None), []
        model.on_train_epoch_end = lambda: closed.append(model.current_epoch)
        run(model, checkpoint)
        return closed

    run(through := Recorder(tmp_path))
    last_batch, validation, epoch_end, *_ = (p for p, done in through.checkpoints if done == 3)
    assert epochs_closed(validation) == [0, 1]
    assert epochs_closed(last_batch) == epochs_closed(epoch_end) == [1]


@pytest.mark.parametrize("lacking", ["saving", "resuming"])
def test_both_runs_need_the_callback(table, tmp_path, monkeypatch, lacking):
    def run(role, **options):
        with monkeypatch.context() as patch:
            if role == lacking:
                patch.setattr("tests.support.lightning_runs.Checkpointing", lightning.Callback)
            return fit(DataLoader(table, 4, shuffle=True), max_epochs=2, **options)

    through = run("saving", folder=tmp_path)
    assert any(
        run("resuming", checkpoint=path).trained != through.trained[done:]
        for path, done in through.checkpoints
    )


def test_without_the_callback_a_resumed_run_skips_a_batch(table, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.lightning_runs.Checkpointing", lightning.Callback)
    through = fit(DataLoader(table, 2), tmp_path, max_epochs=1)
    path = next(path for path, done in through.checkpoints if done == 2)
    again = fit(DataLoader(table, 2), checkpoint=path, max_epochs=1)
    assert [batch for *_, batch in again.trained] == [[6, 7], [8, 9], [10]]  # Not [4, 5].


def test_without_the_callback_an_epoch_is_repeated_or_cut_short(table, tmp_path, monkeypatch):
    def run(**options):
        return fit(DataLoader(table, 4, shuffle=True), max_epochs=2, **options)

    monkeypatch.setattr("tests.support.lightning_runs.Checkpointing", lightning.Callback)
    through = run(folder=tmp_path)
    whole = [batch for *_, batch in through.trained]
    between_epochs = [path for path, done in through.checkpoints if done == 3]
    rests = [[batch for *_, batch in run(checkpoint=path).trained] for path in between_epochs]
    assert whole[:3] in rests
    assert whole[5:] in rests


class Estimating(Recorder):
    """Reading the estimate makes Lightning open the loader before it restores a checkpoint."""

    def configure_optimizers(self):
        self.estimate = self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


@pytest.mark.filterwarnings("error:The loaded state")
@pytest.mark.parametrize("steps_per_epoch", [None, 5])
def test_resuming_a_model_that_reads_the_estimated_steps(table, tmp_path, steps_per_epoch):
    def run(folder=None, checkpoint=None, **limit):
        model = Estimating(folder)
        loader = DataLoader(table, 2, shuffle=True, steps_per_epoch=steps_per_epoch)
        trainer(max_epochs=3, **limit).fit(model, loader, ckpt_path=checkpoint)
        model.save()
        return model

    expected, stopped = run().trained, run(tmp_path / "stopped", max_steps=7)
    for path, done in stopped.checkpoints[-10:]:
        assert run(checkpoint=path).trained == expected[done:], path.name
    idle = run(tmp_path / "idle", stopped.checkpoints[-1][0], max_steps=7)
    assert run(checkpoint=idle.checkpoints[-1][0]).trained == expected[7:]


def test_a_counted_length_gives_lightning_its_estimate(table):
    class Scheduled(Recorder):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
            self.steps = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.steps)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    model = Scheduled(None)
    trainer(max_epochs=3).fit(model, DataLoader(table, 4, shuffle="stable", length="count"))
    assert model.steps == len(model.trained) == 9
