"""cassandra-driver, its fork scylla-driver, and the decoders that plug into them.

Each is driven as its documents advise for speed: prepared statements, and pages by callback.
"""

import os
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any

from cassandra import protocol
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, Session
from cassandra.cython_deps import HAVE_CYTHON
from cassandra.policies import DCAwareRoundRobinPolicy
from cassandra.query import BoundStatement, tuple_factory

from bench.harness.recording import Slice
from bench.harness.timing import BenchError, Client, Job
from bench.harness.workloads import Field
from bench.peers.arrays import Batch, collator, converter, stacked
from bench.peers.scan import TIMEOUT_SECONDS, login, tuned_client


def connect(host: str, port: int) -> Session:
    """Without compression, like the other clients. The driver would turn it on if it finds lz4."""
    policy = DCAwareRoundRobinPolicy(os.environ.get("FASTCASS_LOCAL_DC", ""))
    profile = ExecutionProfile(policy, row_factory=tuple_factory, request_timeout=TIMEOUT_SECONDS)
    user = login()
    cluster = Cluster(
        [host],
        port=port,
        auth_provider=user and PlainTextAuthProvider(*user),
        protocol_version=4,
        compression=False,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        schema_metadata_enabled=False,
    )
    return cluster.connect()


def open_tuples(job: Job) -> AbstractContextManager[Client]:
    return open_driver(job, protocol.ProtocolHandler, collator(job.workload))


def open_numpy(job: Job) -> AbstractContextManager[Client]:
    if protocol.NumpyProtocolHandler is None:
        raise BenchError("This build of the driver has no NumPy handler.")
    objects = [field for field in job.workload.fields if field.length > 1 or field.is_encoded]
    converters = {field: converter((field,)) for field in objects}

    def arrays(page: dict[str, Any]) -> Batch:
        def column(field: Field) -> Any:
            """Numbers come as masked arrays, and all else as arrays of Python's objects."""
            values = page[field.name]
            return converters[field](values, len(values)) if field in converters else values.data

        return stacked(job.workload, column)

    return open_driver(job, protocol.NumpyProtocolHandler, arrays)


@contextmanager
def open_driver(job: Job, handler: type, arrays: Callable[[Any], Batch]) -> Iterator[Client]:
    """`arrays` takes a page as `handler` decodes it."""
    session = connect(job.host, job.port)
    with session.cluster:
        statements = {text: session.prepare(text) for text in job.recording.texts}
        session.client_protocol_handler = handler

        def pages(slices: Iterable[Slice], concurrency: int) -> Generator[Batch, None, None]:
            yield from map(arrays, _pages(session, statements, iter(slices), concurrency))

        event_loop = session.cluster.connection_class.__name__
        yield tuned_client(job, pages, cython=HAVE_CYTHON, event_loop=event_loop)


def _pages(
    session: Session, statements: dict[str, Any], waiting: Iterator[Slice], concurrency: int
) -> Iterator[Any]:
    """Takes pages as they come, which spares the driver the cost of keeping their order."""
    arrivals: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    def begin(count: int) -> int:
        pieces = list(islice(waiting, count))
        for piece in pieces:
            bound = BoundStatement(statements[piece.text], fetch_size=piece.page_rows[0])
            bound.values = list(piece.values)
            future = session.execute_async(bound)
            future.add_callbacks(arrive, arrive, [future], errback_args=[future])
        return len(pieces)

    def arrive(outcome: Any, future: Any) -> None:
        arrivals.put((outcome, future))

    in_flight = begin(concurrency)
    try:
        while in_flight:
            outcome, future = arrivals.get()
            in_flight -= 1
            if isinstance(outcome, Exception):
                raise outcome
            if future.has_more_pages:
                future.start_fetching_next_page()
                in_flight += 1
            else:
                future.clear_callbacks()  # Or a cycle would keep the rows until a collection.
                in_flight += begin(1)
            yield outcome
    except GeneratorExit:
        for _ in range(in_flight):  # Or they would be decoded while the next client is timed.
            arrivals.get()
