import subprocess
import sys
import textwrap
import threading
import time


def eventually(condition, seconds=20):
    """Wait for what another thread or process is about to do. This is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def settled(read, seconds=0.3):
    """The value of `read` once it has stopped changing."""
    while True:
        value = read()
        time.sleep(seconds)
        if read() == value:
            return value


def fastcass_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("fastcass")}


def start_python(program, *arguments):
    command = [sys.executable, "-X", "dev", "-c", textwrap.dedent(program), *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
