"""The release lines of Cassandra that can be run, and the Java that each one needs."""

import re
from dataclasses import dataclass

from fastcass.errors import ConfigError


@dataclass(frozen=True)
class ReleaseLine:
    name: str
    default_release: str
    java_versions: tuple[int, ...]
    java_remedy: str


LINES = {
    "5.0": ReleaseLine(
        "5.0",
        "5.0.9",
        (11, 17),
        "Install Java 17 (Debian and Ubuntu: `apt install openjdk-17-jre-headless`; "
        "macOS: `brew install openjdk@17`) and point JAVA_HOME or FASTCASS_JAVA_HOME at it.",
    ),
    "4.1": ReleaseLine(
        "4.1",
        "4.1.10",
        (8, 11),
        "Install Java 11 (from conda-forge: `micromamba create -p DIR -c conda-forge openjdk=11` "
        "puts it in DIR/lib/jvm) and point FASTCASS_JAVA_HOME at it.",
    ),
}


def exact_release(version: object) -> str:
    """Return the release that `version` stands for: "5.0" gives "5.0.9", and "4.1.7" itself."""
    match = re.fullmatch(r"([0-9]+\.[0-9]+)(\.[0-9]+)?", version) if type(version) is str else None
    if not match or match[1] not in LINES:
        raise ConfigError(
            f"version must be {' or '.join(map(repr, LINES))}, or one of their releases "
            f"such as '4.1.10', not {version!r}."
        )
    return match[0] if match[2] else LINES[match[1]].default_release


def line_of(release: str) -> ReleaseLine:
    return LINES[release.rpartition(".")[0]]
