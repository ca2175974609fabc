"""The search of `fastcass tune`: try one setting at a time, then test the winner again."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

Changes = dict[str, str]  # To the present settings, as they would be typed.
Choices = Mapping[str, Sequence[str]]

# A candidate that is no better wins every round once in 32 sweeps, and must pass the margin as well.
_ROUNDS = 5
_CLEAR_GAIN = 1.1
_PROMISING_GAIN = 1.05


class Outcome(NamedTuple):
    changes: Changes  # Empty unless the gain is clear of the noise.
    gain: float | None  # The best candidate's rate over that of the present settings.


def most_trials(choices: Choices) -> int:
    return 1 + sum(map(len, choices.values())) + 2 * _ROUNDS


def sweep(choices: Choices, measure: Callable[[Changes], float]) -> Outcome:
    """The best of several noisy trials flatters itself, so only fresh ones count for it."""
    best: Changes = {}
    best_rate = measure({})
    for name, values in choices.items():
        for candidate in [best | {name: value} for value in values]:
            if (rate := measure(candidate)) > best_rate * _PROMISING_GAIN:
                best, best_rate = candidate, rate
    if not best:
        return Outcome({}, None)
    gains = []
    for turn in range(_ROUNDS):
        # They take turns to go first, so that a server which is warming up favours neither.
        order = (best, {}) if turn % 2 == 0 else ({}, best)
        rates = {bool(changes): measure(changes) for changes in order}
        if not rates[False]:
            return Outcome({}, None)
        gains.append(rates[True] / rates[False])
        if gains[-1] <= 1:
            return Outcome({}, median(gains))
    return Outcome(best if median(gains) >= _CLEAR_GAIN else {}, median(gains))
