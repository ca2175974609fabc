"""Clients that tests open in another process. This module is quick to import there."""

import threading
import time
from contextlib import contextmanager

import numpy as np

from bench.harness.timing import Client
from bench.peers import scan

PAGE_ROWS = 64


@contextmanager
def open_timing_out(job):
    """A driver whose requests time out when more than one is in flight on full pages."""

    def pages(slices, concurrency):
        if concurrency > 1 and job.recording.slices[0].page_rows == [PAGE_ROWS]:
            raise TimeoutError("no answer")
        yield from ((np.arange(piece.rows),) for piece in slices)

    yield scan.tuned_client(job, pages)


@contextmanager
def open_threaded(cpu_seconds):
    """A client that does all of its work on a thread, which ends before the pass does."""

    def work():
        while time.thread_time() < cpu_seconds:
            pass

    def read():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return 1

    yield Client(read, 1)
