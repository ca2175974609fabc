"""Makes the loaders for training and evaluation that the `TrainingArguments` describe."""

from typing import Any, TypeGuard

from transformers import TrainingArguments

from fastcass._spec.mix import Mix, varies_by_epoch
from fastcass._table import Table
from fastcass.errors import ConfigError
from fastcass.torch import CassandraIterableDataset, DataLoader
from fastcass.torch._dataloader import _is_scan
from fastcass.transformers._collation import Collation

Scanned = Table | Mix | CassandraIterableDataset

_SHUFFLES = {"random": "stable", "sequential": False}


def is_scanned(dataset: object) -> TypeGuard[Scanned]:
    return isinstance(dataset, Table | Mix) or _is_scan(dataset)


def training_loader(
    data: Scanned, args: TrainingArguments, batch_size: int, collation: Collation
) -> DataLoader:
    """Return a loader that has one length in all epochs, since the Trainer asks for it once."""
    dataset = _as_dataset(data)
    if args.train_sampling_strategy not in _SHUFFLES:
        raise ConfigError(
            f"train_sampling_strategy={args.train_sampling_strategy!r} reads samples by index, and "
            "a table is scanned. Use 'random' or 'sequential'."
        )
    has_steps = dataset._runner.options.steps_per_epoch is not None
    if not has_steps and varies_by_epoch(dataset._runner.data):
        raise ConfigError(
            "With resample=True each epoch has another number of rows, and the Trainer needs one "
            "length for all. Choose it: pass fastcass.torch.CassandraIterableDataset(table, "
            "steps_per_epoch=n) as train_dataset."
        )
    options = {
        "shuffle": _SHUFFLES[args.train_sampling_strategy],
        "seed": args.seed if args.data_seed is None else args.data_seed,
        "drop_last": args.dataloader_drop_last,
        "length": None if has_steps else "count",
    }
    return _loader(dataset, args, batch_size, collation, options)


def evaluation_loader(data: Scanned, args: TrainingArguments, collation: Collation) -> DataLoader:
    """Return a loader that gives each row once, and whose batches are all real or all padding."""
    dataset = _as_dataset(data)
    if isinstance(mix := dataset._runner.data, Mix) and mix.weights:
        raise ConfigError(
            "Evaluation counts each row once, but a mix with weights repeats rows or leaves some "
            "out. Evaluate on mix(tables) without weights, or on a dict of the tables."
        )
    options = {
        "shuffle": False,
        "drop_last": False,
        "length": None,
        "steps_per_epoch": None,
        "virtual_ranks": None,
    }
    return _loader(dataset, args, args.eval_batch_size, collation, options)


def _as_dataset(data: Scanned) -> CassandraIterableDataset:
    if not isinstance(data, CassandraIterableDataset):
        return CassandraIterableDataset(data)
    options = data._runner.options
    if options.batch_size is not None or options.collate_fn is not None:
        raise ConfigError(
            "The Trainer makes the batches, so its dataset takes no batch_size or collate_fn. "
            "Use per_device_train_batch_size, per_device_eval_batch_size and data_collator."
        )
    return data


def _loader(
    dataset: CassandraIterableDataset,
    args: TrainingArguments,
    batch_size: int,
    collation: Collation,
    options: dict[str, Any],
) -> DataLoader:
    batching = {
        "batch_size": batch_size,
        "collate_fn": collation,
        "in_order": True,
        "pin_memory": args.dataloader_pin_memory and args.device.type == "cuda",
    }
    return DataLoader(
        # One dataset may serve for both training and evaluation, each with its own position.
        dataset._changed(options | batching, shares_state=False),
        num_workers=args.dataloader_num_workers,
        multiprocessing_context=args.dataloader_multiprocessing_context,
        prefetch_factor=args.dataloader_prefetch_factor,
        persistent_workers=args.dataloader_persistent_workers,
    )
