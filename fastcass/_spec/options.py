"""The options of the loaders. Each is declared here, with its default, its check and its help.

To add one, give it a field in `LoaderOptions`, and its type in the `Keywords` of the loaders that
take it. Their signatures, their `help()` and their checks for misspellings then follow.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, TypedDict, TypeVar

from fastcass._plan.shards import Shard, Sharding, parse_sharding, virtual_shards
from fastcass._spec.settings import DEFINITIONS, OBJECT_SETTINGS, SettingKeywords, check_keywords
from fastcass._util import parsing
from fastcass.errors import ConfigError

Function = Callable[[Any], Any]  # A user's function of a sample or of a batch.
Shuffle = bool | Literal["stable"]
EvenMode = Literal["pad", "drop"]
Class = TypeVar("Class", bound=type)


def _option(default: object, parse: Function, help: str) -> Any:
    if default is None:
        parse = parsing.optional(parse)
    return field(default=default, metadata={"parse": parse, "help": help})


def _shuffle(value: object) -> Shuffle:
    if isinstance(value, str) and value.strip().lower() == "stable":
        return "stable"
    try:
        return parsing.flag(value)
    except ValueError:
        raise ValueError('True, False or "stable"') from None


def _unchecked(value: object) -> object:
    return value


@dataclass(frozen=True)
class LoaderOptions:
    """What a loader was asked for, apart from its table and its settings."""

    batch_size: int | None = _option(
        None, parsing.integer(1), "Rows in a batch. None yields single samples."
    )
    _: KW_ONLY
    shuffle: Shuffle = _option(
        False,
        _shuffle,
        'Give the rows in a new order in each epoch. `"stable"` orders them by their keys, so that '
        "an epoch resumes exactly while the table is written to.",
    )
    seed: int = _option(
        0,
        parsing.seed,
        "Decides that order, together with the epoch's number. Under torch, None takes that of "
        "`torch.manual_seed`.",
    )
    drop_last: bool = _option(False, parsing.flag, "Leave out a last batch that is not full.")
    in_order: bool = _option(
        True, parsing.flag, "False takes pages as they arrive. There is then no order to resume."
    )
    # `checked_shard` checks these two together, after any process group has supplied defaults.
    rank: int | None = _option(None, _unchecked, "Which of the table's shards to read.")
    world_size: int | None = _option(None, _unchecked, "How many shards there are.")
    sharding: Sharding = _option(
        None, parse_sharding, '`"hash"`, which is the default, `RangeShards` or `CompositeShards`.'
    )
    steps_per_epoch: int | None = _option(
        None, parsing.integer(1), "Give this many full batches, and repeat rows if need be."
    )
    length: Literal["count"] | None = _option(
        None,
        parsing.one_of(["count"]),
        '`"count"` counts the rows once, to give the loader a len().',
    )
    virtual_ranks: int | None = _option(
        None,
        parsing.integer(1),
        "Cut the table into this many shards, so that each step has the same rows on any world "
        "size that divides it.",
    )
    transform: Function | None = _option(
        None, parsing.function, "A function of one sample, which is shaped like `columns`."
    )
    batch_transform: Function | None = _option(
        None, parsing.function, "A function of the whole batch. It runs last."
    )
    collate_fn: Function | None = _option(
        None, parsing.function, "Makes a batch from a list of samples, after `transform`."
    )
    cache: str | None = _option(
        None, parsing.path, "A folder in which the first epoch keeps its rows for later ones."
    )
    pin_memory: bool = _option(False, bool, "Decode into pinned memory.")
    device: object = _option(None, _unchecked, "Deliver batches on this torch device.")
    timeout: float | None = _option(
        None,
        lambda seconds: parsing.seconds(seconds) if seconds else None,
        "The longest wait for rows, in seconds. 0 is no limit.",
    )

    def __post_init__(self) -> None:
        parsing.normalize(self, **{name: each.metadata["parse"] for name, each in OPTIONS.items()})
        if self.length and self.steps_per_epoch:
            raise ConfigError('length="count" and steps_per_epoch= both give a length. Choose one.')
        if not self.in_order and (self.shuffle == "stable" or self.virtual_ranks):
            wanted = "virtual_ranks=" if self.virtual_ranks else 'shuffle="stable"'
            raise ConfigError(
                f"{wanted} fixes an order, which in_order=False gives up. Choose one."
            )

    @property
    def has_length(self) -> bool:
        return bool(self.length or self.steps_per_epoch)

    def shards_of(self, shard: Shard) -> tuple[Shard, ...]:
        """Return the shards that the rank reads: its own, or those of its virtual ranks."""
        if self.virtual_ranks is None:
            return (shard,)
        return virtual_shards(shard, self.virtual_ranks, self.rows_per_step)

    @property
    def rows_per_step(self) -> int:
        return self.batch_size or 1


OPTIONS = {option.name: option for option in fields(LoaderOptions)}


# The keywords, for type checkers and editors. They come in groups because a function cannot take
# one both here and as a parameter of its own, as torch's `DataLoader` takes `shuffle`.
class CommonKeywords(SettingKeywords, total=False):
    seed: int | None
    sharding: Sharding | Literal["hash"]
    transform: Function | None
    batch_transform: Function | None
    cache: str | os.PathLike[str] | None


class OrderKeywords(CommonKeywords, total=False):
    shuffle: Shuffle
    in_order: bool


class ShardKeywords(TypedDict, total=False):
    rank: int | None
    world_size: int | None
    steps_per_epoch: int | None
    length: Literal["count"] | None
    virtual_ranks: int | None


class LoaderKeywords(OrderKeywords, ShardKeywords, total=False):
    drop_last: bool


def split_keywords(
    keywords: Mapping[str, object], *takers: Callable[..., object]
) -> tuple[dict[str, Any], dict[str, object]]:
    """Return the options and the settings. Each must be a setting or a parameter of `takers`."""
    check_keywords(keywords, *takers)
    options = {name: value for name, value in keywords.items() if name in OPTIONS}
    return options, {name: value for name, value in keywords.items() if name not in OPTIONS}


def checked_shard(rank: object, world_size: object) -> Shard:
    size = parsing.argument("world_size", world_size, parsing.integer(1))
    return Shard(parsing.argument("rank", rank, parsing.integer(0, size - 1)), size)


def shows_options(keywords: type, **defaults: object) -> Callable[[Class], Class]:
    """Make the options among `keywords` parameters in a loader's signature, for `help()`."""

    def decorate(cls: Class) -> Class:
        construct = vars(cls)["__init__"]
        *own, rest = inspect.signature(construct).parameters.values()
        options = [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=defaults.get(name, option.default))
            for name, option in OPTIONS.items()
            if name in keywords.__annotations__
        ]
        settings = inspect.Parameter("settings", rest.VAR_KEYWORD)
        construct.__signature__ = inspect.Signature([*own, *options, settings])
        return documents_options(["batch_size", *keywords.__annotations__])(cls)

    return decorate


def documents_options(names: Iterable[str]) -> Callable[[Class], Class]:
    """Put the help of these options and settings where a docstring says `{options}`."""
    wanted = set(names)
    helps = {name: option.metadata["help"] for name, option in OPTIONS.items()}
    helps |= {name: setting.help for name, setting in DEFINITIONS.items()}
    helps |= {name: f"Give {what}." for name, (_, what) in OBJECT_SETTINGS.items()}
    lines = (
        textwrap.fill(f"{name}: {text}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in helps.items()
        if name in wanted
    )
    listing = "\n".join(lines).lstrip()

    def decorate(cls: Class) -> Class:
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("{options}", listing)
        return cls

    return decorate
