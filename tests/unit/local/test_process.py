import sys
import time
from dataclasses import replace

import pytest

from fastcass.local._process import Process


@pytest.fixture
def stubborn(tmp_path):
    """A process that ignores SIGTERM."""
    code = "import signal as s; s.signal(s.SIGTERM, s.SIG_IGN); print(flush=True); s.pause()"
    output = tmp_path / "output"
    process = Process.spawn([sys.executable, "-c", code], directory=tmp_path, output=output)
    while not output.read_text():
        time.sleep(0.01)
    yield process
    process.stop(0)


def test_process_that_ignores_the_request_is_killed(stubborn):
    assert stubborn.alive
    stubborn.stop(0.1)
    assert not stubborn.alive


def test_reused_pid_is_not_signalled(stubborn):
    earlier_owner = replace(stubborn, created=stubborn.created - 60)
    assert not earlier_owner.alive
    earlier_owner.stop(0)
    assert stubborn.alive
