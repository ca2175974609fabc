"""Finds a Java that can run Cassandra."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fastcass.errors import LocalServerError

SUPPORTED_VERSIONS = (11, 17)

_VERSION = re.compile(r'version "(?:1\.)?(\d+)')  # Java 8 calls itself "1.8.0".


@dataclass(frozen=True)
class Java:
    executable: Path
    version: int


def find_java() -> Java:
    """Return the first suitable Java, looking at JAVA_HOME and then at PATH."""
    findings = []
    for source, executable in _candidates():
        version = _major_version(executable)
        if version is None:
            findings.append(f"{executable} (from {source}) is not a working Java")
        elif version not in SUPPORTED_VERSIONS:
            findings.append(f"{executable} (from {source}) is Java {version}")
        else:
            return Java(executable, version)
    found = ", and ".join(findings) or "JAVA_HOME is not set and there is no `java` on PATH"
    supported = " or ".join(map(str, SUPPORTED_VERSIONS))
    raise LocalServerError(
        f"Cassandra needs Java {supported}, but {found}. Install Java 17 (Debian and Ubuntu: "
        "`apt install openjdk-17-jre-headless`; macOS: `brew install openjdk@17`) "
        "and point JAVA_HOME at it."
    )


def _candidates() -> list[tuple[str, Path]]:
    candidates = []
    if home := os.environ.get("JAVA_HOME"):
        candidates.append(("JAVA_HOME", Path(home, "bin", "java").absolute()))
    if on_path := shutil.which("java"):
        candidates.append(("PATH", Path(on_path).absolute()))
    return candidates


def _major_version(executable: Path) -> int | None:
    try:
        answer = subprocess.run(
            [executable, "-version"], capture_output=True, errors="replace", timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    match = _VERSION.search(answer.stderr + answer.stdout)
    return int(match[1]) if match else None
