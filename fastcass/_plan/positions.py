"""The stored form of one reader's position, which is a part of a checkpoint.

Format 2 adds keys to a position of format 1, and leaves them out where they do not apply. Numbers
that may exceed 53 bits are strings, so that no reader of JSON rounds them.
"""

import base64
from collections.abc import Sequence
from typing import Any

from fastcass._plan.runs import Bookmark, Key, Position, Run
from fastcass._plan.shards import Shard

Json = dict[str, Any]


def dump_position(position: Position) -> Json:
    if position.tables:
        tables = [*map(dump_position, position.tables)]
        return mixed(tables, position.draws, position.borrowing) | {"steps": position.steps}
    runs = [_dump_run(run) for run in position.runs]
    return {"steps": position.steps, "padding": position.padding, "runs": runs}


def mixed(tables: Sequence[Json], draws: int, borrowing: Sequence[int]) -> Json:
    """Return the position in a mix, from the dumped position in each of its tables."""
    return {"tables": list(tables), "draws": draws, "borrowing": list(borrowing)}


def advanced(position: Json, changes: Json) -> Json:
    """Return a dumped position whose first run has these values, which say how far it has come."""
    if not changes:
        return position
    current, *later = position["runs"]
    return position | {"runs": [current | changes, *later]}


def dump_key(key: Key) -> list[Any]:
    return [key.region, *(None if cell is None else cell.hex() for cell in key.cells)]


def dump_hash(bits: int) -> str:
    return f"{bits:016x}"


def load_position(stored: Json) -> Position:
    steps = checked_count(stored["steps"])
    if "tables" not in stored:
        return Position(tuple(map(_load_run, stored["runs"])), bool(stored["padding"]), steps)
    return Position(
        (),
        steps=steps,
        tables=tuple(map(load_position, stored["tables"])),
        draws=checked_count(stored["draws"]),
        borrowing=tuple(map(checked_count, stored["borrowing"])),
    )


def checked_count(number: object, least: int = 0, most: int = 2**62) -> int:
    if not isinstance(number, int) or not least <= number <= most:
        raise ValueError(f"{number!r} is out of range")
    return number


def _dump_run(run: Run) -> Json:
    mark, shard = run.bookmark, run.shard
    always = {
        "shard": [shard.rank, shard.world_size, shard.worker, shard.workers],
        "slices": run.slices,
        "window_slices": run.window_slices,
        "window_bytes": run.window_bytes,
        "first": run.first,
        "stop": run.stop,
    }
    optional = {
        "order": None if run.order is None else dump_hash(run.order),
        "first_row": run.first_row or None,
        "stop_row": run.stop_row,
        "given": run.given or None,
        "digest": run.digest,
        "last": run.last and dump_key(run.last),
        "stable": run.is_stable or None,
        "after": run.after and dump_key(run.after),
        "until": run.until and dump_key(run.until),
        "above": None if run.above is None else dump_hash(run.above),
        "bookmark": mark
        and {
            "cell": mark.region,
            "tokens": [str(mark.start), str(mark.end)],
            "paging_state": base64.b64encode(mark.paging_state).decode(),
            "row": mark.row,
        },
    }
    return always | {key: value for key, value in optional.items() if value is not None}


def _load_run(stored: Json) -> Run:
    mark, first_row = stored.get("bookmark"), checked_count(stored.get("first_row", 0))
    rank, world_size, worker, workers = map(checked_count, stored["shard"])
    shard = Shard(rank=rank, world_size=world_size, worker=worker, workers=workers)
    run = Run(
        shard=shard,
        slices=checked_count(stored["slices"]),
        window_slices=checked_count(stored["window_slices"]),
        window_bytes=checked_count(stored["window_bytes"]),
        first=checked_count(stored["first"]),
        stop=checked_count(stored["stop"]),
        order=_load_hash(stored.get("order")),
        first_row=first_row,
        stop_row=None if stored.get("stop_row") is None else checked_count(stored["stop_row"]),
        given=checked_count(stored.get("given", 0)),
        digest=stored.get("digest"),
        last=_load_key(stored.get("last")),
        is_stable=bool(stored.get("stable")),
        after=_load_key(stored.get("after")),
        until=_load_key(stored.get("until")),
        above=_load_hash(stored.get("above")),
        bookmark=mark
        and Bookmark(
            region=checked_count(mark["cell"]),
            start=int(mark["tokens"][0]),
            end=int(mark["tokens"][1]),
            paging_state=base64.b64decode(mark["paging_state"], validate=True),
            row=checked_count(mark["row"], 0, first_row),
        ),
    )
    if not (
        run.first < run.stop <= run.slices
        and min(run.window_slices, run.window_bytes) > 0
        and shard.rank < shard.world_size
        and shard.worker < shard.workers
        and (run.digest or not run.given)
        and (run.is_shuffled or not run.is_stable)
    ):
        raise ValueError("a position is impossible")
    return run


def _load_hash(stored: str | None) -> int | None:
    return None if stored is None else checked_count(int(stored, 16), 0, 2**64 - 1)


def _load_key(stored: list[Any] | None) -> Key | None:
    if stored is None:
        return None
    region, *cells = stored
    return Key(checked_count(region), tuple(c if c is None else bytes.fromhex(c) for c in cells))
