"""scylladb-rs-driver, which wraps the Rust driver. Rows stay dicts, which it builds natively."""

import queue
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from scylla.enums import Consistency
from scylla.execution_profile import ExecutionProfile
from scylla.session_builder import SessionBuilder

from bench.harness.recording import Slice
from bench.harness.timing import Client, Job
from bench.peers.arrays import Batch, collator
from bench.peers.scan import TIMEOUT_SECONDS, login, tuned_client


@contextmanager
def open_rust(job: Job) -> Iterator[Client]:
    profile = ExecutionProfile(timeout=TIMEOUT_SECONDS, consistency=Consistency.LocalOne)
    builder = SessionBuilder().contact_points([(job.host, job.port)]).execution_profile(profile)
    if user := login():
        builder = builder.user(*user)
    session = builder.fetch_schema_metadata(False).connect().result(TIMEOUT_SECONDS)
    prepared = {text: session.prepare(text).result() for text in job.recording.texts}
    statement = cache(lambda text, page_rows: prepared[text].with_page_size(page_rows))
    collate = collator(job.workload, by_name=True)

    def pages(slices: Iterable[Slice], concurrency: int) -> Generator[Batch, None, None]:
        waiting, arrivals = iter(slices), queue.SimpleQueue[Any]()

        def begin(count: int) -> int:
            pieces = list(islice(waiting, count))
            for piece in pieces:
                query = statement(piece.text, piece.page_rows[0])
                session.execute(query, piece.tokens).on_done(arrivals.put)
            return len(pieces)

        in_flight = begin(concurrency)
        while in_flight:
            result = arrivals.get().result()
            if result.has_more_pages():
                result.fetch_next_page().on_done(arrivals.put)
            else:
                in_flight += begin(1) - 1
            try:
                yield collate(list(result.iter_current_page()))
            except GeneratorExit:
                for _ in range(in_flight):  # Or they would be served while another client is timed.
                    arrivals.get()
                raise

    yield tuned_client(job, pages)
