"""One loader's use of one copy: which filling is current, and the pieces that it has verified."""

import errno
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fastcass._sources.cache.filler import Filler
from fastcass._sources.cache.folder import Copy, Manifest
from fastcass._sources.cache.piece import (
    EMPTY_PIECE_BYTES,
    DamagedError,
    StoredPage,
    read_piece,
    signature,
)
from fastcass._spec.settings import Settings
from fastcass._util.process_lock import ProcessLock
from fastcass.errors import ConfigError

_log = logging.getLogger("fastcass")

# Mapping a piece again costs a tenth of decoding it, so a small table stays mapped.
_MOST_KEPT_PIECES, _MOST_KEPT_BYTES = 4096, 2 << 30


class Filling:
    def __init__(self, directory: Path, manifest: Manifest, most_bytes: int | None) -> None:
        self.manifest = manifest
        self._directory, self._prefix, self._most_bytes = directory, f"{directory}/", most_bytes
        self._verified: dict[str, tuple[int, ...]] = {}
        self._kept: dict[str, list[StoredPage]] = {}
        self._kept_bytes = 0
        self._lock = ProcessLock()  # Epochs on several threads share the three fields above.

    def names(self) -> frozenset[str]:
        """The pieces that an epoch may use."""
        return frozenset() if _found_no_rows(self._directory) else _names_in(self._directory)

    def expect(self, name: str) -> None:
        """Have the system read the piece from disk in the background."""
        if name not in self._kept and hasattr(os, "posix_fadvise"):
            with suppress(OSError), (self._directory / name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 16 << 20, os.POSIX_FADV_WILLNEED)

    def load(self, name: str) -> list[StoredPage] | None:
        """None, with a warning, if it is damaged. Raises `FileNotFoundError` if it has gone."""
        with self._lock.current:
            return self._load(name)

    def _load(self, name: str) -> list[StoredPage] | None:
        path, verified = self._prefix + name, self._verified.get(name)
        try:
            # A file that has shrunk under its mapping would end the process with a signal.
            if name in self._kept and signature(os.stat(path)) == verified:  # noqa: PTH116
                return self._kept[name]
            self._kept.pop(name, None)
            pages, self._verified[name] = read_piece(Path(path), verified)
        except FileNotFoundError:
            raise
        except (DamagedError, OSError) as error:
            warnings.warn(f"{path} is damaged, and is fetched again: {error}.", stacklevel=1)
            return None
        size = sum(len(page.data) for page in pages)
        if len(self._kept) < _MOST_KEPT_PIECES and self._kept_bytes + size <= _MOST_KEPT_BYTES:
            self._kept[name] = pages
            self._kept_bytes += size
        return pages

    @contextmanager
    def filler(self) -> Iterator[Filler]:
        filler = Filler(self._directory, self._most_bytes)
        try:
            yield filler
        finally:
            filler.close()
            if filler.failure and not isinstance(filler.failure, FileNotFoundError):  # Refreshed.
                _warn_of_no_room(self._directory.parents[1], filler.failure)


class Store:
    def __init__(self, folder: str, key: object, about: dict[str, Any], settings: Settings) -> None:
        self._copy, self._about, self._settings = Copy.of(Path(folder), key), about, settings
        self._filling: Filling | None = None

    def findings(self) -> dict[str, Any] | None:
        """Those with which the current filling began, if there is one."""
        with self._reporting(), suppress(DamagedError):
            manifest = self._current()
            if manifest and not _found_no_rows(self._copy.path / manifest.filling):
                return manifest.findings
        return None

    def filling(self, findings: dict[str, Any]) -> Filling | None:
        """The one for an epoch that begins now. None if there is no room to begin one."""
        manifest = None
        with self._reporting():
            with suppress(DamagedError):
                manifest = self._usable(findings)
            manifest = manifest or self._begin(findings)
        if manifest is None:
            return None
        filling = self._filling  # Another thread may replace it.
        if not filling or filling.manifest != manifest:
            directory = self._copy.path / manifest.filling
            filling = self._filling = Filling(directory, manifest, self._settings.cache_max_bytes)
            _log.info("The cache in %s is %.0f s old", self._copy.path, manifest.age)
        return filling

    def discard(self) -> None:
        with self._reporting(), self._copy.locked():
            self._copy.empty()
        self._filling = None

    def _current(self) -> Manifest | None:
        manifest, most = self._copy.read(), self._settings.cache_max_age
        if manifest and (self._copy.path / manifest.filling).is_dir():
            return None if most and manifest.age > most else manifest
        return None

    def _usable(self, findings: dict[str, Any]) -> Manifest | None:
        """The current one, unless it began when the table had no rows and was found otherwise."""
        manifest = self._current()
        is_stale = manifest is not None and manifest.findings != findings
        if manifest and is_stale and _found_no_rows(self._copy.path / manifest.filling):
            return None
        return manifest

    def _begin(self, findings: dict[str, Any]) -> Manifest:
        with self._copy.locked():
            try:
                if manifest := self._usable(findings):  # Another rank has come first.
                    return manifest
            except DamagedError as error:
                warnings.warn(f"{self._copy.path} is filled again: {error}.", stacklevel=1)
            return self._copy.begin_filling(self._about, findings)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        folder = self._copy.path.parent
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT):
                raise ConfigError(
                    f"cache={str(folder)!r} cannot be used ({error.strerror}). Give a folder that "
                    "you can write to."
                ) from None
            _warn_of_no_room(folder, error)


def _names_in(directory: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(directory))  # noqa: PTH208
    except OSError:
        return frozenset()


def _found_no_rows(directory: Path) -> bool:
    """Whether a filling has pieces, and all of them are empty.

    Nobody means to keep a copy of nothing: the table was not loaded yet. Such pieces are fetched
    again in each epoch, until one holds a row.
    """
    has_pieces = False
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".piece"):
                if entry.stat().st_size != EMPTY_PIECE_BYTES:
                    return False
                has_pieces = True
        return has_pieces
    return False


def _warn_of_no_room(folder: Path, error: OSError) -> None:
    warnings.warn(
        f"The cache in {folder} takes no more rows: {error.strerror}. What it lacks is read from "
        "the server. `fastcass cache` shows what the folder holds, and clears it.",
        stacklevel=1,
    )
