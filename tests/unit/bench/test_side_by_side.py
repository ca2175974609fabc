import math
from itertools import cycle

import pytest

from bench.harness.intervals import median_interval
from bench.harness.side_by_side import time_until_precise
from bench.harness.timing import Client
from bench.reports.report import Section, Spread, Target, markdown, ratio


@pytest.fixture
def order():
    return []


@pytest.fixture
def clients(clock, order):
    def client(name, durations):
        durations = cycle(durations)

        def read():
            order.append(name)
            clock.work(next(durations))
            return 100

        return Client(read, 100)

    return lambda **durations: {name: client(name, each) for name, each in durations.items()}


def counts(passes):
    return {name: len(each) for name, each in passes.items()}


def test_the_interval_is_the_narrowest_with_enough_confidence():
    def confidence(count, dropped):
        return sum(math.comb(count, k) for k in range(dropped + 1, count - dropped)) / 2**count

    assert median_interval(range(5)) is None
    for count in range(6, 120):
        low, _, high = median_interval(reversed(range(count)))
        assert low + high == count - 1
        assert confidence(count, low) >= 0.95 > confidence(count, low + 1)


@pytest.mark.parametrize(
    ("samples", "shown"),
    [
        ([0.96, 1, 1, 1, 1, 1.04], "6 0.960 to 1.04, ±4.0%"),
        ([0.99, 1, 1, 1, 1, 1.06], "6 0.990 to 1.06, ±6.0%: 5% not reached"),
        ([0.94, 1, 1, 1, 1, 1.01], "6 0.940 to 1.01, ±6.0%: 5% not reached"),
        ([1.0] * 5, "5 none below 6 rounds: 5% not reached"),
    ],
)
def test_a_report_shows_the_rounds_and_whether_the_interval_is_precise(samples, shown):
    text = markdown(Section("Title", {}, targets=[Target("t", "share", Spread.of(samples), 1)]))
    assert " ".join(text.replace("|", " ").split()).endswith(f"{shown} met")


def test_each_round_is_mirrored_by_the_next(clients, order):
    time_until_precise(clients(a=[1], b=[1], c=[1]), [], rounds=4, seconds=0)
    assert "".join(order) == "abc" + "cba" + "bca" + "acb"


def test_short_reads_are_repeated_but_only_those_of_compared_clients(clients):
    timed = clients(a=[0.125], b=[0.375], peer=[0.125])
    passes = time_until_precise(timed, [("a", "b")], rounds=1, seconds=0)
    assert passes == {
        "a": [(400, 0.5, 0.5)],
        "b": [(200, 0.75, 0.75)],
        "peer": [(100, 0.125, 0.125)],
    }


def test_each_read_is_prepared_outside_its_time(clock, clients, order):
    def prepare():
        order.append("p")
        clock.work(8)

    timed = clients(a=[0.25], b=[1])
    timed["a"] = Client(timed["a"].read, 100, prepare=prepare)
    passes = time_until_precise(timed, [("a", "b")], rounds=1, seconds=0)
    assert ("".join(order), passes["a"]) == ("papab", [(200, 0.5, 0.5)])


def test_a_client_goes_on_only_until_its_ratios_are_precise(clients):
    timed = clients(steady=[1], noisy=[2, 0.5, 1, 1], mark=[1], peer=[1])
    ratios = [("steady", "mark"), ("noisy", "mark")]
    passes = time_until_precise(timed, ratios, rounds=3, seconds=1000)
    rounds = len(passes["noisy"])
    assert counts(passes) == {"steady": 10, "noisy": rounds, "mark": rounds, "peer": 3}
    shares = ratio(passes["noisy"], passes["mark"]).samples
    assert median_interval(shares).is_precise
    assert not median_interval(shares[:-2]).is_precise


@pytest.mark.parametrize(("seconds", "rounds"), [(0, 3), (11, 3), (12, 4), (59, 18), (60, 20)])
def test_the_budget_ends_an_imprecise_ratio_and_is_not_spent_by_others(clients, seconds, rounds):
    timed = clients(a=[1, 2], b=[2, 1], peer=[500])
    passes = time_until_precise(timed, [("a", "b")], rounds=3, seconds=seconds)
    assert counts(passes) == {"a": rounds, "b": rounds, "peer": 3}


def test_a_ratio_ends_with_a_client_that_fails(clients):
    rows = iter([5] * 7 + [4])
    failures = []
    timed = clients(a=[1, 2], b=[1])
    read = timed["b"].read
    timed["b"] = Client(lambda: read() and next(rows), 5)
    passes = time_until_precise(
        timed, [("a", "b")], rounds=3, seconds=1000, failed=lambda name, _: failures.append(name)
    )
    assert (counts(passes), failures) == ({"a": 8}, ["b"])
