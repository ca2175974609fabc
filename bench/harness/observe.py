"""What a loader asks of the server, learnt by watching one."""

from collections.abc import Iterable
from typing import Any
from unittest import mock

import fastcass
from bench.harness.recording import Recording, Slice
from fastcass._sources.cassandra.access import Access
from fastcass._sources.cassandra.client import Client, Query
from fastcass._spec.settings import Settings


def record(table: fastcass.Table, batch_size: int) -> Recording:
    """Watch a default loader's second epoch: by then it has probed and settled on a page size."""
    with fastcass.Loader(table, batch_size) as loader:
        for _ in loader:
            pass
        return record_epoch(loader)


def record_epoch(loader: Iterable[Any]) -> Recording:
    """Run the loader's next epoch, and return its requests. No other loader may run meanwhile."""
    slices: dict[tuple[str, tuple[bytes, ...]], Slice] = {}
    in_flight = concurrency = 0
    send = Client._send

    async def watch(client: Client, query: Query, page_rows: int, *rest: Any) -> Any:
        nonlocal in_flight, concurrency
        _, pace, *_ = rest
        if pace is None:  # A sample, which is no part of the scan.
            return await send(client, query, page_rows, *rest)
        key = query.statement.text, query.values
        piece = slices.setdefault(key, Slice(*key))
        piece.page_rows.append(page_rows)
        in_flight += 1
        concurrency = max(concurrency, in_flight)
        try:
            answer = await send(client, query, page_rows, *rest)
        finally:
            in_flight -= 1
        piece.rows += answer.page.row_count
        return answer

    with mock.patch.object(Client, "_send", watch):
        batches = iter(loader)
        first_batch = next(batches, None)
        for _ in batches:
            pass
    return Recording(list(slices.values()), concurrency, first_batch)


def access(hosts: str) -> tuple[list[tuple[str, int]], str | None, dict[str, Any]]:
    """The addresses, the data centre, and the driver's keywords for the login and TLS."""
    settings = Settings.resolve({"hosts": hosts})
    found = Access.of(settings)
    security = {"auth_provider": found.auth_provider, "ssl_context": found.tls}
    if found.tls:
        name = settings.tls_server_name
        security["ssl_options"] = {"server_hostname": name} if name else None
    return [tuple(address) for address in settings.contact_points], settings.local_dc, security


def queue_bytes() -> int:
    """The limit of a loader that is given no keywords."""
    return Settings.resolve({}).queue_bytes
