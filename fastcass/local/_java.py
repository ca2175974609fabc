"""Finds a Java that can run Cassandra."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fastcass.errors import LocalServerError
from fastcass.local._versions import ReleaseLine

_VERSION = re.compile(r'version "(?:1\.)?(\d+)')  # Java 8 calls itself "1.8.0".


@dataclass(frozen=True)
class Java:
    executable: Path
    version: int


def find_java(line: ReleaseLine) -> Java:
    """Return the first suitable Java, looking at FASTCASS_JAVA_HOME, JAVA_HOME, then PATH."""
    findings = []
    for source, executable in _candidates():
        version = _major_version(executable)
        if version is None:
            findings.append(f"{executable} (from {source}) is not a working Java")
        elif version not in line.java_versions:
            findings.append(f"{executable} (from {source}) is Java {version}")
        else:
            return Java(executable, version)
    found = ", and ".join(findings) or "JAVA_HOME is not set and there is no `java` on PATH"
    supported = " or ".join(map(str, line.java_versions))
    raise LocalServerError(
        f"Cassandra {line.name} needs Java {supported}, but {found}. {line.java_remedy}"
    )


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
