"""The Trainer's training batches, and their place in its checkpoints.

The Trainer stores no position. On resuming, it works out the epoch and the batch from its step
count, and would read and discard the batches before that. We store the loader's state in each
checkpoint instead, and check on resuming that the Trainer has arrived at the same place.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from fastcass._util.atomic import AtomicFile
from fastcass.errors import DataError, StateError
from fastcass.torch import DataLoader

STATE_FILE = "fastcass_state.json"

_REMEDY = "To begin that epoch anew instead, set ignore_data_skip=True."


class Saved(NamedTuple):
    """The content of `STATE_FILE`. The fields' names are keys in users' files."""

    layout: dict[str, int]  # The numbers that decide which rows each optimizer step has.
    batches: int  # How many batches of the loader's epoch have been trained on.
    loader: dict[str, Any]


class TrainingBatches:
    """What the Trainer gets as its training loader. Other attributes are the loader's."""

    def __init__(self, loader: DataLoader, accumulation_steps: int) -> None:
        self._loader = loader
        self._accumulation_steps = accumulation_steps
        self._epoch = self._batches = 0  # Where the Trainer stands.
        self._resumed: Saved | None = None
        self._before_step: tuple[int, Saved] | None = None

    def __len__(self) -> int:
        if not (steps := len(self._loader)):
            raise DataError(
                f"{self._loader._scan._runner.data.name} gives no batch to train on. Check its "
                "where=, filter and split, and dataloader_drop_last."
            )
        return steps

    def __bool__(self) -> bool:
        return True  # Otherwise Python would ask for the length.

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._check_resumed_place()
        steps = len(self)
        with closing(iter(self._loader)) as batches:
            for batch in batches:
                self._batches += 1
                if self._batches == steps:
                    # The Trainer asks for nothing after the last batch, so end the epoch now.
                    next(batches, None)
                    self._batches = 0
                yield batch

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_loader"), name)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        if not self._resumed:
            self._batches = 0
            self._loader.set_epoch(epoch)

    def skip(self, batches: int) -> None:
        """Note how many batches the Trainer takes to be done. The loaded state skips them."""
        self._batches = batches

    def rows(self) -> int:
        """Return the rows in an epoch of all ranks."""
        steps, counts = len(self), self._loader._scan._runner.counter.findings.counts
        return sum(counts.values()) or steps * self._layout()["rows in a batch of all processes"]

    def note_step(self, global_step: int) -> None:
        """Call this before an optimizer step's batches are read, as a save may interrupt it."""
        self._before_step = (global_step, self._saved())

    def save(self, folder: Path, global_step: int) -> None:
        """Store the position after `global_step` optimizer steps. It covers all ranks."""
        before = self._before_step
        saved = before[1] if before and before[0] == global_step else self._saved()
        folder.mkdir(parents=True, exist_ok=True)
        with closing(AtomicFile(folder / STATE_FILE, mode=0o666)) as file:
            file.write(json.dumps(saved._asdict()).encode())
            file.commit()

    def load(self, folder: Path) -> None:
        """Call this before `len`, since the state holds the length that the run began with."""
        path = folder / STATE_FILE
        try:
            saved = Saved(**json.loads(path.read_text()))
        except (OSError, ValueError, TypeError) as error:
            raise StateError(
                f"The checkpoint's position in the table cannot be read from {path} ({error}). "
                f"fastcass's Trainer writes that file when it trains on a table. {_REMEDY}"
            ) from error
        for name, number in self._layout().items():
            if number != saved.layout.get(name):
                raise StateError(
                    f"The number of {name} is {number}, and was {saved.layout.get(name)} when "
                    f"{folder} was saved. The Trainer would continue at another place, so use "
                    f"the same number. {_REMEDY}"
                )
        self._loader.load_state_dict(saved.loader)
        self._resumed = saved

    def _saved(self) -> Saved:
        return self._resumed or Saved(self._layout(), self._batches, self._loader.state_dict())

    def _layout(self) -> dict[str, int]:
        scan = self._loader._scan
        options, ranks = scan._runner.options, scan._shard.world_size
        return {
            "shards": options.virtual_ranks or ranks,
            "rows in a batch of all processes": options.rows_per_step * ranks,
            "batches in an optimizer step": self._accumulation_steps,
            "steps_per_epoch": options.steps_per_epoch or 0,
            "dropped last batches": int(options.drop_last),
        }

    def _check_resumed_place(self) -> None:
        saved, self._resumed = self._resumed, None
        if saved and (saved.loader["epoch"], saved.batches) != (self._epoch, self._batches):
            raise StateError(
                f"The checkpoint was saved after {saved.batches} batches of epoch "
                f"{saved.loader['epoch']}, but the Trainer's step count puts it after "
                f"{self._batches} of epoch {self._epoch}. That happens once a callback has ended "
                f"an epoch early. {_REMEDY}"
            )
