"""Finds a snapshot's files, and checks them against its manifests."""

import json
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from fsspec.core import url_to_fs

from fastcass._cql.statements import TableName
from fastcass._plan.partitioners import MURMUR3
from fastcass._plan.ring import TokenRange
from fastcass._sources.snapshot.definition import Definition, parse_definition
from fastcass._sources.snapshot.storage import COPY_AGAIN, File, Storage
from fastcass._spec.snapshot import without_secrets
from fastcass.errors import ConfigError, DataError, SchemaError

_MANIFEST, _SCHEMA, _DATA = "manifest.json", "schema.cql", "Data.db"
_COMPONENT = re.compile(r"(.+)-([A-Za-z]+\.(?:db|txt|crc32))")
_WHOLE_FOLDER = "Give snapshot= the whole folder `snapshots/TAG` of the table, from each node."
_USUAL_HOURS = 12  # Between the first node's snapshot and the last one's, at most.

Components = dict[str, File]  # The files of one SSTable, by names such as "Data.db".


class Folder(NamedTuple):
    name: str  # For messages.
    files: dict[str, File]
    definition: Definition | None


class Listing(NamedTuple):
    sstables: list[Components]
    definition: Definition
    taken_at: int | None  # The latest second at which a node took its snapshot, if that is known.
    ranges: Sequence[Sequence[TokenRange]]  # For each SSTable, the tokens that are read from it.


def list_snapshot(places: Sequence[str], table: TableName) -> Listing:
    found = {folder.name: folder for place in places for folder in _folders_of(place, table)}
    folders = list(found.values())
    _check_tags(folders, table)
    # A node with several data directories has a folder in each, and a manifest in only one of them.
    elsewhere = Counter(n for each in folders if _MANIFEST not in each.files for n in each.files)
    times = [_checked_against_manifest(folder, elsewhere) for folder in folders]
    _warn_of_a_long_interval([time for time in times if time], table)
    # If the table was altered between two nodes' snapshots, the later one has the newer columns.
    ordered = sorted(zip(times, folders, strict=True), key=lambda pair: pair[0] or 0, reverse=True)
    defined = [(folder.name, folder.definition) for _, folder in ordered if folder.definition]
    if not defined:
        raise SchemaError(f"{folders[0].name} has no {_SCHEMA}. {_WHOLE_FOLDER}")
    (first, definition), *others = defined
    for name, other in others:
        if other.schema.id != definition.schema.id:
            raise SchemaError(
                f"{first}/{_SCHEMA} and {name}/{_SCHEMA} are of two different tables: their ids "
                f"differ, as they do once {table} is dropped and made again. Leave one out."
            )
    sstables = [each for folder in folders for each in sstables_in(folder)]
    if not (sstables or any(_MANIFEST in folder.files for folder in folders)):
        raise DataError(f"{first} has neither SSTables nor a {_MANIFEST}. {_WHOLE_FOLDER}")
    taken_at = ordered[0][0]
    ranges = [[MURMUR3.ring]] * len(sstables)
    return Listing(sstables, definition, None if taken_at is None else int(taken_at), ranges)


def _check_tags(folders: Sequence[Folder], table: TableName) -> None:
    tags = {m[1] for each in folders if (m := re.search(r"/snapshots/([^/]+)$", each.name))}
    if len(tags) > 1:
        raise ConfigError(
            f"snapshot= holds several snapshots of {table}, which together could bring deleted "
            f"rows back. List the folders of one: {', '.join(sorted(tags))}."
        )


def _warn_of_a_long_interval(times: Sequence[float], table: TableName) -> None:
    if times and (hours := (max(times) - min(times)) / 3600) > _USUAL_HOURS:
        warnings.warn(
            f"The folders of the snapshot of {table} were taken {hours:,.0f} hours apart, so "
            "together they could bring deleted rows back. Give snapshot= those of one time.",
            stacklevel=1,
        )


def _folders_of(place: str, table: TableName) -> list[Folder]:
    """Return the folder itself if it holds SSTables, or else the table's folders below it."""
    storage, by_folder = find_files(place)
    folders = [
        Folder(storage.shown(path), files, _definition(files))
        for path, files in sorted(by_folder.items())
        if _SCHEMA in files or _holds_sstables(files)
    ]
    if not folders:
        raise ConfigError(f"There is no snapshot in {without_secrets(place)}. {_WHOLE_FOLDER}")
    known = {folder.definition.name for folder in folders if folder.definition}
    if known and table not in known:
        raise SchemaError(
            f"{without_secrets(place)} is a snapshot of {', '.join(sorted(map(str, known)))}, and "
            f"not of {table}. Correct the table's name, or snapshot=."
        )
    if len(folders) == 1:
        return folders
    own = [each for each in folders if each.definition and each.definition.name == table]
    tails = {tuple(each.name.split("/")[-4:]) for each in own}  # Alike in each data directory.
    own += [f for f in folders if not f.definition and tuple(f.name.split("/")[-4:]) in tails]
    for other in folders:
        is_live = re.search(r"-[0-9a-f]{32}(/backups|/snapshots/[^/]+)?$", other.name)
        if not (other.definition or other in own or (own and is_live)):
            raise SchemaError(f"{other.name} has no {_SCHEMA}. {_WHOLE_FOLDER}")
    return own


def find_files(place: str) -> tuple[Storage, dict[str, dict[str, File]]]:
    """Return the files by folder. A folder whose name begins with a dot holds an index."""
    by_folder = defaultdict[str, dict[str, File]](dict)
    try:
        fs, root = url_to_fs(place)
        storage, root = Storage(fs), root.rstrip("/")
        fs.invalidate_cache()
        for depth in (1, None):
            for file in _files_below(storage, root, depth):
                by_folder[file.path.rpartition("/")[0]][file.name] = file
            if _holds_sstables(by_folder[root]):
                break
    except Exception as error:  # Each file system has errors of its own.
        raise ConfigError(
            f"snapshot={without_secrets(place)!r} cannot be listed ({type(error).__name__}: "
            f"{without_secrets(str(error))}). Check it, and the credentials that fsspec has for it."
        ) from None
    return storage, by_folder


def _files_below(storage: Storage, root: str, depth: int | None) -> Iterator[File]:
    """Links are followed, which fsspec does not do."""
    for path, entry in storage.fs.find(root, maxdepth=depth, detail=True).items():
        if "/." in path.removeprefix(root):
            continue
        if not entry.get("islink"):
            yield File(storage, path, entry["size"])
        elif not storage.fs.isdir(path):
            yield File(storage, path, storage.fs.size(path))
        elif depth is None and not Path(path).parent.resolve().is_relative_to(Path(path).resolve()):
            yield from _files_below(storage, f"{path}/", None)


def _holds_sstables(files: dict[str, File]) -> bool:
    """Whether it does, or is meant to by its manifest."""
    return _MANIFEST in files or any(name.endswith(f"-{_DATA}") for name in files)


def _definition(files: dict[str, File]) -> Definition | None:
    if (file := files.get(_SCHEMA)) is None:
        return None
    with file.parsing():
        return parse_definition(file.whole().decode("utf-8-sig"), str(file))


def _checked_against_manifest(folder: Folder, elsewhere: Counter[str]) -> float | None:
    """Return when the folder's snapshot was taken, if its manifest says so.

    The files that it lists and lacks are taken out of `elsewhere`, so that each serves one node.
    """
    if (file := folder.files.get(_MANIFEST)) is None:
        return None
    try:
        manifest = json.loads(file.whole())
        listed = {name for name in manifest["files"] if not name.startswith(".")}
        created = manifest.get("created_at")
        taken_at = datetime.fromisoformat(created).timestamp() if created else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise file.damaged("it is no manifest") from None
    present = {name for name in folder.files if name.endswith(f"-{_DATA}")}
    elsewhere.subtract(listed - present)
    if missing := sorted(name for name in listed - present if elsewhere[name] < 0):
        raise DataError(f"{file} lists {missing[0]}, and the folder lacks it. {_WHOLE_FOLDER}")
    if surplus := sorted(present - listed):
        raise DataError(
            f"{folder.files[surplus[0]]} is not in the manifest beside it, so it may be of another "
            "table or another time. Keep each node's snapshot in a folder of its own."
        )
    return taken_at


def sstables_in(folder: Folder) -> Iterator[Components]:
    found = defaultdict[str, Components](dict)
    for name, file in sorted(folder.files.items()):
        if (match := _COMPONENT.fullmatch(name)) and re.match(
            r"[a-z]{2}-|.*-[a-z]{2}-\d+$", match[1]
        ):
            found[match[1]][match[2]] = file
    for stem, components in found.items():
        if _DATA not in components:
            raise DataError(f"{folder.name}/{stem}-{_DATA} is missing. {COPY_AGAIN}")
        yield components
