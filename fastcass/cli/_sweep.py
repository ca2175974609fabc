"""The search of `fastcass tune`: try one setting at a time, then test the winner again."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

Changes = dict[str, str]  # Changes to the present settings, as they would be typed.
Choices = Mapping[str, Sequence[str]]

# A candidate that is no better wins all 5 rounds by chance in 1 of 32 sweeps. It must then still
# reach _CLEAR_GAIN.
_ROUNDS = 5
_CLEAR_GAIN = 1.1
_PROMISING_GAIN = 1.05


class Outcome(NamedTuple):
    changes: Changes  # Empty unless the gain is clear of the noise.
    gain: float | None  # The best candidate's rate over that of the present settings.


def most_trials(choices: Choices) -> int:
    """Return the max number of times that `sweep` calls `measure`."""
    return 1 + sum(map(len, choices.values())) + 2 * _ROUNDS


def sweep(choices: Choices, measure: Callable[[Changes], float]) -> Outcome:
    """Find the changes that raise the rate that `measure` returns.

    The best of several noisy trials overstates its gain, so the winner is judged only by new trials
    against the present settings.
    """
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
