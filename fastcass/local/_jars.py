"""Fetches Cassandra's jars once for each user.

A version's folder in the cache is either absent or complete: downloads go to a scratch folder
beside it, which is renamed when every jar has been checked.
"""

import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from fastcass._util.extras import needs_extra
from fastcass.errors import LocalServerError


def cassandra_jars(version: str) -> list[Path]:
    """Return the server's class path. Only the first call on a machine needs the network."""
    folder = user_cache_path("fastcass") / f"cassandra-{version}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                _install(version, folder)
    return sorted(folder.glob("*.jar"))


def _install(version: str, folder: Path) -> None:
    with needs_extra("local"):  # jgo is slow to import, and needed only this once.
        from fastcass.local._maven import download

    print(f"Fetching Apache Cassandra {version} (once only, about a minute)...", file=sys.stderr)
    scratch = Path(f"{folder}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # Left by a process that was killed.
    checked = scratch / "checked"
    checked.mkdir(parents=True)
    try:
        coordinate = f"org.apache.cassandra:cassandra-all:{version}"
        for jar in download(coordinate, scratch / "repository"):
            _check_archive(jar)
            jar.rename(checked / jar.name)
        checked.rename(folder)
    except Exception as error:  # jgo has no error type of its own.
        raise LocalServerError(
            f"Could not download Apache Cassandra {version} from the Maven repository: {error}\n"
            "Check the network connection and any proxy settings (HTTPS_PROXY), then try again."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_archive(jar: Path) -> None:
    """Raise `BadZipFile` if `jar` is damaged.

    jgo only warns about a wrong checksum, and a damaged jar would stay in the cache for good.
    """
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
        if archive.testzip() is None:
            return
    raise zipfile.BadZipFile(f"{jar.name} arrived damaged")
