"""Files that appear whole or not at all."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

UNFINISHED = ".unfinished"


class AtomicFile:
    """A file that is written under a temporary name, and renamed to `path` by `commit`.

    By default only its owner can read it. It is locked while it is written, so that a clean-up can
    tell it from one that a killed process has left. It is not synced to disk: content that may be
    read after a power cut needs a checksum. Always call `close`.
    """

    def __init__(self, path: Path, *, mode: int = 0o600) -> None:
        self._path = path
        self._unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}{UNFINISHED}")
        descriptor = os.open(self._unfinished, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def commit(self) -> None:
        self._file.close()  # A network file system may report a full disk only now.
        self._unfinished.replace(self._path)

    def close(self) -> None:
        """Delete the temporary file, unless it has been committed."""
        with suppress(OSError):
            self._unfinished.unlink()
        with suppress(OSError):
            self._file.close()
