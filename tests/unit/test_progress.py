import io
import sys

import pytest

from fastcass._util import progress


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize(("method", "task"), [("count", "Counting"), ("to_arrow", "Reading")])
def test_progress_shows_on_a_terminal_alone(ids, monkeypatch, is_terminal, method, task):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream := Stream(is_terminal))
    getattr(ids, method)()
    shown = stream.getvalue()
    assert f"{task} ks.t" in shown if is_terminal else not shown
