"""Times clients in turns until the ratios of their rates are precise, or the time is spent."""

import gc
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from bench.harness.intervals import median_interval
from bench.harness.timing import BenchError, Client, Pass, frozen_heap, rate_ratios, time_reads

MIN_PASS_SECONDS = 0.5
MIN_PRECISE_ROUNDS = 10  # Fewer rounds agree by chance too often to stop on.


@frozen_heap()  # Once for all passes, since a full collection takes almost as long as a short one.
def time_until_precise(
    clients: Mapping[str, Client],
    ratios: Collection[tuple[str, str]],
    *,
    rounds: int,
    seconds: float,
    failed: Callable[[str, BenchError], None] | None = None,
) -> dict[str, list[Pass]]:
    """Return each client's passes. Those at the same index are from the same round.

    `ratios` names the pairs of clients whose median ratio is wanted. A pass of these clients
    repeats its read until it has lasted `MIN_PASS_SECONDS`.

    Every client takes part in the first `rounds` rounds, up to its `most_rounds`. After those, a
    client goes on while one of its ratios is not precise, and while the next rounds fit into
    `seconds`. Only the clients in `ratios` spend that budget.

    If `failed` is given and does not raise, a client that fails is left out.
    """
    passes: dict[str, list[Pass]] = {name: [] for name in clients}
    compared = {name for pair in ratios for name in pair}
    spent = dict.fromkeys(compared, 0.0)
    names, number = list(clients), 0
    while True:
        names = [name for name in names if name in passes and _has_turn(clients[name], number)]
        # Rounds come in mirrored pairs, and a pair that has begun is finished.
        if number == rounds or (number > rounds and number % 2 == 0):
            names = _still_needed(names, ratios, passes)
            round_seconds = sum(spent[name] for name in names) / number
            if sum(spent.values()) + (2 - number % 2) * round_seconds > seconds:
                return passes
        if not names:
            return passes
        for name in _order(names, number):
            gc.collect()  # No client pays for the garbage of the one before.
            started = time.perf_counter()
            try:
                min_seconds = MIN_PASS_SECONDS if name in compared else 0
                passes[name].append(time_reads(name, clients[name], min_seconds))
            except BenchError as error:
                if not failed:
                    raise
                failed(name, error)
                del passes[name]
            else:
                if name in compared:
                    spent[name] += time.perf_counter() - started
        number += 1


def _has_turn(client: Client, number: int) -> bool:
    return client.most_rounds is None or number < client.most_rounds


def _order(names: list[str], number: int) -> list[str]:
    """ABC, CBA, BCA, ACB and so on: a steady drift of the machine cancels within two rounds."""
    turn = number // 2 % len(names)
    rotated = names[turn:] + names[:turn]
    return rotated[::-1] if number % 2 else rotated


def _still_needed(
    names: list[str], ratios: Collection[tuple[str, str]], passes: Mapping[str, list[Pass]]
) -> list[str]:
    """Those of `names` that have an imprecise ratio with another of them."""
    needed = set()
    for own, other in ratios:
        if own in names and other in names and not _is_precise(passes[own], passes[other]):
            needed |= {own, other}
    return [name for name in names if name in needed]


def _is_precise(passes: Sequence[Pass], others: Sequence[Pass]) -> bool:
    samples = rate_ratios(passes, others)
    interval = median_interval(samples)
    return len(samples) >= MIN_PRECISE_ROUNDS and interval is not None and interval.is_precise
