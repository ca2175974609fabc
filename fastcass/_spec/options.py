"""The arguments that all loaders share, apart from the settings."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from fastcass._pipeline.transforms import Function, Transforms
from fastcass._plan.shards import parse_sharding
from fastcass._util import parsing
from fastcass.errors import ConfigError


@dataclass(frozen=True)
class Options:
    batch_size: int | None
    _: KW_ONLY
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    in_order: bool = True
    sharding: Any = None
    steps_per_epoch: int | None = None
    timeout: float | None = None
    transform: Function | None = None
    batch_transform: Function | None = None
    collate_fn: Function | None = None
    cache: Any = None

    def __post_init__(self) -> None:
        parsing.normalize(
            self,
            batch_size=parsing.optional(parsing.integer(1)),
            shuffle=parsing.flag,
            seed=parsing.seed,
            drop_last=parsing.flag,
            in_order=parsing.flag,
            sharding=parse_sharding,
            steps_per_epoch=parsing.optional(parsing.integer(1)),
            timeout=parsing.optional(parsing.seconds),
            transform=parsing.optional(parsing.function),
            batch_transform=parsing.optional(parsing.function),
            collate_fn=parsing.optional(parsing.function),
            cache=parsing.optional(parsing.path),
        )

    @property
    def rows_per_step(self) -> int:
        return self.batch_size or 1

    @property
    def transforms(self) -> Transforms:
        if self.batch_transform is not None and self.batch_size is None:
            raise ConfigError("batch_transform= needs a batch_size. For samples, use transform=.")
        batched = self.batch_size is not None
        return Transforms(self.transform, self.collate_fn, self.batch_transform, batched)
