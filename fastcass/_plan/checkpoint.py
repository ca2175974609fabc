"""The stored form of a loader's state. docs/resume.md describes it.

Whatever a release has written must open in every later one: change the form only together with
`FORMAT`, a migration and a new stored sample in the tests.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastcass._plan.runs import Bookmark, Position, Run
from fastcass._plan.shards import Shard
from fastcass._plan.splits import Split
from fastcass.errors import StateError

FORMAT = 1

Json = dict[str, Any]

_OPTIONAL_READS = ("where_literals",)  # Compared only if present: early states lack them.


class Checkpoint(NamedTuple):
    epoch: int
    readers: int
    positions: Mapping[int, Position | None]  # None: that reader has not begun the epoch.

    @property
    def is_fresh(self) -> bool:
        return not any(self.positions.values())


def dump(reads: Json, epoch: int, readers: int, positions: Mapping[int, Json | None]) -> Json:
    """Return a state. `reads` names the rows and their order, and must match when it is loaded."""
    by_reader = {str(reader): position for reader, position in positions.items()}
    return {
        "fastcass_format": FORMAT,
        "reads": dict(reads),
        "epoch": epoch,
        "readers": readers,
        "positions": by_reader,
    }


def dump_splits(splits: Sequence[Split]) -> str | None:
    described = (f"{split.low} to {split.high} with seed {split.seed}" for split in splits)
    return ", then ".join(described) or None


def dump_position(position: Position) -> Json:
    runs = [_dump_run(run) for run in position.runs]
    return {"steps": position.steps, "padding": position.padding, "runs": runs}


def advanced(position: Json, given: object) -> Json:
    """Return a dumped position at which `given` rows of its first window have been delivered."""
    current, *later = position["runs"]
    return position | {"runs": [current | {"given": given}, *later]}


def load(states: object, reads: Json) -> Checkpoint:
    """Load one state, or the list of states that all ranks saved at one moment."""
    listed = states if isinstance(states, list | tuple) and states else [states]
    try:
        return _merge([_load_one(state, reads) for state in listed])
    except StateError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StateError(
            f"This is not a whole fastcass state ({error!r}). Pass what state_dict() returned, or "
            "a list of those of all ranks."
        ) from None


def _load_one(state: Any, reads: Json) -> Checkpoint:
    if (version := state["fastcass_format"]) != FORMAT:
        if type(version) is not int or version < FORMAT:
            raise ValueError(f"{version!r} is no format")
        raise StateError(
            f"The state has format {version}, and this release reads up to {FORMAT}. Upgrade "
            "fastcass."
        )
    differences = [
        f"{name} is {state['reads'].get(name)!r} in the state and {own!r} here"
        for name, own in reads.items()
        if state["reads"].get(name, own if name in _OPTIONAL_READS else None) != own
    ]
    if differences:
        raise StateError(
            f"The state is from another loader: {'; '.join(differences)}. Make the loader as it "
            "was, or start without the state."
        )
    readers = _count(state["readers"], 1)
    positions = {
        _count(int(reader), 0, readers - 1): None if position is None else _load_position(position)
        for reader, position in state["positions"].items()
    }
    return Checkpoint(_count(state["epoch"]), readers, positions)


def _merge(checkpoints: Sequence[Checkpoint]) -> Checkpoint:
    epoch, readers = min(each.epoch for each in checkpoints), checkpoints[0].readers
    merged: dict[int, Position | None] = {}
    for each in checkpoints:
        has_finished = each.epoch == epoch + 1 and each.is_fresh
        positions = dict.fromkeys(each.positions, Position(())) if has_finished else each.positions
        if (
            each.readers != readers
            or (each.epoch != epoch and not has_finished)
            or any(merged.setdefault(reader, own) != own for reader, own in positions.items())
        ):
            raise StateError(
                "The states were not saved by one job at one step: they differ in their epoch, "
                "their world size or a rank's position. Pass the states of one checkpoint."
            )
    return Checkpoint(epoch, readers, merged)


def _dump_run(run: Run) -> Json:
    """Return a run as JSON. Numbers that may exceed 53 bits are strings, so none is rounded."""
    mark, shard = run.bookmark, run.shard
    return {
        "slices": run.slices,
        "window_slices": run.window_slices,
        "window_bytes": run.window_bytes,
        "first": run.first,
        "stop": run.stop,
        "first_row": run.first_row,
        "given": run.given,
        "stop_row": run.stop_row,
        "digest": run.digest,
        "shard": [shard.rank, shard.world_size, shard.worker, shard.workers],
        "order": None if run.order is None else f"{run.order:016x}",
        "bookmark": mark
        and {
            "cell": mark.region,
            "tokens": [str(mark.start), str(mark.end)],
            "paging_state": base64.b64encode(mark.paging_state).decode(),
            "row": mark.row,
        },
    }


def _load_position(position: Json) -> Position:
    runs = tuple(map(_load_run, position["runs"]))
    return Position(runs, bool(position["padding"]), _count(position["steps"]))


def _load_run(stored: Json) -> Run:
    mark = stored["bookmark"]
    rank, world_size, worker, workers = map(_count, stored["shard"])
    shard = Shard(rank=rank, world_size=world_size, worker=worker, workers=workers)
    run = Run(
        shard=shard,
        slices=_count(stored["slices"]),
        window_slices=_count(stored["window_slices"]),
        window_bytes=_count(stored["window_bytes"]),
        first=_count(stored["first"]),
        stop=_count(stored["stop"]),
        first_row=_count(stored["first_row"]),
        given=_count(stored["given"]),
        order=None if stored["order"] is None else int(stored["order"], 16),
        stop_row=None if stored["stop_row"] is None else _count(stored["stop_row"]),
        digest=stored["digest"],
        bookmark=mark
        and Bookmark(
            region=_count(mark["cell"]),
            start=int(mark["tokens"][0]),
            end=int(mark["tokens"][1]),
            paging_state=base64.b64decode(mark["paging_state"], validate=True),
            row=_count(mark["row"], 0, stored["first_row"]),
        ),
    )
    if not (
        run.first < run.stop <= run.slices
        and min(run.window_slices, run.window_bytes) > 0
        and shard.rank < shard.world_size
        and shard.worker < shard.workers
        and (run.digest or not run.given)
    ):
        raise ValueError("a position is impossible")
    return run


def _count(number: object, least: int = 0, most: int = 2**62) -> int:
    if not isinstance(number, int) or not least <= number <= most:
        raise ValueError(f"{number!r} is out of range")
    return number
