"""A detached process that any later program can find again and stop."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from fastcass.errors import LocalServerError

POLL_SECONDS = 0.05

# Linux derives creation times from the boot time, which moves when the clock is corrected.
_CLOCK_SLACK_SECONDS = 2.0
_KILL_SECONDS = 30.0


@dataclass(frozen=True)
class Process:
    """A process, identified by its pid and its creation time, because pids are reused."""

    pid: int
    created: float

    @classmethod
    def spawn(cls, command: list[str], *, directory: Path, output: Path) -> Self:
        """Run `command` in a new session, so that it ignores this terminal and can outlive us."""
        environment = {k: v for k, v in os.environ.items() if k != "FASTCASS_PASSWORD"}
        with output.open("wb") as sink:
            child = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            # The pid cannot be reused before the child is reaped, so this is surely the child.
            process = cls(child.pid, psutil.Process(child.pid).create_time())
            threading.Thread(target=child.wait, name="fastcass-reaper", daemon=True).start()
        except BaseException:
            child.kill()
            child.wait()
            raise
        return process

    @property
    def alive(self) -> bool:
        return self._find() is not None

    @property
    def frozen(self) -> bool:
        """Whether a signal such as SIGSTOP has suspended the process."""
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if found := self._find():
                return found.status() == psutil.STATUS_STOPPED
        return False

    def listens_on(self, port: int) -> bool:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # Either, while it exits.
            if found := self._find():
                return any(
                    each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
                    for each in found.net_connections("tcp")
                )
        return False

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)  # A frozen process acts on no signal but SIGKILL.

    def send_quit(self) -> None:
        self._signal(signal.SIGQUIT)

    def stop(self, grace_seconds: float) -> None:
        """Ask the process to end. Kill it if it takes too long or the wait is interrupted."""
        try:
            self.ask_to_stop()
            self._wait(grace_seconds)
        finally:
            self._signal(signal.SIGKILL)
            self._wait(_KILL_SECONDS)
        if self.alive:
            raise LocalServerError(f"Process {self.pid} was killed but has not ended.")

    def _signal(self, number: signal.Signals) -> None:
        try:
            if found := self._find():
                found.send_signal(number)
        except psutil.NoSuchProcess:
            pass
        except psutil.AccessDenied as error:
            raise LocalServerError(
                f"Process {self.pid} belongs to another user, who has to stop it."
            ) from error

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.alive and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _find(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            found = psutil.Process(self.pid)
            is_same = abs(found.create_time() - self.created) <= _CLOCK_SLACK_SECONDS
            # A zombie holds its ports and files until its last thread has gone.
            if is_same and (found.status() != psutil.STATUS_ZOMBIE or found.num_threads() > 1):
                return found
        return None
