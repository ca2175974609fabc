import pytest

from bench.harness import side_by_side, timing


class Clock:
    """Stands in for the `time` module. It moves only when a test or a sleep moves it."""

    def __init__(self):
        self.now = self.cpu = 0.0
        self.busy_until = 0.0  # Up to then, a sleep uses a whole core.

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.cpu

    def work(self, seconds):
        self.now += seconds
        self.cpu += seconds

    def sleep(self, seconds):
        self.cpu += min(seconds, max(self.busy_until - self.now, 0))
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(side_by_side, "time", clock)
    monkeypatch.setattr(timing.gc, "collect", lambda: None)  # It is slow, and passes are many.
    return clock
