"""`fastcass.Writer`: `write` for a loop."""

import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, Unpack

from fastcass._ops.write.batches import batches_of
from fastcass._ops.write.request import TimeToLive, WriteRequest
from fastcass._ops.write.session import Session
from fastcass._spec.cluster import ClusterLike, settings_for
from fastcass._spec.settings import SettingKeywords, check_keywords
from fastcass.errors import ConfigError, StoppedError


class Writer:
    """Stores batches in a table, one call at a time, while your loop computes the next.

    The arguments are those of `fastcass.write`. A writer connects at once, and the first batch with
    rows decides the types of a new table. Use it in a `with` block, or call `close`.

    Any failure closes the writer. Its error says how many rows were stored, and later calls of
    `write` and `flush` raise too, so that a loop cannot save a state that is ahead of the table.

    Example:
        >>> source = fastcass.Table("shop.samples", ["id", "features"])
        >>> with fastcass.Writer("shop.means", key="id") as writer:
        ...     for ids, features in fastcass.Loader(source, 256):
        ...         writer.write({"id": ids, "mean": features.mean(axis=1)})
        >>> fastcass.Table("shop.means").count()
        600
    """

    def __init__(
        self,
        name: str,
        *,
        key: str | Sequence[str | Sequence[str]] | None = None,
        if_exists: Literal["fail", "upsert"] = "fail",
        types: Mapping[str, str] | None = None,
        ttl: TimeToLive = None,
        add_columns: bool = False,
        replication: int | Mapping[str, Any] | None = None,
        cluster: ClusterLike = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        if "packed" in settings:
            raise ConfigError(
                "A Writer takes no packed=, since a packed table cannot be read until all of it is "
                "written. Give the batches to fastcass.write as a generator."
            )
        check_keywords(settings, Writer)
        self._request = WriteRequest.parse(
            name,
            key=key,
            if_exists=if_exists,
            replication=replication,
            types=types,
            ttl=ttl,
            add_columns=add_columns,
        )
        resolved = settings_for(cluster, settings, consistency="LOCAL_QUORUM")
        self._session = Session(self._request, resolved)
        self._lock = threading.RLock()
        weakref.finalize(self, _close_forgotten, self._session, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, SystemExit | GeneratorExit):  # Neither is a failure.
            self.close()
            return
        with self._lock:
            if self._session.lifetime.alive:
                self._session.fail(error)

    def __repr__(self) -> str:
        state = "open" if self._session.lifetime.alive else "closed"
        return f"<Writer of {self._request.table}, {state}>"

    def write(self, batch: Any) -> None:
        """Queue a batch, and wait only while earlier ones fill the queue.

        `batch` is a dict of arrays, a DataFrame, an Arrow table or record batch, or a list of rows
        as dicts. Its arrays may be reused once this returns.

        Example:
            >>> with fastcass.Writer("shop.notes", key="id") as writer:
            ...     writer.write({"id": [1, 2], "note": ["new", "used"]})
            ...     writer.write([{"id": 3, "note": "broken"}])
            >>> fastcass.Table("shop.notes").count()
            3
        """
        with self._using():
            has_keys = bool(self._request.key) or self._request.upsert
            for each in batches_of(batch, has_keys=has_keys, names=self._session.names):
                self._session.add(each)

    def flush(self) -> None:
        """Wait until every row written so far is stored. A state that you save then loses none.

        Example:
            >>> with fastcass.Writer("shop.totals", key="id") as writer:
            ...     writer.write({"id": [1, 2], "total": [9.5, 3.0]})
            ...     writer.flush()
            ...     fastcass.Table("shop.totals").count()
            2
        """
        with self._using():
            self._session.flush()

    def close(self) -> None:
        """Flush, and disconnect. Closing a closed writer does nothing."""
        with self._lock:
            if not self._session.lifetime.alive:
                return
            with self._session, self._session.explaining():
                self._session.finish()
            self._session.count_repeats()

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            if not self._session.lifetime.alive:
                raise StoppedError(
                    f"The writer of {self._request.table} is closed, has failed, or belongs to "
                    "another process. Make a new one, with if_exists='upsert'."
                )
            with self._session.explaining():
                yield


def _close_forgotten(session: Session, name: str) -> None:
    """Store the last rows of a writer that is dropped, or is still open when Python exits."""
    if not session.lifetime.alive:
        return
    with session, session.explaining():
        # The collector may run on the engine's thread, which cannot wait for itself.
        if threading.current_thread() is threading.main_thread():
            session.flush()
        elif session.inserter and session.inserter.outflow.stored < session.inserter.rows:
            message = f"The writer of {name} was not closed, so its last rows may be lost."
            warnings.warn(message, stacklevel=1)
