"""Exact resume under Lightning. The private names of its training loop are all in this file."""

from typing import Any

from fastcass._util.extras import needs_extra as _needs_extra
from fastcass.errors import ConfigError

with _needs_extra("lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer

    from fastcass.torch import DataLoader

__all__ = ["Checkpointing"]

_COUNTERS = ("ready", "started", "processed", "completed")


class Checkpointing(Callback):
    """A callback that makes a resumed run continue with the first batch not yet trained on.

    Lightning reads one batch ahead, and on resuming it guesses from its counters where it stopped.
    Near the end of an epoch that guess is wrong, especially if the loader has no length. So this
    rewrites each checkpoint into one of two unambiguous forms: inside an epoch, or before one.

    Example:
        >>> from fastcass.lightning import Checkpointing
        >>> from fastcass.torch import DataLoader
        >>> options = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
        >>> trainer = lightning.Trainer(max_steps=3, callbacks=[Checkpointing()], **options)
        >>> trainer.fit(model, DataLoader(table, 100, shuffle=True))
        >>> trainer.save_checkpoint("step-3.ckpt")
        >>> trainer = lightning.Trainer(max_epochs=1, callbacks=[Checkpointing()], **options)
        >>> trainer.fit(model, DataLoader(table, 100, shuffle=True), ckpt_path="step-3.ckpt")
        >>> trainer.global_step  # 600 rows are 6 batches, and none was repeated or skipped.
        6
    """

    def __init__(self) -> None:
        self._resumes_before_epoch = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _loader_of(trainer)  # Refuse now, and not at the first checkpoint.
        if _unloaded_states(trainer):
            trainer.fit_loop._load_combined_loader_states()
            _open_again(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.train_dataloader is None:
            return
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"]["current"], loop["epoch_loop.batch_progress"]
        steps = batches["current"]["processed"]
        batches["is_last_batch"] &= batches["current"]["ready"] == steps
        if not steps:
            _stand_before_epoch(loop, epochs["processed"])
        elif batches["is_last_batch"] and not trainer.validating:
            _stand_before_epoch(loop, epochs["started"])
        else:
            _stand_inside_epoch(loop, epochs["started"] - 1)
            states = _unloaded_states(trainer) or [_loader_of(trainer).state_dict(steps=steps)]
            loop["state_dict"]["combined_loader"] = states

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        epochs = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_progress")
        self._resumes_before_epoch = (
            trainer.state.fn == "fit"
            and epochs is not None
            and epochs["current"]["started"] == epochs["current"]["processed"]
        )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._resumes_before_epoch:
            self._resumes_before_epoch = False
            # Lightning opened the loader before it called `set_epoch`, so it is reading epoch 0.
            _open_again(trainer)


def _unloaded_states(trainer: Trainer) -> list[dict[str, Any]]:
    """Return the checkpoint's loader states that Lightning has not yet passed to the loader.

    Lightning passes them on only when it opens the loader. `estimated_stepping_batches` makes it
    open the loader early, before it has restored the checkpoint.
    """
    loop = trainer.fit_loop
    return loop._combined_loader_states_to_load if loop.restarting else []


def _open_again(trainer: Trainer) -> None:
    """Start a new iteration over the loader, and drop any batch that was read ahead."""
    fetcher: Any = trainer.fit_loop._data_fetcher
    iter(fetcher)


def _loader_of(trainer: Trainer) -> DataLoader:
    loader = trainer.train_dataloader
    if not isinstance(loader, DataLoader) or not hasattr(loader, "state_dict"):
        raise ConfigError(
            f"Checkpointing cannot resume this {type(loader).__name__}. Train from one "
            "fastcass.torch.DataLoader that scans a table in order, or leave the callback out."
        )
    return loader


def _stand_before_epoch(loop: dict[str, Any], epoch: int) -> None:
    """Rewrite the counters in `loop` so that a resume starts at the beginning of `epoch`."""
    for scope in ("total", "current"):
        loop["epoch_progress"][scope] = dict.fromkeys(_COUNTERS, epoch)
    batches = loop["epoch_loop.batch_progress"]
    total = batches["total"]
    # Loggers count a step only after `on_train_batch_end`, from which this may have been called.
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] += (
        total["processed"] - total["completed"]
    )
    batches["total"] = dict.fromkeys(_COUNTERS, total["processed"])
    batches["current"], batches["is_last_batch"] = dict.fromkeys(_COUNTERS, 0), False
    loop["state_dict"].pop("combined_loader", None)  # The loader needs only the epoch's number.


def _stand_inside_epoch(loop: dict[str, Any], epoch: int) -> None:
    """Rewrite the counters in `loop` so that a resume continues `epoch` after its last step."""
    for scope in ("total", "current"):
        loop["epoch_progress"][scope].update(
            ready=epoch + 1, started=epoch + 1, processed=epoch, completed=epoch
        )
        batches = loop["epoch_loop.batch_progress"][scope]
        # A batch that was started and failed is trained on again.
        batches["ready"] = batches["started"] = batches["processed"]
