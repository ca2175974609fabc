"""Device placement, checkpoints and gradient accumulation under Accelerate."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from fastcass._util.extras import needs_extra as _needs_extra
from fastcass.errors import ConfigError

with _needs_extra("accelerate"):
    from accelerate import Accelerator

    from fastcass.torch import DataLoader

__all__ = ["prepare"]


def prepare(accelerator: Accelerator, loader: DataLoader) -> "_PreparedLoader":
    """Use in place of `accelerator.prepare(loader)`, and iterate over what it returns.

    Batches arrive on the accelerator's device, `save_state` and `load_state` cover the position,
    and gradient accumulation syncs on the last batch of each epoch.

    Example:
        >>> import accelerate, fastcass.accelerate, fastcass.torch
        >>> loader = fastcass.torch.DataLoader(table, batch_size=256)
        >>> loader = fastcass.accelerate.prepare(accelerate.Accelerator(cpu=True), loader)
        >>> [len(labels) for features, labels in loader]
        [256, 256, 88]
    """
    if not isinstance(loader, DataLoader) or not loader._scans:
        raise ConfigError(
            f"This {type(loader).__name__} is not a fastcass.torch.DataLoader that scans a table. "
            "Pass it to accelerator.prepare() instead."
        )
    if accelerator.device_placement:
        loader._scan._default_to(accelerator.device)
    prepared = _PreparedLoader(accelerator, loader)
    if hasattr(loader, "state_dict"):
        accelerator.register_for_checkpointing(prepared)
    return prepared


class _PreparedLoader:
    """Tells Accelerate which batch is an epoch's last. Other attributes are the loader's."""

    def __init__(self, accelerator: Accelerator, loader: DataLoader) -> None:
        self._loader, self._gradient_state = loader, accelerator.gradient_state
        # Accelerate reads these two. The remainder of -1 says that the row count is unknown.
        self.end_of_dataloader, self.remainder = False, -1

    def __iter__(self) -> Iterator[Any]:
        self.end_of_dataloader, epoch = False, None
        self._gradient_state._add_dataloader(self)
        try:
            with closing(iter(self._loader)) as batches:
                for batch in batches:
                    epoch = epoch or self._loader._scan._runner.counter.latest
                    assert epoch is not None
                    self.end_of_dataloader = not epoch.has_more()
                    yield batch
        finally:
            self._gradient_state._remove_dataloader(self)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_loader"), name)
