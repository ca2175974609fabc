"""One write to a plain table, from connecting to closing. `write` and `Writer` both drive it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from fastcass._cql.types import CqlType
from fastcass._ops.count import count
from fastcass._ops.write.additions import add_columns
from fastcass._ops.write.batches import InputBatch, length_of
from fastcass._ops.write.columns import TableColumn
from fastcass._ops.write.creation import Creation, already_exists, create
from fastcass._ops.write.failures import append_to, explain
from fastcass._ops.write.feed import Feed
from fastcass._ops.write.inserter import Inserter
from fastcass._ops.write.keys import PrimaryKey
from fastcass._ops.write.names import check_key_is_given, unknown_columns
from fastcass._ops.write.notices import warn
from fastcass._ops.write.request import WriteRequest
from fastcass._ops.write.type_names import parse_type
from fastcass._sources.cassandra.contact import connect
from fastcass._sources.cassandra.creating import table_exists
from fastcass._sources.cassandra.writing import WritingClient
from fastcass._sources.packed.opening import is_packed
from fastcass._spec.columns import match_name
from fastcass._spec.recorded import read_comment, spelled_out
from fastcass._spec.settings import Settings
from fastcass._spec.table import TableSpec
from fastcass._util.lifetime import Closing, Lifetime
from fastcass._util.progress import progress_bar
from fastcass.errors import Error, SchemaError

NO_UPSERTS = (
    "The server cannot see the samples inside a pack, so it cannot add or replace one. Write a new "
    "packed table, or keep the rows in a plain one and write a packed copy of that."
)


class Session(Closing):
    """It connects at once, and creates or alters the table when the first rows come."""

    def __init__(self, request: WriteRequest, settings: Settings) -> None:
        self.creation: Creation | None = None
        self.inserter: Inserter | None = None
        self.lifetime = Lifetime()
        self._request, self._settings = request, settings
        self._client: WritingClient | None = None
        self._feed = Feed(iter(()))
        self._empty: InputBatch | None = (
            None  # The last batch without rows, while none has had any.
        )
        with self.explaining():
            self._engine, self._contact = connect(
                request.table, settings, self.lifetime, "MODIFY and SELECT"
            )
            if self._engine.run(table_exists(self._contact)):
                if not request.upsert:
                    raise already_exists(request.table)
                self._open_client()

    @property
    def key(self) -> tuple[str, ...] | None:
        """The columns of the primary key, or None while there is no table."""
        return self._client.schema.primary_key if self._client else None

    @property
    def names(self) -> Collection[str]:
        """The columns of the first batch with rows, which all later ones must have."""
        return self.inserter.names if self.inserter else ()

    @property
    def types(self) -> dict[str, CqlType]:
        """The types that are known before any data is: the table's, and those of `types=`."""
        types = {}
        for name, text in self._client.schema.types.items() if self._client else ():
            try:
                types[name] = parse_type(text)[0]
            except ValueError:  # The schema gives only the name of a user-defined type.
                types[name] = CqlType("udt", name=text)
        return types | {name: column.type for name, column in self._request.types.items()}

    def store(self, feed: Feed) -> None:
        """Write all of the feed's rows, and wait until they are stored."""
        self._feed = feed
        with progress_bar(f"Writing {self._request.table}", feed.total) as bar:
            for batch in feed.batches:
                self.add(batch, lambda rows: bar.update(rows - bar.n))
            self.finish()

    def add(
        self, batch: InputBatch, on_progress: Callable[[int], None] = lambda rows: None
    ) -> None:
        """Queue a batch. One without rows may not show its types, so it starts no table yet."""
        if not self.inserter and not length_of(batch):
            self._empty = batch
        else:
            (self.inserter or self._start(batch)).add(batch, on_progress)

    def flush(self) -> None:
        if self.inserter:
            self.inserter.drain()

    def finish(self) -> None:
        """Flush, and create the table if only batches without rows have come."""
        if not self.inserter and self._empty:
            self._start(self._empty)
        self.flush()

    def close(self) -> None:
        self.lifetime.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Close the session after an error in the block, and add to it how to go on."""
        try:
            yield
        except BaseException as error:
            self.fail(error)
            raise

    def fail(self, error: BaseException) -> None:
        try:
            if isinstance(error, Exception):
                with suppress(Error):  # Good rows that are on their way may as well arrive.
                    self.flush()
        finally:
            self.close()  # So that the counts in the message are final.
        explain(
            error, self._request.table, self.creation, self.inserter, is_import=self._feed.is_import
        )

    def count_repeats(self) -> int | None:
        """Return how many rows have replaced an earlier one, and warn of them. None if unknown."""
        if not (self.creation and self.inserter):
            return None
        if self.inserter.batches < 2 or not self.creation.may_repeat_keys:
            return 0
        if self._request.ttl:  # A row that has expired would be counted as a repeat.
            return None
        table, rows = self._request.table, self.inserter.rows
        try:
            held = count(TableSpec(str(table)), self._settings, expected=rows)
        except BaseException as error:
            append_to(error, f"All {rows:,} rows were written. Only the count of repeats failed.")
            raise
        if held < rows:
            warn(
                f"{rows - held:,} of the {rows:,} rows written to {table} had the key of a row in "
                f"an earlier batch, and overwrote its values. The table holds {held:,}."
            )
        return max(rows - held, 0)

    def _start(self, first: InputBatch) -> Inserter:
        engine, contact, request = self._engine, self._contact, self._request
        if not self._client:
            self.creation = create(engine, contact, first, request, self._feed.layout)
        # Another writer may have added columns since this one connected.
        client = self._client if self._client and not request.add_columns else self._open_client()
        made = self.creation.columns if self.creation else {}
        if request.add_columns and (new := unknown_columns(first, client.schema.columns)):
            check_key_is_given(first, client.schema, request.table)
            made = add_columns(engine, contact, client.schema, new, request.types_of(list(first)))
            client = self._open_client()
        _check_comment(client, made)
        self.inserter = Inserter(engine, client, first, request, self.creation, made)
        return self.inserter

    def _open_client(self) -> WritingClient:
        self._client = self._engine.run(WritingClient.open(self._contact))
        _check_table(self._client, self._request.key)
        return self._client


def _check_table(client: WritingClient, key: PrimaryKey | None) -> None:
    schema, table = client.schema, client.table
    if is_packed(schema):
        raise SchemaError(f"{table} is packed, so it takes no upserts. {NO_UPSERTS}")
    own = PrimaryKey.of(schema)
    if key and own != tuple(
        tuple(match_name(name, schema.columns, table) for name in part) for part in key
    ):
        raise SchemaError(f"{table} has the key {own}, and not {key}. Leave key= out.")


def _check_comment(client: WritingClient, made: Mapping[str, TableColumn]) -> None:
    """Warn of new columns whose dtypes are not recorded: the comment is the user's, or was lost."""
    recorded = read_comment(client.schema.comment, client.schema.types, client.table)
    lost = [
        each.column for name, each in made.items() if each.column.dtype and name not in recorded
    ]
    if lost:
        warn(
            f"fastcass could not record dtypes and shapes in the comment of {client.table}: the "
            "table has a comment of its own, or the server keeps none. The rows are written as "
            "usual, but they will be read as bytes or wider numbers unless columns= says what they "
            f"are: {', '.join(map(spelled_out, lost))}. A later upsert must give those very dtypes "
            "and shapes, since nothing will check them."
        )
