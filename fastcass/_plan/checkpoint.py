"""The stored form of a loader's state. docs/resume.md describes it.

A state has the same five keys wherever its loader stands, and none of them holds a container.
`torch.distributed.checkpoint` needs that: it loads only the keys that a new loader's state has. So
the two parts that vary are JSON text.

Whatever a release has written must open in every later one: change the form only together with
`FORMAT`, a migration and a new stored sample in the tests.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastcass._plan.positions import Json, checked_count, load_position
from fastcass._plan.runs import Position
from fastcass._plan.splits import Split
from fastcass.errors import StateError

FORMAT = 2

_OPTIONAL_READS = ("where_literals",)  # Compared only if present: early states lack them.


class Findings(NamedTuple):
    """What a loader has learnt of its tables, and must not learn anew when it resumes."""

    partitioners: tuple[str, ...] = ()  # Of each table. Tokens mean nothing under another.
    proportions: tuple[int, ...] = ()  # The estimated rows of each table, in a mix without weights.
    # For `length="count"`: the rows in some of `counted_readers` shards, and the rows that each
    # shard gave a step in the latest epoch.
    counts: Mapping[int, int] = {}
    counted_readers: int = 0
    counted_epoch: int = 0  # It stays 0, unless each epoch draws a new sample.
    step_rows: int = 0
    has_grown: bool = False  # Whether an epoch has ended at its length with rows left.


class Checkpoint(NamedTuple):
    epoch: int
    readers: int
    positions: Mapping[int, Position | None]  # None: that reader has not begun the epoch.
    findings: Findings = Findings()

    @property
    def is_fresh(self) -> bool:
        return not any(self.positions.values())

    def of_table(self, number: int) -> "Checkpoint":
        """Return the positions in one table of a mix."""
        positions = {
            reader: own.tables[number] if own and own.tables else own
            for reader, own in self.positions.items()
        }
        return self._replace(positions=positions)


def dump(
    reads: Json,
    epoch: int,
    readers: int,
    positions: Mapping[int, Json | None],
    findings: Findings,
) -> Json:
    """Return a state. `reads` names the rows and their order, and must match when it is loaded."""
    progress = {
        "positions": positions,
        "partitioners": findings.partitioners,
        "proportions": findings.proportions,
        "length": findings.counted_readers
        and {
            "counts": findings.counts,
            "readers": findings.counted_readers,
            "step_rows": findings.step_rows,
            "has_grown": findings.has_grown,
            **({"epoch": findings.counted_epoch} if findings.counted_epoch else {}),
        },
    }
    return {
        "fastcass_format": FORMAT,
        "epoch": epoch,
        "readers": readers,
        "reads": _as_text(reads),
        "progress": _as_text(progress),
    }


def dump_splits(splits: Sequence[Split]) -> str | None:
    described = (f"{split.low} to {split.high} with seed {split.seed}" for split in splits)
    return ", then ".join(described) or None


def load(states: object, reads: Json) -> Checkpoint:
    """Load one state, or the list of states that all ranks saved at one moment."""
    with _reporting():
        return _merge([_load_one(state, reads) for state in _listed(states)])


def stored_seed(states: object) -> int:
    with _reporting():
        reads, _ = _parts(_listed(states)[0])
        return int(reads["seed"])


def _as_text(value: Json) -> str:
    present = {key: each for key, each in value.items() if each}
    return json.dumps(present, separators=(",", ":"), sort_keys=True)


def _listed(states: object) -> Sequence[Any]:
    return states if isinstance(states, list | tuple) and states else [states]


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except StateError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise StateError(
            f"This is not a whole fastcass state ({error!r}). Pass what state_dict() returned, or "
            "a list of those of all ranks."
        ) from None


def _parts(state: Any) -> tuple[Json, Json]:
    """Return what the state reads, and its progress. Format 1 has the same, but not as text."""
    version = state["fastcass_format"]
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is no format")
    if version > FORMAT:
        raise StateError(
            f"The state has format {version}, and this release reads up to {FORMAT}. Upgrade "
            "fastcass."
        )
    if version == 1:
        return state["reads"], {"positions": state["positions"]}
    reads, progress = json.loads(state["reads"]), json.loads(state["progress"])
    return dict.fromkeys(_OPTIONAL_READS) | reads, progress


def _load_one(state: Any, reads: Json) -> Checkpoint:
    stored, progress = _parts(state)
    differences = [
        f"{name} is {stored.get(name, _unset(own))!r} in the state and {own!r} here"
        for name, own in (dict.fromkeys(stored) | reads).items()
        if (stored.get(name, own if name in _OPTIONAL_READS else None) or None) != (own or None)
    ]
    if differences:
        raise StateError(
            f"The state is from another loader: {'; '.join(differences)}. Make the loader as it "
            "was, or start without the state."
        )
    readers = checked_count(state["readers"], 1)
    positions = {
        checked_count(int(reader), 0, readers - 1): None if own is None else load_position(own)
        for reader, own in progress["positions"].items()
    }
    return Checkpoint(checked_count(state["epoch"]), readers, positions, _load_findings(progress))


def _unset(like: object) -> object:
    """Return what a state means by leaving out an argument such as `like`."""
    return False if like in (True, "stable") else None


def _load_findings(progress: Json) -> Findings:
    findings = Findings(
        partitioners=tuple(map(str, progress.get("partitioners", ()))),
        proportions=tuple(map(checked_count, progress.get("proportions", ()))),
    )
    if not (length := progress.get("length")):
        return findings
    return findings._replace(
        counts={int(reader): checked_count(rows) for reader, rows in length["counts"].items()},
        counted_readers=checked_count(length["readers"]),
        counted_epoch=checked_count(length.get("epoch", 0)),
        step_rows=checked_count(length["step_rows"]),
        has_grown=bool(length["has_grown"]),
    )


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
    return Checkpoint(epoch, readers, merged, _merged_findings([c.findings for c in checkpoints]))


def _merged_findings(each: Sequence[Findings]) -> Findings:
    """Ranks that have not talked know different parts."""
    epoch, readers = max((own.counted_epoch, own.counted_readers) for own in each)
    counted = (
        own.counts for own in each if (own.counted_epoch, own.counted_readers) == (epoch, readers)
    )
    return Findings(
        partitioners=max(own.partitioners for own in each),
        proportions=max(own.proportions for own in each),
        counts={reader: rows for counts in counted for reader, rows in counts.items()},
        counted_readers=readers,
        counted_epoch=epoch,
        step_rows=max(own.step_rows for own in each),
        has_grown=any(own.has_grown for own in each),
    )
