"""Mode `beside`: how much a loader and a busy thread in the same process slow each other.

The loader has one core, the replayer a second and the neighbour a third. With two cores, the
neighbour shares the replayer's. The same training loop then also runs in another process, on the
same core: what that costs is the want of a core, and what a thread costs beyond it is the GIL.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch

import fastcass
from bench.harness.cores import pinned, two_cores
from bench.harness.options import Options
from bench.harness.processes import Child, child
from bench.harness.replayer import replayer
from bench.harness.timing import BenchError
from bench.harness.workloads import SEED
from bench.reports.report import Section, Spread, Target

SHARE_OF_ALONE = 0.7
WIDTHS, BATCH = (256, 512, 512, 10), 256

_ALONE, _TRAINING = "nothing", "a training loop on a thread"
_TABLE_BYTES = 2**40  # No pass reaches its end.
_MOST_ROUNDS, _SETTLING_SECONDS, _SECONDS = 3, 0.25, 0.75

_log = logging.getLogger(__name__)

Steps = Callable[[], int]  # How many steps the neighbour has made so far.
Neighbour = Callable[[], AbstractContextManager[Steps]]


@dataclass(frozen=True)
class Rates:
    rows: float
    steps: float
    steps_alone: float


def run(options: Options) -> Section:
    cores = two_cores()
    third = sorted(os.sched_getaffinity(0))[1] if cores else None
    section = Section(
        "Replayed pages beside other work: medians, with the lowest and the highest",
        {"cores": cores, "neighbour_core": third, "widths": WIDTHS, "batch": BATCH},
    )
    with _one_torch_thread(), child("bench.modes.beside", third) as process:
        neighbours: dict[str, Neighbour] = {
            _ALONE: partial(nullcontext, lambda: 0),
            _TRAINING: partial(on_thread, training_step(), third),
            "the same loop in another process": partial(_in_process, process),
            "a pure-Python thread": partial(on_thread, _python_step, third),
        }
        process.line()  # It has loaded torch.
        for workload in options.workloads(["tabular", "blob3k"]):
            _log.info("beside: %s", workload.name)
            rates: dict[str, list[Rates]] = {name: [] for name in neighbours}
            with (
                replayer(workload, workload.partitions_for(_TABLE_BYTES)) as node,
                pinned(cores, node.pid),
                fastcass.Loader(workload.table(node.address), workload.batch_size) as loader,
            ):
                _measure(loader, neighbours[_ALONE])  # Connects, and settles the size of pages.
                names = list(neighbours)
                for turn in range(min(options.rounds, _MOST_ROUNDS)):
                    for name in names[turn:] + names[:turn]:
                        rates[name].append(_measure(loader, neighbours[name]))
            _report(section, workload.name, rates)
    return section


def training_step() -> Callable[[], None]:
    """Forward, backward and Adam, for a perceptron on one fixed batch."""
    torch.manual_seed(SEED)
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise(WIDTHS):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers[:-1])
    # So slow that it never fits the batch: vanishing gradients would change the cost of a step.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-7)
    features, labels = torch.randn(BATCH, WIDTHS[0]), torch.randint(WIDTHS[-1], (BATCH,))

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()

    step()
    return step


@contextmanager
def on_thread(step: Callable[[], object], core: int | None) -> Iterator[Steps]:
    steps, stop = 0, threading.Event()

    def repeat() -> None:
        nonlocal steps
        if core is not None:
            os.sched_setaffinity(0, {core})  # Of this thread alone.
        while not stop.is_set():
            step()
            steps += 1

    thread = threading.Thread(target=repeat, name="neighbour")
    thread.start()
    try:
        yield lambda: steps
        if not thread.is_alive():
            raise BenchError("The neighbouring thread has ended early. Its own error is above.")
    finally:
        stop.set()
        thread.join()


def _python_step() -> None:
    """It gives up the GIL only when the interpreter makes it."""
    total = 0
    for number in range(10_000):
        total += number


@contextmanager
def _in_process(process: Child) -> Iterator[Steps]:
    def steps() -> int:
        process.send(b"steps\n")
        return int(process.line())

    process.send(b"start\n")
    yield steps
    process.send(b"stop\n")
    process.line()


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _measure(loader: fastcass.Loader, neighbour: Neighbour) -> Rates:
    """The neighbour runs alone, and then beside a new epoch, whose queue begins empty."""
    time.sleep(_SETTLING_SECONDS / 2)  # The last epoch's pages are still arriving.
    with neighbour() as steps:
        _, steps_alone = _rates(_idle(), steps, _SECONDS / 2)
        sizes = (len(batch[0]) for batch in loader)
        next(sizes)
        _rates(sizes, steps, _SETTLING_SECONDS)
        rates = Rates(*_rates(sizes, steps, _SECONDS), steps_alone)
        sizes.close()
    return rates


def _idle() -> Iterator[int]:
    time.sleep(_SECONDS / 2)
    yield 0


def _rates(sizes: Iterator[int], steps: Steps, least_seconds: float) -> tuple[float, float]:
    """Rows and steps in a second."""
    rows, steps_before, started = 0, steps(), time.perf_counter()
    for size in sizes:
        rows += size
        if (seconds := time.perf_counter() - started) >= least_seconds:
            return rows / seconds, (steps() - steps_before) / seconds
    raise BenchError("The replayed table has ended early.")


def _report(section: Section, table: str, rates: dict[str, list[Rates]]) -> None:
    for name, own in rates.items():
        share = Spread.of(a.rows / b.rows for a, b in zip(own, rates[_ALONE], strict=True))
        has_steps = all(each.steps_alone for each in own)
        section.rows.append(
            {
                "Table": table,
                "Beside": name,
                "Rows/s": Spread.of(each.rows for each in own),
                "The loader keeps": share,
                "Steps/s alone": Spread.of(each.steps_alone for each in own) if has_steps else None,
                "The neighbour keeps": Spread.of(each.steps / each.steps_alone for each in own)
                if has_steps
                else None,
            }
        )
        if name == _TRAINING:
            section.targets.append(Target(table, f"kept beside {name}", share, SHARE_OF_ALONE))


if __name__ == "__main__":
    torch.set_num_threads(1)
    train = training_step()
    print("ready", flush=True)
    while sys.stdin.readline():
        with on_thread(train, None if sys.argv[1] == "None" else int(sys.argv[1])) as made:
            while sys.stdin.readline() == "steps\n":
                print(made(), flush=True)
        print("stopped", flush=True)
