"""Mode `application`: encoded columns, row stages and sequences, each beside what it replaces."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastcass
from bench.harness import observe
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import Client, Job, Pass, count_rows
from bench.harness.workloads import SEED, WORKLOADS
from bench.reports.report import Section, Spread, Target, rate_row, ratio
from fastcass.local import LocalCassandra

EVENTS, SERIES = WORKLOADS["events"], WORKLOADS["series"]
LENGTH = 120

ENCODED, PYTHON, CEILING = "encoded columns", "Python values", "ceiling"
WARM, SAMPLED, FILTERED = "warm cache", "sample(0.5)", "filter"
SEQUENCES, GATHERED = f"sequences({LENGTH})", "NumPy, from memory"

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    section = Section(
        "An application's tables: medians, with the lowest and the highest", {"heap": HEAP}
    )
    with loaded_server([EVENTS, SERIES]) as server:
        for compare in (_columns, partial(_stages, is_cached=False), _stages, _sequences):
            with ExitStack() as stack:
                compare(section, server, stack, partial(_timed, section, options))
    return section


Timed = Callable[[str, Mapping[str, Client], list[tuple[str, str]]], dict[str, list[Pass]]]


def _timed(
    section: Section,
    options: Options,
    name: str,
    clients: Mapping[str, Client],
    ratios: list[tuple[str, str]],
) -> dict[str, list[Pass]]:
    _log.info("application: %s", name)
    passes = time_until_precise(clients, ratios, rounds=options.rounds, seconds=options.seconds)
    section.rows += [rate_row(name, *each) for each in passes.items()]
    return passes


def _columns(section: Section, server: LocalCassandra, stack: ExitStack, timed: Timed) -> None:
    """Python values are what the columns give without options. They are not made into arrays."""
    table, names = EVENTS.table(server.address), [field.name for field in EVENTS.fields]
    job = Job(EVENTS, server.host, server.port, observe.record(table, EVENTS.batch_size))
    plain = fastcass.Table(EVENTS.table_name, names, cluster=server.address)
    clients = {
        ENCODED: _reading(table, stack, EVENTS.rows),
        PYTHON: _reading(plain, stack, EVENTS.rows),
        WARM: _reading(table, stack, EVENTS.rows, shuffle=True, cache=_folder(stack)),
        CEILING: stack.enter_context(remote_client("bench.peers.ceiling:open_ceiling", job)),
    }
    passes = timed(EVENTS.name, clients, [(WARM, CEILING)])
    saving = _cpu_ratio(passes[PYTHON], passes[ENCODED])
    section.targets += [
        Target(EVENTS.name, f"CPU saving over {PYTHON}", saving, 30),
        Target(EVENTS.name, f"{WARM}, over {CEILING}", ratio(passes[WARM], passes[CEILING]), 20),
    ]


def _stages(
    section: Section, server: LocalCassandra, stack: ExitStack, timed: Timed, is_cached: bool = True
) -> None:
    """Each keeps about half of the rows. The figures are for each row that is read."""
    table, cache = EVENTS.table(server.address), _folder(stack) if is_cached else None
    tables = {
        ENCODED: table,
        SAMPLED: table.sample(0.5),
        FILTERED: table.filter(lambda batch: batch[2] > 40_000),
    }
    clients = {
        name: _reading(each, stack, EVENTS.rows, shuffle="stable", cache=cache)
        for name, each in tables.items()
    }
    name = f"{EVENTS.name}, {WARM if is_cached else 'server'}"
    passes = timed(name, clients, [(SAMPLED, ENCODED), (FILTERED, ENCODED)])
    for own, bound in ((SAMPLED, 1.3), (FILTERED, 2)):
        cpu = _cpu_ratio(passes[own], passes[ENCODED])
        section.targets.append(Target(name, f"CPU of {own}, over none", cpu, bound, at_most=True))


def _sequences(section: Section, server: LocalCassandra, stack: ExitStack, timed: Timed) -> None:
    """Both give shuffled batches with an array `(B, 120)` for each of the three columns."""
    table, steps = SERIES.table(server.address), SERIES.rows_per_partition
    windows = [sliding_window_view(column, LENGTH) for column in table.read()]
    starts = np.flatnonzero(np.arange(SERIES.rows) % steps <= steps - LENGTH)
    random = np.random.default_rng(SEED)

    def gathered() -> Iterator[list[Any]]:
        order = random.permutation(starts)
        for first in range(0, len(order), SERIES.batch_size):
            chosen = order[first : first + SERIES.batch_size]
            yield [column[chosen] for column in windows]

    loader = fastcass.Loader(
        table.sequences(LENGTH), SERIES.batch_size, shuffle=True, cache=_folder(stack)
    )
    count_rows(stack.enter_context(loader))
    clients = {
        SEQUENCES: Client(partial(count_rows, loader), len(starts)),
        GATHERED: Client(lambda: count_rows(gathered()), len(starts)),
    }
    name = f"{SERIES.name}, {WARM}"
    passes = timed(name, clients, [(SEQUENCES, GATHERED)])
    share = ratio(passes[SEQUENCES], passes[GATHERED])
    section.targets.append(Target(name, f"{SEQUENCES}, over {GATHERED}", share, 0.5))


def _reading(table: fastcass.Table, stack: ExitStack, rows: int, **options: Any) -> Client:
    """A pass counts the rows that it has read, which includes those that a stage has dropped."""
    loader = stack.enter_context(fastcass.Loader(table, EVENTS.batch_size, **options))

    def read() -> int:
        return count_rows(loader) + loader.stats.skipped_rows

    read()
    return Client(read, rows)


def _folder(stack: ExitStack) -> str:
    return stack.enter_context(tempfile.TemporaryDirectory())


def _cpu_ratio(passes: list[Pass], others: list[Pass]) -> Spread:
    rounds = zip(passes, others, strict=False)
    return Spread.of(own.cpu_us_per_row / other.cpu_us_per_row for own, other in rounds)
