"""Mode `steps`: the share of a training loop's time that it spends inside `next()`.

A step either sleeps, as one does that waits for a GPU, or runs pure Python and so never gives up
the GIL of its own accord. The second kind also shows what the loader's threads take from the step.
"""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import fastcass
from bench.harness.load import HEAP, loaded_server
from bench.harness.options import Options
from bench.harness.timing import STEP_SECONDS, Client, abandoning, count_rows, time_rounds
from bench.harness.workloads import Workload
from bench.reports.report import Section, Spread, Target

MAX_PERCENT = {"warm cache": 1, "server": 2}
TARGET_TABLE = "blob3k"

_MAX_STEPS = 1000

_log = logging.getLogger(__name__)

Step = Callable[[], object]


class Loop(NamedTuple):
    waiting_percent: float
    slowdown: float  # The time of a step, over that of one with no loader at work.


def run(options: Options) -> Section:
    workloads = options.workloads([TARGET_TABLE])
    section = Section(
        "Shuffled epochs under a training loop: medians, with the lowest and the highest",
        {"heap": HEAP, "step_seconds": STEP_SECONDS, "max_steps": _MAX_STEPS},
    )
    with loaded_server(workloads) as server, tempfile.TemporaryDirectory() as folder:
        for workload in workloads:
            for source, cache in (("warm cache", folder), ("server", None)):
                _log.info("steps: %s from the %s", workload.name, source)
                table, size = workload.table(server.address), workload.batch_size
                with fastcass.Loader(table, size, shuffle=True, cache=cache) as loader:
                    count_rows(loader)
                    seconds = STEP_SECONDS if cache else _seconds_at_half_rate(workload, loader)
                    _compare(section, workload.name, source, loader, seconds, options.rounds)
    return section


def train(loader: fastcass.Loader, step: Step) -> Loop:
    """Take a step on each batch. The wait for the first batch is left out."""
    alone = statistics.median(_timed(step) for _ in range(40))
    waited, steps, clock = 0.0, 0, time.perf_counter
    with abandoning(loader) as batches:
        batch, rest = next(batches), islice(batches, _MAX_STEPS)
        started = clock()
        while batch is not None:
            step()
            asked = clock()
            batch = next(rest, None)  # Letting go of the last batch counts too.
            waited += clock() - asked
            steps += 1
        seconds = clock() - started
    return Loop(100 * waited / seconds, (seconds - waited) / steps / alone)


def python_step(seconds: float) -> Step:
    """Return a fixed amount of pure Python, which takes about `seconds` on an idle machine."""
    trial = partial(_count, 100_000)
    return partial(_count, round(100_000 * seconds / min(_timed(trial) for _ in range(20))))


def _compare(
    section: Section, table: str, source: str, loader: fastcass.Loader, seconds: float, rounds: int
) -> None:
    steps = {"sleeps": partial(time.sleep, seconds), "runs Python": python_step(seconds)}
    loops: dict[str, list[Loop]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            loops[name].append(train(loader, step))
    for name, own in loops.items():
        waiting, slowdown = map(Spread.of, zip(*own, strict=True))
        row = {"Table": table, "From": source, "The step": name, "Step ms": 1e3 * seconds}
        section.rows.append(row | {"In next(), %": waiting, "Step's time, times": slowdown})
        if table == TARGET_TABLE:
            figure = f"% in next(), from the {source}, while the step {name}"
            section.targets.append(Target(table, figure, waiting, MAX_PERCENT[source], True))


def _seconds_at_half_rate(workload: Workload, loader: fastcass.Loader) -> float:
    (passes,) = time_rounds({"fastcass": Client.of(lambda: loader, workload.rows)}, 3).values()
    return 2 * workload.batch_size / statistics.median(each.rows_per_s for each in passes)


def _count(numbers: int) -> None:
    total = 0
    for number in range(numbers):
        total += number


def _timed(step: Step) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started
