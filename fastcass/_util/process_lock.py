"""A lock for objects that are pickled, copied, and inherited by forked workers."""

import os
import threading


class ProcessLock:
    """A reentrant lock for the threads of one process. Use it as `with lock.current:`.

    A fork may come while another thread holds a lock, which the child could then never take. So
    each process gets a lock of its own, as does a pickled or deep copy.
    """

    def __init__(self) -> None:
        self._by_pid: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @property
    def current(self) -> "threading.RLock":
        """This process's lock."""
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(pid, threading.RLock())
