"""Mode `orders`: what the stable order, virtual ranks and a mix cost beside `shuffle=True`."""

import logging
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import Any

import fastcass
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import Client, count_rows
from bench.harness.workloads import Workload
from bench.reports.report import Section, Spread, Target, rate_row, ratio

VIRTUAL_RANKS = 48
BATCH_SIZE = 8 * VIRTUAL_RANKS

PLAIN, STABLE, VIRTUAL, MIX = "shuffle=True", "stable", f"{VIRTUAL_RANKS} virtual ranks", "mix"
SERVER, CACHE = "server", "warm cache"

_DEFAULT_TABLES = ("tabular", "series", "blob3k")
_SHARES = {
    SERVER: {STABLE: 0.9, VIRTUAL: 0.8},
    CACHE: {STABLE: 0.7, VIRTUAL: 0.8},
}
_MOST_CPU_OF_A_MIX = 1.2

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    workloads = options.workloads(_DEFAULT_TABLES)
    section = Section(
        "Orders: medians, with the lowest and the highest", {"heap": HEAP, "batch_size": BATCH_SIZE}
    )
    with loaded_server(workloads) as server:
        for workload in workloads:
            for origin in _SHARES:
                _log.info("orders: %s, %s", workload.name, origin)
                _compare(section, workload, workload.table(server.address), origin, options)
    return section


def _compare(
    section: Section, workload: Workload, table: fastcass.Table, origin: str, options: Options
) -> None:
    """The mix is of the table's two halves, so it reads the same rows as the others."""
    loaders: dict[str, tuple[Any, dict[str, Any]]] = {
        PLAIN: (table, {"shuffle": True}),
        STABLE: (table, {"shuffle": "stable"}),
        VIRTUAL: (table, {"shuffle": True, "virtual_ranks": VIRTUAL_RANKS}),
        MIX: (fastcass.mix(table.split([0.5, 0.5])), {"shuffle": "stable"}),
    }
    with ExitStack() as stack:
        clients = {}
        for name, (data, own) in loaders.items():
            cache = stack.enter_context(tempfile.TemporaryDirectory()) if origin == CACHE else None
            loader = stack.enter_context(fastcass.Loader(data, BATCH_SIZE, cache=cache, **own))
            for _ in range(
                2 if cache else 1
            ):  # To fill its pools and the cache, and to check that.
                count_rows(loader)
            clients[name] = Client(partial(count_rows, loader), workload.rows)
        wanted = [(STABLE, PLAIN), (VIRTUAL, PLAIN), (MIX, STABLE)]
        passes = time_until_precise(clients, wanted, rounds=options.rounds, seconds=options.seconds)
    name = f"{workload.name}, {origin}"
    section.rows += [rate_row(name, *each) for each in passes.items()]
    for own, bound in _SHARES[origin].items():
        share = ratio(passes[own], passes[PLAIN])
        section.targets.append(Target(name, f"{own}, over {PLAIN}", share, bound))
    rounds = zip(passes[MIX], passes[STABLE], strict=False)
    cpu = Spread.of(mixed.cpu_us_per_row / alone.cpu_us_per_row for mixed, alone in rounds)
    section.targets.append(
        Target(name, "CPU a row of a mix, over one table's", cpu, _MOST_CPU_OF_A_MIX, at_most=True)
    )
