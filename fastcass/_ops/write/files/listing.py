"""Finds the files that a path stands for, and their format, which their names decide."""

import errno
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastcass._ops.write.notices import warn
from fastcass.errors import ConfigError

PARQUET, CSV, JSON_LINES, IMAGES = "Parquet", "CSV", "JSON Lines", "images"

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_FORMATS = {
    f".{suffix}": name
    for name, suffixes in {
        PARQUET: "parquet parq pq",
        CSV: "csv tsv",
        JSON_LINES: "jsonl ndjson json",
        IMAGES: "jpg jpeg png bmp gif webp tif tiff ppm pgm avif",
    }.items()
    for suffix in suffixes.split()
}
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
_KNOWN = "Parquet (.parquet), CSV (.csv, .tsv) or JSON Lines (.jsonl)"


class Listing(NamedTuple):
    format: str
    root: Path  # The folder that was given, or that the pattern or the file is in.
    files: list[Path]  # In the order of their paths.


def suffix_of(path: Path) -> str:
    """Return the suffix in lower case, apart from that of a compression: `.csv` for `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def format_of(path: Path) -> str | None:
    return _FORMATS.get(suffix_of(path))


def list_files(given: str | os.PathLike[str], *, is_delimited: bool) -> Listing:
    """List a file, a folder or a pattern. With `is_delimited`, a file of any name may be CSV."""
    text = os.fspath(given)
    if "://" in text:
        raise ConfigError("data is a URL, and only local files are read. Download it first.")
    path = Path(text).expanduser()
    fallback = CSV if is_delimited else None
    if text and path.is_dir():
        return _of_one_format(path, list(_files_under(path)), None)
    if path.is_file():
        found = format_of(path) or fallback
        if found is None or found == IMAGES:
            raise ConfigError(
                f"{path} is not named as {_KNOWN}. Save it as one of those, or pass delimiter= to "
                "read it as CSV. For images, give the folder that has a folder for each class."
            )
        return Listing(found, path.parent, [path])
    if text and path.exists():
        raise ConfigError(f"{path} is a pipe or a device. Save its data to a file first.")
    fixed = next((n for n, part in enumerate(path.parts) if glob.escape(part) != part), None)
    if fixed is not None:
        root, pattern = Path(*path.parts[:fixed]), str(Path(*path.parts[fixed:]))
        matches = (root / name for name in glob.iglob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        if files := sorted(filter(Path.is_file, matches)):
            return _of_one_format(root, files, fallback)
    is_name = re.fullmatch(r"\w+\.\w+", text) and not format_of(path)
    remedy = f" To copy a table, pass fastcass.Table({text!r})." if is_name else ""
    raise ConfigError(f"There is no file or folder {text!r} to take data from.{remedy}")


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files in order. It follows links, and leaves out hidden files."""
    if (real := folder.resolve()) in above:
        raise OSError(errno.ELOOP, "A link leads back to a folder that holds it", str(folder))
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _CLUTTER:
            continue
        if path.is_dir():
            yield from _files_under(path, (*above, real))
        else:
            yield path


def _of_one_format(root: Path, files: list[Path], fallback: str | None) -> Listing:
    _refuse_delta(files)
    by_format: dict[str | None, list[Path]] = defaultdict(list)
    marked = []
    for path in files:
        found = format_of(path) or fallback
        # Spark and Hive mark their own files and unfinished folders with an underscore.
        if found == IMAGES or not any(part[0] == "_" for part in path.relative_to(root).parts):
            by_format[found].append(path)
        elif format_of(path) and path.name[0] == "_":
            marked.append(path)
    others = by_format.pop(None, [])
    if any(path.parent != root for path in by_format.get(IMAGES, ())):
        for name in by_format.keys() - {IMAGES}:  # Such as a list of labels beside the classes.
            others += by_format.pop(name)
    if not by_format:
        raise ConfigError(f"{root} holds no images, and no file that is named as {_KNOWN}.")
    if len(by_format) > 1:
        first = next(iter(by_format.values()))[0]
        raise ConfigError(
            f"{root} holds {' and '.join(map(str, by_format))}. Choose one format with a pattern, "
            f"such as {str(root / '**' / f'*{first.suffix}')!r}."
        )
    ((found, chosen),) = by_format.items()
    if others:
        warn(f"Left out {len(others):,} file(s) that are not {found}, such as {min(others)}.")
    if marked:
        warn(f"Left out {len(marked):,} file(s) whose names start with '_', such as {min(marked)}.")
    return Listing(str(found), root, chosen)


def _refuse_delta(files: list[Path]) -> None:
    for folder in {folder for path in files for folder in path.absolute().parents}:
        if (folder / "_delta_log").is_dir():
            raise ConfigError(
                f"{folder} is a Delta table, whose files also hold deleted rows. Read it with a "
                "library for Delta, and give its batches to fastcass.write."
            )
