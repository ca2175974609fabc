"""Fetches OpenJDK from conda-forge, once for each user and version.

A conda environment cannot be moved, so it is installed in its final place. It counts only once the
file `complete` is there, and a folder without that file is replaced.
"""

import asyncio
import shutil
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from fastcass._util.extras import needs_extra
from fastcass.errors import LocalServerError


def folder_of(version: int) -> Path:
    return user_cache_path("fastcass") / f"openjdk-{version}"


def fetched_java(version: int) -> Path | None:
    """Return the `java` of that major version, if it has been fetched."""
    folder = folder_of(version)
    return folder / "bin" / "java" if (folder / "complete").exists() else None


def fetch_java(version: int) -> Path:
    """Install that major version, unless another process has just done so. Return its `java`."""
    folder = folder_of(version)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not fetched_java(version):
                _install(version, folder)
    except OSError as error:
        raise LocalServerError(
            f"OpenJDK {version} cannot be stored in {folder}: {error}. Point XDG_CACHE_HOME at a "
            "folder that you can write, or FASTCASS_JAVA_HOME at a Java of your own."
        ) from error
    return folder / "bin" / "java"


def _install(version: int, folder: Path) -> None:
    with needs_extra("local"):  # It is needed only this once.
        import rattler

    async def install() -> None:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"openjdk {version}.*"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            packages, folder, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
        )

    downloads = Path(f"{folder}.partial")
    shutil.rmtree(folder, ignore_errors=True)  # Left by a process that was killed.
    try:
        _run(install())
        (folder / "complete").touch()
    except Exception as error:  # Rattler's errors have no common base.
        shutil.rmtree(folder, ignore_errors=True)
        raise LocalServerError(
            f"Could not download OpenJDK {version} from conda-forge: {error}\n"
            "Check the network, any proxy settings (HTTPS_PROXY) and the free disk space. "
            f"Or install Java {version} yourself, and point FASTCASS_JAVA_HOME at it."
        ) from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


def _run(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run on another thread, because in a notebook this one has an event loop already."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    with closing(loop), ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # So that Ctrl-C does not wait for a download.
