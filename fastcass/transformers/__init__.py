"""Hugging Face's `Trainer`, for training on tables and evaluating on them."""

from fastcass._util.extras import needs_extra

with needs_extra("transformers"):
    from fastcass.transformers._trainer import Trainer, TrainerMixin

__all__ = ["Trainer", "TrainerMixin"]
