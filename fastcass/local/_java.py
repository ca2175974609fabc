"""Finds a Java that can run Cassandra, and fetches one if the machine has none."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fastcass._spec.settings import read_variable
from fastcass._util import parsing
from fastcass.errors import LocalServerError
from fastcass.local._openjdk import fetch_java, fetched_java, folder_of
from fastcass.local._versions import ReleaseLine

_VERSION = re.compile(r'version "(?:1\.)?(\d+)')  # Java 8 calls itself "1.8.0".


@dataclass(frozen=True)
class Java:
    executable: Path
    version: int


def find_java(line: ReleaseLine) -> Java:
    """Return the first suitable Java, looking at FASTCASS_JAVA_HOME, JAVA_HOME, then PATH.

    If none of them suits, it is the OpenJDK in the user's cache, which is fetched if need be.
    """
    findings = []
    for source, executable in _candidates():
        version = _major_version(executable)
        if version is None:
            findings.append(f"{executable} (from {source}) is not a working Java")
        elif version not in line.java_versions:
            findings.append(f"{executable} (from {source}) is Java {version}")
        else:
            return Java(executable, version)
        if source == "FASTCASS_JAVA_HOME":  # Unlike the others, it was set for this very purpose.
            warnings.warn(f"{findings[-1]}, so Cassandra {line.name} cannot use it.", stacklevel=1)
    found = ", and ".join(findings) or "JAVA_HOME is not set and there is no `java` on PATH"
    supported = " or ".join(map(str, line.java_versions))
    return _cached_java(line, f"Cassandra {line.name} needs Java {supported}, but {found}.")


def _cached_java(line: ReleaseLine, reason: str) -> Java:
    version = max(line.java_versions)
    executable = fetched_java(version)
    if executable is None:
        allowed = read_variable("fetch_java") or True
        if not parsing.argument("FASTCASS_FETCH_JAVA", allowed, parsing.switch):
            raise LocalServerError(
                f"{reason} {line.java_remedy} Or unset FASTCASS_FETCH_JAVA, to have it fetched."
            )
        print(
            f"{reason}\nFetching OpenJDK {version} from conda-forge into {folder_of(version)} "
            "(once only, about 230 MB). FASTCASS_FETCH_JAVA=0 forbids this.",
            file=sys.stderr,
        )
        executable = fetch_java(version)
    if _major_version(executable) != version:
        raise LocalServerError(
            f"{reason} The fetched {executable} does not run on this machine. Delete "
            f"{folder_of(version)} to fetch it again, or use another. {line.java_remedy}"
        )
    return Java(executable, version)


def _candidates() -> Iterator[tuple[str, Path]]:
    """Yield the source and the path of each Java to try, in order of preference."""
    for variable in ("FASTCASS_JAVA_HOME", "JAVA_HOME"):
        if home := os.environ.get(variable):
            yield variable, Path(home, "bin", "java").absolute()
    if on_path := shutil.which("java"):
        yield "PATH", Path(on_path).absolute()


def _major_version(executable: Path) -> int | None:
    try:
        answer = subprocess.run(
            [executable, "-version"], capture_output=True, errors="replace", timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    match = _VERSION.search(answer.stderr + answer.stdout)
    return int(match[1]) if match else None
