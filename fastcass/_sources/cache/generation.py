"""The pieces of one generation, as a loader reads them."""

import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from fastcass._cql.page import Page
from fastcass._native.decoder import Rows
from fastcass._sources.cache.entry import Manifest
from fastcass._sources.cache.piece import (
    EMPTY_PIECE_BYTES,
    DamagedError,
    Signature,
    read_piece,
    signature,
)
from fastcass._util.process_lock import ProcessLock

# Mapping a piece again costs a tenth of decoding it, so a small table stays mapped.
_MAX_KEPT_PIECES, _MAX_KEPT_BYTES = 4096, 2 << 30


class Generation:
    """Reads one generation's pieces. It remembers which it has verified, and keeps some mapped."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory = directory
        self.manifest = manifest
        self.columns: tuple[str, ...] = tuple(manifest.about["columns"])  # In their stored order.
        self._prefix = f"{directory}/"
        self._verified: dict[str, Signature] = {}
        self._kept: dict[str, list[Page]] = {}
        self._kept_bytes = 0
        self._lock = ProcessLock()  # Epochs on several threads share the three fields above.

    def names(self) -> frozenset[str]:
        """Return the names of the pieces that an epoch may use."""
        with suppress(OSError):
            if not self.found_no_rows():
                return frozenset(os.listdir(self.directory))  # noqa: PTH208
        return frozenset()

    def found_no_rows(self) -> bool:
        """Return whether there are pieces, and all of them are empty.

        That usually means that the table had not been filled yet. Such pieces are
        fetched again in each epoch, until one holds a row.
        """
        has_pieces = False
        with suppress(OSError), os.scandir(self.directory) as files:
            for file in files:
                if file.name.endswith(".piece"):
                    if file.stat().st_size != EMPTY_PIECE_BYTES:
                        return False
                    has_pieces = True
            return has_pieces
        return False

    def prefetch(self, name: str) -> None:
        """Have the system read a piece from disk in the background."""
        if name not in self._kept and hasattr(os, "posix_fadvise"):
            with suppress(OSError), (self.directory / name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 16 << 20, os.POSIX_FADV_WILLNEED)

    def load(self, name: str, column_count: int) -> list[Page] | None:
        """Return a piece's pages, or None with a warning if it is damaged.

        Raises `FileNotFoundError` if the piece has been removed.
        """
        path = self._prefix + name
        with self._lock.current:
            verified = self._verified.get(name)
            try:
                # A file that has shrunk under its mapping would end the process with a signal.
                if name in self._kept and signature(os.stat(path)) == verified:  # noqa: PTH116
                    return self._kept[name]
                self._kept_bytes -= sum(len(page.data) for page in self._kept.pop(name, ()))
                pages, self._verified[name] = read_piece(Path(path), column_count, verified)
            except FileNotFoundError:
                raise
            except (DamagedError, OSError) as error:
                warnings.warn(f"{path} is damaged, and is fetched again: {error}.", stacklevel=1)
                return None
            size = sum(len(page.data) for page in pages)
            if len(self._kept) < _MAX_KEPT_PIECES and self._kept_bytes + size <= _MAX_KEPT_BYTES:
                self._kept[name] = pages = [*map(_measured, pages)]
                self._kept_bytes += size
            return pages


def _measured(page: Page) -> Page:
    """Return `page` with any common size of its rows, which spares later epochs walking them."""
    rows = Rows(page.column_count)
    with suppress(OverflowError):
        if rows.extend(page.data, page.row_count, sys.maxsize, page.origin):
            return page._replace(row_bytes=rows.common_size())
    return page
