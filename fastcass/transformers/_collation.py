"""Passes a table's samples to the Trainer's `data_collator`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fastcass.errors import ConfigError

_NARROW_INTEGERS = (torch.int8, torch.int16, torch.int32)


@dataclass(frozen=True)
class Collation:
    """A `collate_fn` that gives the model's inputs. It pickles, for workers.

    The Trainer normally removes the columns that the model does not take before it calls the
    collator, which would leave a tokenizing collator without its text. Here, only the collators of
    transformers itself are spared those columns. Any other gets them, and they are removed after.

    Attributes:
        collator: The `data_collator`.
        model_inputs: The names that the model takes, or None if no column is to be removed.
        label_names: The inputs that are labels. Torch's losses need class labels as int64, and
            Cassandra's `int` is int32, so these are widened.
    """

    collator: Callable[[list[Any]], Any]
    model_inputs: Collection[str] | None
    label_names: Collection[str]

    def __call__(self, samples: list[Any]) -> dict[str, Any]:
        first = samples[0]
        columns = list(first) if isinstance(first, Mapping) else []
        unused = self._unused(columns)
        if getattr(self.collator, "__module__", "").startswith("transformers."):
            _check_usable(first, columns, unused)
            samples = [_without(sample, unused) for sample in samples]
        batch = self.collator(samples)
        if not isinstance(batch, Mapping):
            raise ConfigError(
                f"The data_collator returned a {type(batch).__name__}. It must return a dict of "
                "the model's inputs."
            )
        inputs = _without(batch, unused)
        for name in self.label_names:
            if getattr(inputs.get(name), "dtype", None) in _NARROW_INTEGERS:
                inputs[name] = inputs[name].long()
        return inputs

    def _unused(self, columns: Sequence[str]) -> set[str]:
        return set() if self.model_inputs is None else set(columns).difference(self.model_inputs)


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _check_usable(sample: object, columns: Sequence[str], unused: Collection[str]) -> None:
    """Raise if a collator of transformers could make no input for the model from `sample`."""
    if not columns:
        raise ConfigError(
            f"The Trainer's collator needs each sample as a dict, and this table gives a "
            f"{type(sample).__name__}. Name the model's inputs, as in "
            'Table(name, {"input_ids": "tokens", "labels": "label"}), or pass a data_collator.'
        )
    if all(name in unused or name in ("label", "labels", "label_ids") for name in columns):
        raise ConfigError(
            f"None of the table's columns {', '.join(columns)} is an input of the model. Name them "
            'after its inputs, as in Table(name, {"input_ids": "tokens", "labels": "label"}), or '
            "pass a data_collator that makes the inputs, for example by tokenizing text."
        )
