"""Mode `cached`: shuffled epochs from a local copy, which is the cache or an export."""

import hashlib
import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

import fastcass
from bench.harness import observe
from bench.harness.environments import environment, versions
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.processes import ROOT, remote_client
from bench.harness.timing import BenchError, Client, Job, Pass, check_rows
from bench.harness.workloads import SEED, Workload
from bench.peers.exports import arrays
from bench.peers.exports.copies import Export, LocalJob, made, make, size_of
from bench.reports.figures import measure, passes_of
from bench.reports.report import Section, Spread, Target, ratio

TIMES_THE_CEILING = {"tabular": 50, "blob3k": 8}
TIMES_PARQUET = {"tabular": 1.3}  # And 1 on the other tables.
TIMES_IN_MEMORY = {"tabular": 1}
QUICK_TABLES = ("tabular",)
SHARE_WHILE_FILLING = 0.9
FOLDER = user_cache_path("fastcass") / "bench-exports"

WARM, FILLING, UNCACHED = "fastcass, warm cache", "fastcass, filling", "fastcass, no cache"
CEILING, IN_MEMORY, PARQUET, LITDATA = "ceiling", "arrays in memory", "Parquet", "litData"

_MODULES = {PARQUET: "bench.peers.exports.parquet", LITDATA: "bench.peers.exports.lit"}
_LITDATA_NEEDS = "litdata==0.2.76", "torch==2.16.0", "torchvision==0.29.2", "numpy==2.4.6"

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    workloads = options.workloads(QUICK_TABLES if options.quick else TIMES_THE_CEILING)
    section = Section(
        "Shuffled epochs from a local copy: medians, with the lowest and the highest",
        {"heap": HEAP, "seed": SEED, "budget_seconds": options.seconds, "tables": {}},
    )
    pythons = _install_peers(section) if options.peers else {}
    with loaded_server(workloads) as server:
        for workload in workloads:
            _log.info("cached: %s", workload.name)
            compare(section, workload, server.address, pythons, options)
    return section


def _install_peers(section: Section) -> dict[str, str]:
    """Return the Python of each peer that is ready, and list the others in `section`."""
    pythons = {PARQUET: sys.executable}
    try:
        pythons[LITDATA] = environment("litdata", _LITDATA_NEEDS)
        section.versions[LITDATA] = versions(pythons[LITDATA])
    except BenchError as error:
        section.absent.append({"Table": "all", "Client": LITDATA, "Reason": str(error)})
    return pythons


def compare(
    section: Section, workload: Workload, address: str, pythons: Mapping[str, str], options: Options
) -> None:
    # Recording also warms the server: its compiled code, and the system's file cache.
    recording = observe.record(workload.table(address), workload.batch_size)
    check_rows(f"The first scan of {workload.name}", recording.rows, workload.rows)
    host, _, port = address.rpartition(":")
    home = FOLDER / f"{workload.name}-{_digest(workload, _LITDATA_NEEDS)}"
    scan = made(home / "arrays") or make(home / "arrays", partial(_scan, workload, address))
    exports, failures = {IN_MEMORY: scan}, {}
    # The two measurements with slow passes from the server get a quarter of the time each, which
    # leaves half for the readers of a local copy.
    timed = partial(measure, rounds=options.rounds, seconds=options.seconds / 4)

    with ExitStack() as stack:
        cache = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home))) / "cache"

        def reader(opener: str, folder: Path, python: str = sys.executable) -> Client:
            job = LocalJob(workload, folder, address)
            return stack.enter_context(remote_client(opener, job, python))

        pair = {
            UNCACHED: reader("bench.peers.exports.own:open_uncached", cache),
            FILLING: reader("bench.peers.exports.own:open_filling", cache),
        }
        # Before either's pass, so that the last one's files are not written out during it.
        pair = {name: replace(each, prepare=partial(_empty, cache)) for name, each in pair.items()}
        streamed, _ = timed(pair, ratios=[(FILLING, UNCACHED)])
        clients = {
            WARM: reader("bench.peers.exports.own:open_warm", cache),
            IN_MEMORY: reader("bench.peers.exports.arrays:open_client", home / "arrays"),
        }
        filled_in = Spread.of(workload.rows / each.rows_per_s for each in streamed[FILLING].passes)
        exports[WARM] = Export(filled_in.median, size_of(cache))
        for name, python in pythons.items():
            folder = home / name.lower()
            try:
                own = made(folder) or _convert(name, python, workload, home / "arrays", folder)
                exports[name] = own._replace(seconds=scan.seconds + own.seconds)
                clients[name] = reader(f"{_MODULES[name]}:open_client", folder, python)
            except BenchError as error:
                failures[name] = str(error)
        details = {name: each.details for name, each in (clients | pair).items()}
        _check_same_rows(details, home)
        # litData is too slow for more than a few rounds, and too far behind to need them.
        close = [name for name in (PARQUET, IN_MEMORY) if name in clients]
        local, failed = timed(
            clients,
            may_fail=pythons,
            ratios=[(WARM, name) for name in close],
            seconds=options.seconds / 2,
        )
        job = Job(workload, host, int(port), recording)
        ceiling = stack.enter_context(remote_client("bench.peers.ceiling:open_ceiling", job))
        against_server, _ = timed(
            {WARM: replace(clients[WARM], train=None), CEILING: ceiling}, ratios=[(WARM, CEILING)]
        )

    section.method["tables"][workload.name] = details
    for name, own in (against_server | local | streamed).items():
        export = exports.get(name)
        section.rows.append(
            own.row(workload.name, name, workload.row_bytes)
            | {"Export s": export and export.seconds, "Disk MB": export and export.bytes / 1e6}
        )
    for name, reason in (failures | failed).items():
        section.absent.append({"Table": workload.name, "Client": name, "Reason": reason})
    section.targets += targets(workload.name, *map(passes_of, (against_server, local, streamed)))


def targets(table: str, *measurements: Mapping[str, list[Pass]]) -> list[Target]:
    """Each ratio is from the measurement in which its two clients took turns."""
    bounds = [
        (WARM, CEILING, TIMES_THE_CEILING.get(table)),
        (WARM, IN_MEMORY, TIMES_IN_MEMORY.get(table)),
        (WARM, PARQUET, TIMES_PARQUET.get(table, 1)),
        (WARM, LITDATA, 1),
        (FILLING, UNCACHED, SHARE_WHILE_FILLING),
    ]
    return [
        Target(table, f"{own}, over {other}", ratio(passes[own], passes[other]), bound)
        for own, other, bound in bounds
        for passes in measurements
        if bound and other in passes
    ]


def _empty(cache: Path) -> None:
    for copy in cache.iterdir():
        shutil.rmtree(copy)


def _scan(workload: Workload, address: str, folder: Path) -> None:
    with fastcass.Loader(workload.table(address), workload.batch_size) as loader:
        arrays.save(workload, loader, folder)


def _convert(name: str, python: str, workload: Workload, source: Path, folder: Path) -> Export:
    _log.info("Exporting %s for %s", workload.name, name)
    command = [python, "-m", "bench.peers.exports.copies", _MODULES[name]]
    job = pickle.dumps((workload, source, folder))
    # Without stored bytecode, each of its workers would compile torch within the export's time.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(command, input=job, cwd=ROOT, env=variables, stdout=sys.stderr.fileno())
    if not (export := made(folder)):
        raise BenchError("Its export has failed. Its own error is above.")
    return export


def _check_same_rows(details: Mapping[str, Mapping[str, object]], home: Path) -> None:
    for name, own in details.items():
        if own["fingerprint"] != details[UNCACHED]["fingerprint"]:
            raise BenchError(
                f"{name} gives other rows than the server. If the table has changed since it was "
                f"exported, remove {home}."
            )


def _digest(*content: object) -> str:
    return hashlib.sha256(repr((SEED, content)).encode()).hexdigest()[:8]
