"""The entries of a cache folder: what each says of itself, and making and removing them.

    fastcass-KEY-USER/copy.json
    fastcass-KEY-USER/GENERATION/*.piece

A refresh deletes the generation's directory and begins a new one. A loader that is still writing
to the old directory therefore cannot add stale rows to the new one.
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
from fastcass._sources.cache.piece import DamagedError
from fastcass._util.atomic import UNFINISHED, AtomicFile
from fastcass.errors import ConfigError

_MANIFEST, _LOCK = "copy.json", "lock"
_ENTRY = re.compile(r"fastcass-[0-9a-f]{32}-(\d+)")
_GENERATION = re.compile(r"[0-9a-f]{16}")
_OWN_FILE = re.compile(rf"([\d.of-]+\.piece|copy\.json)(\.\w+{re.escape(UNFINISHED)})?")
_ABANDONED_SECONDS = 10  # A writer has locked its file long before this.


class Manifest(NamedTuple):
    """What `copy.json` holds."""

    generation: str
    created: float  # In seconds since 1970. No row of the generation was fetched before.
    about: dict[str, Any]  # What `fastcass cache list` shows.
    profile: dict[str, Any]  # A dumped `TableProfile`.

    @property
    def age(self) -> float:
        return max(time.time() - self.created, 0)


class CacheEntry:
    """The directory for one key."""

    def __init__(self, path: Path, version: int = FORMAT) -> None:
        self.path = path
        self._version = version  # The formats differ in their keys, and so in their directories.

    @classmethod
    def of(cls, folder: Path, key: object, version: int = FORMAT) -> "CacheEntry":
        digest = xxhash.xxh3_128_hexdigest(json.dumps(key, sort_keys=True).encode())
        return cls(folder / f"fastcass-{digest}-{os.getuid()}", version)

    def exists(self) -> bool:
        return os.path.exists(self.path / _MANIFEST)  # noqa: PTH110  This one never raises.

    def read(self) -> Manifest | None:
        """Return the manifest, or None if there is none. Raises `DamagedError`."""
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
        if version not in range(1, FORMAT + 1):
            raise ConfigError(
                f"The cache in {self.path} has format {version}, and this release reads up to "
                f"{FORMAT}. Upgrade fastcass, or give cache= another folder."
            )
        return Manifest(
            generation=content["filling"],
            created=content["created"],
            about=content["about"],
            profile=content["findings"],
        )

    def begin_generation(self, about: dict[str, Any], profile: dict[str, Any]) -> Manifest:
        """Replace any earlier generation with an empty one. The caller holds `locked`."""
        self.empty()
        manifest = Manifest(secrets.token_hex(8), time.time(), about, profile)
        (self.path / manifest.generation).mkdir(0o700)
        content = {
            "filling": manifest.generation,
            "created": manifest.created,
            "about": manifest.about,
            "findings": manifest.profile,
        }
        stored = {"fastcass_cache_format": self._version, "copy": content}
        stored["checksum"] = _checksum(self._version, content)
        with closing(AtomicFile(self.path / _MANIFEST)) as file:
            file.write(json.dumps(stored, indent=1).encode())
            file.commit()
        return manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock for beginning a generation. Makes the directory if it is missing."""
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
        """Yield the files that fastcass has made here, and none of the user's."""
        for directory in (self.path, *self._generations()):
            for found in _listed(directory):
                if _OWN_FILE.fullmatch(found.name) and found.is_file(follow_symlinks=False):
                    yield found

    def size(self) -> int:
        size = 0
        for found in self.files():
            with suppress(FileNotFoundError):
                size += found.stat().st_size
        return size

    def empty(self) -> None:
        """Delete all pieces. A loader that has one mapped keeps it until it is done with it."""
        for found in self.files():
            Path(found).unlink(missing_ok=True)
        for generation in self._generations():
            with suppress(OSError):  # It holds something of the user's.
                generation.rmdir()

    def remove(self) -> None:
        self.empty()
        (self.path / _LOCK).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def sweep(self) -> None:
        """Remove the unfinished files of processes that were killed."""
        for found in self.files():
            if found.name.endswith(UNFINISHED):
                with suppress(OSError), Path(found).open("r+b") as file:
                    if time.time() - found.stat().st_mtime > _ABANDONED_SECONDS:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        Path(found).unlink()

    def _generations(self) -> list[Path]:
        return [
            Path(found)
            for found in _listed(self.path)
            if _GENERATION.fullmatch(found.name) and found.is_dir(follow_symlinks=False)
        ]

    def _check_owner(self) -> None:
        if self.path.lstat().st_uid != os.getuid():
            raise ConfigError(
                f"{self.path} belongs to another user, who could put any rows in it. Give cache= a "
                "folder of your own."
            )


def entries_in(folder: Path) -> list[CacheEntry]:
    """Return the entries of `folder` that belong to this user."""
    return [
        CacheEntry(Path(found))
        for found in _listed(folder)
        if (match := _ENTRY.fullmatch(found.name))
        and found.is_dir(follow_symlinks=False)
        and int(match[1]) == os.getuid()
    ]


def _listed(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError:
        return []


def _checksum(version: object, content: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps([version, content], sort_keys=True).encode())
