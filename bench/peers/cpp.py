"""acsylla, which wraps the C++ driver for asyncio. It runs on uvloop here."""

import asyncio
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import acsylla
import uvloop

from bench.harness.recording import Slice
from bench.harness.timing import Client, Job
from bench.peers.arrays import Batch, collator
from bench.peers.scan import TIMEOUT_SECONDS, login, tuned_client


@contextmanager
def open_acsylla(job: Job) -> Iterator[Client]:
    collate = collator(job.workload, raw_vectors=True)  # It does not know the type.
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        run = runner.get_loop().run_until_complete
        session, statements = run(_connect(job))

        async def read(waiting: Iterator[Slice], arrivals: asyncio.Queue[Any]) -> None:
            try:
                for piece in waiting:
                    statement = statements[piece.text].bind(page_size=piece.page_rows[0])
                    statement.bind_list(piece.tokens)
                    while True:
                        result = await session.execute(statement)
                        await arrivals.put(result)
                        if not result.has_more_pages():
                            break
                        statement.set_page_state(result.page_state())
            except Exception as error:
                await arrivals.put(error)
            await arrivals.put(None)

        async def take(arrivals: asyncio.Queue[Any]) -> Any:
            result = await arrivals.get()
            await asyncio.sleep(0)  # The next request goes out before this page is decoded.
            return result

        def pages(slices: Iterable[Slice], concurrency: int) -> Generator[Batch, None, None]:
            waiting, arrivals = iter(slices), asyncio.Queue[Any](concurrency)
            start = runner.get_loop().create_task
            readers = [start(read(waiting, arrivals)) for _ in range(concurrency)]
            try:
                for _ in readers:
                    while (result := run(take(arrivals))) is not None:
                        if isinstance(result, Exception):
                            raise result
                        yield collate([row.as_tuple() for row in result])
            finally:
                for reader in readers:
                    reader.cancel()
                run(asyncio.wait(readers))

        try:
            yield tuned_client(job, pages)
        finally:
            run(session.close())


async def _connect(job: Job) -> tuple[Any, dict[str, Any]]:
    username, password = login() or (None, None)
    cluster = acsylla.create_cluster(
        [job.host],
        port=job.port,
        username=username,
        password=password,
        protocol_version=4,
        load_balance_dc_aware=os.environ.get("FASTCASS_LOCAL_DC"),
        request_timeout=TIMEOUT_SECONDS,
        use_schema=False,
        log_level="critical",  # It logs as an error that Cassandra has no shards.
    )
    session = await cluster.create_session()
    return session, {text: await session.create_prepared(text) for text in job.recording.texts}
