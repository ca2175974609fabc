"""Benchmark results as plain values, and their output as Markdown and JSON."""

import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import psutil

from bench.harness.intervals import CONFIDENCE, MIN_SAMPLES, PRECISION, median_interval
from bench.harness.timing import BenchError, Pass, rate_ratios

_RESULTS = Path(__file__).parents[1] / "results"
_PACKAGES = ("fastcass", "cassandra-driver", "numpy", "torch")


@dataclass(frozen=True)
class Spread:
    median: float
    samples: tuple[float, ...]  # In the order of the rounds.

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        samples = tuple(samples)
        return cls(statistics.median(samples), samples)


@dataclass(frozen=True)
class Target:
    table: str
    figure: str
    measured: float | Spread | None  # A spread is judged by its median.
    bound: float
    at_most: bool = False
    unjudged_because: str | None = None

    @property
    def verdict(self) -> str:
        if self.unjudged_because:
            return f"not judged: {self.unjudged_because}"
        if self.measured is None:
            return "not judged: not measured"
        value = self.measured.median if isinstance(self.measured, Spread) else self.measured
        met = value <= self.bound if self.at_most else value >= self.bound
        return "met" if met else "missed"

    def as_row(self) -> dict[str, Any]:
        samples = self.measured.samples if isinstance(self.measured, Spread) else None
        return {
            "Table": self.table,
            "Figure": self.figure,
            "Target": f"at {'most' if self.at_most else 'least'} {self.bound:g}",
            "Measured": self.measured,
            "Rounds": samples and len(samples),
            f"{CONFIDENCE:.0%} interval of the median": samples and _precision(samples),
            "Verdict": self.verdict,
        }


@dataclass
class Section:
    """What one mode found. Each row maps headings to text, numbers or a `Spread`."""

    title: str
    method: dict[str, Any]
    rows: list[dict[str, Any]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    absent: list[dict[str, str]] = field(default_factory=list)  # Table, Client and Reason.
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # Each peer's packages.


def ratio(passes: Sequence[Pass], others: Sequence[Pass]) -> Spread:
    """Of rates within a round, so that a machine that drifts affects both sides alike."""
    return Spread.of(rate_ratios(passes, others))


def rate_row(table: str, client: str, passes: Sequence[Pass]) -> dict[str, Any]:
    return {
        "Table": table,
        "Client": client,
        "Rows": passes[0].rows,
        "Rounds": len(passes),
        "Rows/s": Spread.of(each.rows_per_s for each in passes),
        "CPU µs/row": Spread.of(each.cpu_us_per_row for each in passes),
    }


def markdown(section: Section) -> str:
    tables = section.rows, section.absent, [target.as_row() for target in section.targets]
    return "\n\n".join([f"## {section.title}", *map(_table, filter(None, tables))]) + "\n"


def save(sections: Mapping[str, Section], started: datetime) -> Path:
    """A later call for the same run replaces the file."""
    modes = {
        mode: asdict(section)
        | {"targets": [asdict(target) | {"verdict": target.verdict} for target in section.targets]}
        for mode, section in sections.items()
    }
    document = {"time": started.isoformat(timespec="seconds"), **_environment(), "modes": modes}
    _RESULTS.mkdir(exist_ok=True)
    path = _RESULTS / f"{started:%Y%m%d-%H%M%S}.json"
    path.write_text(json.dumps(document, indent=2) + "\n")
    return path


def load(path: Path) -> dict[str, Section]:
    """The sections that `save` wrote."""

    def revive(found: dict[str, Any]) -> Any:
        if found.keys() == {"median", "samples"}:
            return Spread.of(found["samples"])
        if found.keys() >= {"measured", "bound", "verdict"}:
            return Target(**{key: value for key, value in found.items() if key != "verdict"})
        return found

    try:
        modes = json.loads(path.read_text(), object_hook=revive)["modes"]
        return {mode: Section(**section) for mode, section in modes.items()}
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} holds no results of `python -m bench`: {error!r}") from error


def setting_variables() -> dict[str, str]:
    """The variables that override the loader's defaults, apart from the login."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("FASTCASS_") and name not in ("FASTCASS_USERNAME", "FASTCASS_PASSWORD")
    }


def _precision(samples: Sequence[float]) -> str:
    missed = f"{PRECISION:.0%} not reached"
    if not (interval := median_interval(samples)):
        return f"none below {MIN_SAMPLES} rounds: {missed}"
    text = f"{_cell(interval.low)} to {_cell(interval.high)}, ±{interval.relative_error:.1%}"
    return text if interval.is_precise else f"{text}: {missed}"


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, Spread):
        median, low, high = map(_cell, (value.median, min(value.samples), max(value.samples)))
        return f"{median} ({low} to {high})" if len(value.samples) > 1 else median
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
    return (
        f"{value:,}" if isinstance(value, int) else " ".join(str(value).replace("|", "/").split())
    )


def _environment() -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in _PACKAGES}
    return {
        "arguments": sys.argv[1:],
        "variables": setting_variables(),
        "versions": {"python": platform.python_version(), "commit": _commit(), **versions},
        "hardware": {
            "system": platform.platform(),
            "processor": _processor(),
            "cores": psutil.cpu_count(),
            "memory_bytes": psutil.virtual_memory().total,
        },
    }


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        done = subprocess.run(command, cwd=_RESULTS.parent, capture_output=True, text=True)
    except OSError:
        return None
    return done.stdout.strip() or None


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
