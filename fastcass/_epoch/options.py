"""The arguments that all loaders share, apart from the settings."""

from dataclasses import dataclass
from typing import Any

from fastcass import _parse
from fastcass._plan.shards import parse_sharding


@dataclass(frozen=True)
class Options:
    batch_size: int | None
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    in_order: bool = True
    sharding: Any = None
    steps_per_epoch: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        _parse.normalize(
            self,
            batch_size=_parse.optional(_parse.integer(1)),
            shuffle=_parse.flag,
            seed=_parse.seed,
            drop_last=_parse.flag,
            in_order=_parse.flag,
            sharding=parse_sharding,
            steps_per_epoch=_parse.optional(_parse.integer(1)),
            timeout=_parse.optional(_parse.seconds),
        )

    @property
    def rows_per_step(self) -> int:
        return self.batch_size or 1
