"""A lock for objects that users pickle, copy and carry across a fork."""

import os
import threading
import weakref


class Lock:
    """A reentrant lock that is free in every copy of its owner, and in a forked child.

    The thread that held it does not exist there, so nothing could ever release it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _every_lock.add(self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()


_every_lock: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_inherited_locks() -> None:
    for lock in _every_lock:
        # A lock that the forking thread holds stays: that thread goes on, and will release it.
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_inherited_locks)
