"""Starts the benchmark's child processes: scripted servers, and clients in their own Python."""

import importlib
import json
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from bench.harness.timing import BenchError, Client, ReadError, Training

ROOT = Path(__file__).parents[2]  # The repository, where child processes can import `bench`.


class Child:
    """It ends when its input closes, so it cannot outlive this process."""

    def __init__(self, process: "subprocess.Popen[bytes]", name: str) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self.pid, self._name = process.pid, name
        self._input: IO[bytes] = process.stdin
        self._output: IO[bytes] = process.stdout

    def send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # `line` reports that.
            self._input.write(data)
            self._input.flush()

    def line(self) -> str:
        if not (line := self._output.readline()):
            raise BenchError(f"{self._name} has ended early. Its own error is above.")
        return line.decode().strip()


@contextmanager
def child(module: str, *arguments: object, python: str = sys.executable) -> Iterator[Child]:
    command, pipe = [python, "-m", module, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as process:
        assert process.stdin is not None
        try:
            yield Child(process, " ".join(command[2:]))
        finally:
            with suppress(BrokenPipeError):  # It would hide why the process has ended.
                process.stdin.close()


@contextmanager
def remote_client(opener: str, job: Any, python: str = sys.executable) -> Iterator[Client]:
    """The client that `module:function` opens for `job`, in a process of its own.

    Whatever goes wrong there is a `BenchError` here. The client's own workers stay its workers.
    """
    with child(__name__, opener, python=python) as process:

        def ask(request: bytes) -> Any:
            process.send(request)
            reply = json.loads(process.line())
            if "concurrency" in reply:
                raise ReadError(reply["error"], reply["concurrency"])
            if "error" in reply:
                raise BenchError(reply["error"])
            return reply["value"]

        opened = ask(pickle.dumps(job))
        yield Client(
            lambda: ask(b"read\n"),
            opened["rows"],
            [psutil.Process(pid) for pid in (process.pid, *opened["workers"])],
            opened["most_rounds"],
            (lambda: Training(*ask(b"train\n"))) if opened["trains"] else None,
            opened["details"],
        )


def _serve(opener: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.

    def reply(**message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)

    module, _, name = opener.partition(":")
    try:
        job = pickle.load(sys.stdin.buffer)
        with getattr(importlib.import_module(module), name)(job) as client:
            opened = {key: getattr(client, key) for key in ("rows", "most_rounds", "details")}
            workers = [worker.pid for worker in client.workers]
            reply(value=opened | {"workers": workers, "trains": client.train is not None})
            while request := sys.stdin.buffer.readline():
                reply(value=client.train() if request == b"train\n" else client.read())
    except ReadError as error:
        reply(error=str(error), concurrency=error.concurrency)
    except BenchError as error:
        reply(error=str(error))
    except Exception as error:
        traceback.print_exc()
        reply(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _serve(sys.argv[1])
