"""A folder with a folder of images for each class. The files are stored as they are, undecoded."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastcass._ops.write.batches import InputBatch
from fastcass._ops.write.feed import Feed, OpenFeed
from fastcass._ops.write.files.listing import Listing
from fastcass._ops.write.files.options import FileOptions
from fastcass._ops.write.series import series_of
from fastcass.errors import ConfigError, DataError

_COLUMNS = ("path", "image", "label", "class_name")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_BATCH_ROWS, _BATCH_BYTES = 4096, 4 << 20


def image_feed(listing: Listing, options: FileOptions) -> OpenFeed:
    paths = [path.relative_to(listing.root) for path in listing.files]
    _check_classes(listing.root, paths)
    names = options.chosen(_COLUMNS, "A folder of images")
    return lambda types, stack: Feed(
        _batches(listing.root, paths, names), len(paths), is_import=True
    )


def _check_classes(root: Path, paths: list[Path]) -> None:
    for path in paths:
        if len(path.parts) == 1:
            raise ConfigError(
                f"{root / path} is in no class. Put each image into a folder that is named after "
                f"its class, as in {root / 'cat' / path}."
            )
    if all(len(path.parts) > 2 and path.parts[0].lower() in _SPLITS for path in paths):
        raise ConfigError(
            f"The folders in {root} are splits, and not classes. Import each into a table of its "
            f"own, starting with {root / paths[0].parts[0]}."
        )


def _batches(root: Path, paths: list[Path], names: list[str]) -> Iterator[InputBatch]:
    """A label is the place of its class among the sorted names, as in torchvision."""
    labels = {name: label for label, name in enumerate(sorted({path.parts[0] for path in paths}))}
    for held in _read(root, paths):
        classes = [path.parts[0] for path in held]
        columns = {
            "path": [path.as_posix() for path in held],
            "image": list(held.values()),
            "label": np.array([labels[name] for name in classes], np.int64),
            "class_name": classes,
        }
        yield {name: series_of(columns[name]) for name in names}


def _read(root: Path, paths: list[Path]) -> Iterator[dict[Path, bytes]]:
    held: dict[Path, bytes] = {}
    size = 0
    for path in paths:
        held[path] = (root / path).read_bytes()
        if not held[path]:
            raise DataError(f"{root / path} is empty. Remove it, or copy it again.")
        size += len(held[path])
        if len(held) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield held
            held, size = {}, 0
    if held:
        yield held
