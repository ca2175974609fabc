"""Which generation of a cache entry is current, and beginning one if none is."""

import errno
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastcass._sources.cache.entry import CacheEntry, Manifest
from fastcass._sources.cache.generation import Generation
from fastcass._sources.cache.key import CacheKey
from fastcass._sources.cache.piece import DamagedError
from fastcass._sources.profile import TableProfile
from fastcass._spec.settings import Settings
from fastcass.errors import ConfigError

_log = logging.getLogger("fastcass")


class Cache:
    """One loader's use of one entry. Other processes may be using the entry too."""

    def __init__(self, folder: str, key: CacheKey, settings: Settings) -> None:
        self.folder = Path(folder)
        self.max_bytes = settings.cache_max_bytes
        self._entry = CacheEntry.of(self.folder, key.secret)
        if key.secret_1 and (older := CacheEntry.of(self.folder, key.secret_1, 1)).exists():
            self._entry = older  # It serves until it is refreshed or cleared.
        self._about = key.about
        self._max_age = settings.cache_max_age

    def current(self) -> Generation | None:
        """Return the current generation, unless it has expired or has found no rows."""
        with self._reporting(), suppress(DamagedError):
            if (generation := self._stored()) and not generation.found_no_rows():
                return generation
        return None

    def generation_for(self, profile: TableProfile) -> Generation | None:
        """Return the generation to read and to fill. None if there is no room to begin one."""
        with self._reporting():
            generation = None
            with suppress(DamagedError):
                generation = self._usable(profile)
            generation = generation or self._begin(profile)
            _log.info("The cache in %s is %.0f s old", self._entry.path, generation.manifest.age)
            return generation
        return None

    def discard(self) -> None:
        with self._reporting(), self._entry.locked():
            self._entry.empty()

    def warn_of_no_room(self, error: OSError) -> None:
        warnings.warn(
            f"The cache in {self.folder} takes no more rows: {error.strerror}. What it lacks is "
            "read from the server. `fastcass cache` shows what the folder holds, and clears it.",
            stacklevel=1,
        )

    def _stored(self) -> Generation | None:
        manifest = self._entry.read()
        if manifest is None or (self._max_age and manifest.age > self._max_age):
            return None
        if manifest.about.get("partitioner") not in (None, self._about["partitioner"]):
            return None
        generation = self._generation(manifest)
        return generation if generation.directory.is_dir() else None

    def _usable(self, profile: TableProfile) -> Generation | None:
        """Return the stored generation, unless it holds no rows and the table has changed since."""
        found = self._stored()
        if found and found.manifest.profile != profile.dump() and found.found_no_rows():
            return None
        return found

    def _begin(self, profile: TableProfile) -> Generation:
        with self._entry.locked():
            try:
                if generation := self._usable(profile):  # Another rank has come first.
                    return generation
            except DamagedError as error:
                warnings.warn(f"{self._entry.path} is filled again: {error}.", stacklevel=1)
            return self._generation(self._entry.begin_generation(self._about, profile.dump()))

    def _generation(self, manifest: Manifest) -> Generation:
        return Generation(self._entry.path / manifest.generation, manifest)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn a lack of room into a warning, and any other fault of the folder into an error."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT):
                raise ConfigError(
                    f"cache={str(self.folder)!r} cannot be used ({error.strerror}). Give a folder "
                    "that you can write to."
                ) from None
            self.warn_of_no_room(error)
