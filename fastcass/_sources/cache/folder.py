"""The copies in a cache folder: what each says of itself, and making and removing them.

    fastcass-KEY-USER/copy.json
    fastcass-KEY-USER/FILLING/*.piece

A refresh begins another filling. Rows that were fetched before it have nowhere to go, so they
cannot turn up in the new one.
"""

import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from fastcass._sources.cache import FORMAT
from fastcass._sources.cache.piece import UNFINISHED, AtomicFile, DamagedError
from fastcass.errors import ConfigError

_MANIFEST, _LOCK = "copy.json", "lock"
_COPY = re.compile(r"fastcass-[0-9a-f]{32}-(\d+)")
_FILLING = re.compile(r"[0-9a-f]{16}")
_OWN_FILE = re.compile(rf"([\d.of-]+\.piece|copy\.json)(\.\w+{re.escape(UNFINISHED)})?")
_ABANDONED_SECONDS = 10  # A writer has locked its file long before this.


class Manifest(NamedTuple):
    filling: str
    created: float  # In seconds since 1970. No row of the filling was fetched before.
    about: dict[str, Any]  # For people.
    findings: dict[str, Any]

    @property
    def age(self) -> float:
        return max(time.time() - self.created, 0)


class Copy:
    """The directory for one key."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, folder: Path, key: object) -> "Copy":
        digest = xxhash.xxh3_128_hexdigest(json.dumps(key, sort_keys=True).encode())
        return cls(folder / f"fastcass-{digest}-{os.getuid()}")

    def read(self) -> Manifest | None:
        """None if there is none. Raises `DamagedError`."""
        try:
            self._check_owner()
            stored = json.loads((self.path / _MANIFEST).read_bytes())
            version, content = stored["fastcass_cache_format"], stored["copy"]
            is_whole = stored["checksum"] == _checksum(version, content)
        except FileNotFoundError:
            return None
        except ConfigError:
            raise
        except (KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise DamagedError("its description cannot be read")
        if version != FORMAT:
            raise ConfigError(
                f"The cache in {self.path} has format {version}, and this release reads up to "
                f"{FORMAT}. Upgrade fastcass, or give cache= another folder."
            )
        return Manifest(
            filling=content["filling"],
            created=content["created"],
            about=content["about"],
            findings=content["findings"],
        )

    def begin_filling(self, about: dict[str, Any], findings: dict[str, Any]) -> Manifest:
        """In place of any earlier one. The caller holds `locked`."""
        self.empty()
        manifest = Manifest(secrets.token_hex(8), time.time(), about, findings)
        (self.path / manifest.filling).mkdir(0o700)
        content = {
            "filling": manifest.filling,
            "created": manifest.created,
            "about": manifest.about,
            "findings": manifest.findings,
        }
        stored = {"fastcass_cache_format": FORMAT, "copy": content}
        stored["checksum"] = _checksum(FORMAT, content)
        with closing(AtomicFile(self.path / _MANIFEST)) as file:
            file.write(json.dumps(stored, indent=1).encode())
            file.commit()
        return manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out others who would begin a filling. Makes the directory if it is missing."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        self._check_owner()
        with os.fdopen(os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
            with suppress(OSError):  # Without locks, the loser of a race only fills in vain.
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                with suppress(OSError):  # A process that was forked meanwhile shares the lock.
                    fcntl.flock(file, fcntl.LOCK_UN)

    def files(self) -> Iterator[os.DirEntry[str]]:
        """Only those that fastcass makes."""
        for directory in (self.path, *self._fillings()):
            for entry in _entries(directory):
                if _OWN_FILE.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry

    def size(self) -> int:
        size = 0
        for entry in self.files():
            with suppress(FileNotFoundError):
                size += entry.stat().st_size
        return size

    def empty(self) -> None:
        """Loaders that have a piece mapped keep it until they are done with it."""
        for entry in self.files():
            Path(entry).unlink(missing_ok=True)
        for filling in self._fillings():
            with suppress(OSError):  # It holds something of the user's.
                filling.rmdir()

    def remove(self) -> None:
        self.empty()
        (self.path / _LOCK).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def sweep(self) -> None:
        """Remove the unfinished files of processes that were killed."""
        for entry in self.files():
            if entry.name.endswith(UNFINISHED):
                with suppress(OSError), Path(entry).open("r+b") as file:
                    if time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        Path(entry).unlink()

    def _fillings(self) -> list[Path]:
        return [
            Path(entry)
            for entry in _entries(self.path)
            if _FILLING.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
        ]

    def _check_owner(self) -> None:
        if self.path.lstat().st_uid != os.getuid():
            raise ConfigError(
                f"{self.path} belongs to another user, who could put any rows in it. Give cache= a "
                "folder of your own."
            )


def copies_in(folder: Path) -> list[Copy]:
    """Those of this user."""
    return [
        Copy(Path(entry))
        for entry in _entries(folder)
        if (match := _COPY.fullmatch(entry.name))
        and entry.is_dir(follow_symlinks=False)
        and int(match[1]) == os.getuid()
    ]


def _entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []


def _checksum(version: object, content: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([version, content], sort_keys=True).encode())
