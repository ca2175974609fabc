"""Writes pieces on a thread of its own, so that a training step never waits for a single write."""

import errno
import math
import queue
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

from fastcass._cql.page import Page
from fastcass._sources.cache.entry import CacheEntry, entries_in
from fastcass._sources.cache.piece import PieceFile

_PAGES_WAITING = 8
_FILE_OVERHEAD = 64  # More than a page adds to its piece beside its rows.
_MAX_KEPT_FREE = 1 << 30  # Or a twentieth of the disk: the job's checkpoints need room too.
_SHARES_OF_ROOM = 16  # Others may write too, so free room is measured again after each share.


class PieceWriter:
    """Takes the pages of one piece after another. After its first failure, it drops them."""

    def __init__(self, directory: Path, max_bytes: int | None) -> None:
        self.failure: OSError | None = None
        self._directory, self._max_bytes = directory, max_bytes
        self._allowance = 0.0
        self._waiting: queue.Queue[tuple[str, Page] | None] = queue.Queue(_PAGES_WAITING)
        self._thread: threading.Thread | None = None
        self._is_closed = False  # After `close`, `add` must not block: nothing empties the queue.

    def add(self, name: str, page: Page) -> None:
        """Add a page to the piece `name`, which is whole with the page that ends its slice."""
        if self._thread is None and not self._is_closed:
            self._thread = threading.Thread(target=self._serve, name="fastcass-cache", daemon=True)
            self._thread.start()
        if not self.failure and not self._is_closed:
            self._waiting.put((name, page))

    def close(self) -> None:
        """Wait for the pieces that are whole, and drop one that is not."""
        self._is_closed = True
        thread = self._thread
        if thread and thread.is_alive() and not sys.is_finalizing():  # A fork has no thread.
            if thread is threading.current_thread():  # Garbage collection may close it there.
                threading.Thread(target=self._waiting.put, args=[None], daemon=True).start()
                return
            self._waiting.put(None)
            thread.join()

    def _serve(self) -> None:
        piece = None
        with suppress(OSError):
            CacheEntry(self._directory.parent).sweep()
        for name, page in iter(self._waiting.get, None):
            try:
                if not self.failure:
                    self._take_room(len(page.data))
                    piece = piece or PieceFile(self._directory / name)
                    piece.add(page)
                    if page.ends_slice:
                        piece.commit()
                        piece = None
            except Exception as error:  # If this thread ended, `add` would wait for ever.
                self.failure = error if isinstance(error, OSError) else OSError(0, repr(error))
            if piece and self.failure:
                piece.file.close()
                piece = None
            del page  # The scan counts it against the queue while it lives.
        if piece:
            piece.file.close()

    def _take_room(self, size: int) -> None:
        size += _FILE_OVERHEAD
        if size > self._allowance:
            disk = shutil.disk_usage(self._directory)
            free = disk.free - min(disk.total // 20, _MAX_KEPT_FREE)
            if size > free:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            room = math.inf
            if self._max_bytes:
                used = sum(entry.size() for entry in entries_in(self._directory.parents[1]))
                if size > (room := self._max_bytes - used):
                    raise OSError(errno.EDQUOT, "the folder has reached cache_max_bytes")
            self._allowance = min(free, room) / _SHARES_OF_ROOM
        self._allowance -= size
