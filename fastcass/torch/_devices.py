"""Chooses the memory that batches are delivered in, from `device=` and `pin_memory=`."""

import warnings
from typing import Any

import torch

from fastcass.errors import ConfigError
from fastcass.torch._cuda import CudaSlabs
from fastcass.torch._pinned import PinnedSlabs
from fastcass.torch._slabs import OtherDeviceSlabs, PageableSlabs, Target


def parse_device(device: torch.device | str | int) -> torch.device:
    try:
        return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError("a torch device, such as 'cuda' or 'cuda:1'") from None


def choose_slabs(
    device: torch.device | None, pin_memory: bool, prefetch_batches: int
) -> Target[Any]:
    if device is None or device.type == "cpu":
        if pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory=True has no effect without a CUDA device.", stacklevel=3)
            return PageableSlabs()
        return PinnedSlabs() if pin_memory else PageableSlabs()
    if device.type != "cuda":
        return OtherDeviceSlabs(device)
    if not torch.cuda.is_available():
        raise ConfigError(f"device='{device}' needs CUDA, and torch finds none. Leave device= out.")
    return CudaSlabs(device, prefetch_batches)
