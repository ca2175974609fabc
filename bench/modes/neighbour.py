"""Mode `neighbour`: how a scan slows another client's point reads, and how well rate caps hold."""

import json
import sys
import time
from typing import Any

import numpy as np

import fastcass
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.processes import child
from bench.harness.timing import count_rows
from bench.harness.workloads import SEED, WORKLOADS
from bench.reports.report import Section, Target

_SECONDS, _PAUSE = 8, 0.002
_WARMING_PASSES = 3
_SCANNED, _READ = WORKLOADS["blob3k"], WORKLOADS["tabular"]
_CAPS: list[dict[str, int]] = [{}, {"max_rows_per_s": 30_000}, {"max_bytes_per_s": 20_000_000}]


def run(options: Options) -> Section:
    title = f"Point reads of {_READ.name}, one at a time, while {_SCANNED.name} is scanned"
    section = Section(title, {"seconds": _SECONDS, "pause": _PAUSE})
    with loaded_server([_SCANNED, _READ]) as server, server.connect() as session:
        statement = session.prepare(f"SELECT * FROM {_READ.table_name} WHERE id = ?")
        _warm(server.address)
        _latencies(session, statement)  # Warms the server's path for point reads.
        section.rows.append(_row("none", 0, _latencies(session, statement)))
        for cap in _CAPS:
            with child("bench.modes.neighbour", server.address, json.dumps(cap)) as scan:
                scan.line()
                latencies = _latencies(session, statement)
                rows_per_s = float(scan.line())
            name = ", ".join(f"{setting}={value:,}" for setting, value in cap.items())
            section.rows.append(_row(name or "no cap", rows_per_s, latencies))
            for setting, value in cap.items():
                rate = rows_per_s * (_SCANNED.row_bytes if "bytes" in setting else 1)
                error = abs(rate / value - 1)
                section.targets.append(
                    Target(_SCANNED.name, f"error of {setting}", error, 0.1, True)
                )
    return section


def _warm(address: str) -> None:
    """A server that has just started scans slowly, and compiles while it does."""
    with fastcass.Loader(_SCANNED.table(address), _SCANNED.batch_size) as loader:
        for _ in range(_WARMING_PASSES):
            count_rows(loader)


def _latencies(session: Any, statement: Any) -> list[float]:
    random, latencies = np.random.default_rng(SEED), []
    end = time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < end:
        session.execute(statement, [int(random.integers(_READ.partitions))]).one()
        latencies.append(time.perf_counter() - started)
        time.sleep(_PAUSE)
    return latencies


def _row(scan: str, rows_per_s: float, latencies: list[float]) -> dict[str, Any]:
    median, tail = map(float, 1000 * np.percentile(latencies, [50, 99]))
    return {
        "Scan": scan,
        "Scan rows/s": rows_per_s,
        "Reads": len(latencies),
        "p50 ms": median,
        "p99 ms": tail,
    }


def _scan(address: str, cap: dict[str, Any]) -> float:
    """Scans epoch after epoch for the time of the reads, and returns its rate."""
    with fastcass.Loader(_SCANNED.table(address), _SCANNED.batch_size, **cap) as loader:
        next(iter(loader))
        print(flush=True)
        rows, started = 0, time.perf_counter()
        while True:
            for batch in loader:
                rows += len(batch[0])
                if (seconds := time.perf_counter() - started) > _SECONDS:
                    return rows / seconds


if __name__ == "__main__":
    print(_scan(sys.argv[1], json.loads(sys.argv[2])))
