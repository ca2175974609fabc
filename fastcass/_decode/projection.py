"""From a table's `columns` and `nulls` to the names to select and the layout of its batches."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from fastcass._cql.messages import ColumnSpec
from fastcass._decode.fields import Selected, plan_output, takes_shape_from_data
from fastcass._decode.layout import Layout, make_layout
from fastcass._spec.columns import UNSET, Columns, flatten, match_name, names_of
from fastcass._spec.recorded import read_comment, with_defaults

# Given a column's name and whether to pass over nulls, the table's first cell of that column.
FirstValue = Callable[[str, bool], Awaitable[bytes | None]]


class TableSchema(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...
    @property
    def partition_key(self) -> Sequence[str]: ...
    @property
    def clustering_key(self) -> Sequence[str]: ...
    @property
    def static_columns(self) -> Sequence[str]: ...
    @property
    def types(self) -> Mapping[str, str]: ...
    @property
    def comment(self) -> str: ...


class BatchPlan:
    """Subclasses plan other things than a loader's batches from the same rows."""

    def __init__(self, columns: Columns, nulls: str, schema: TableSchema, table: object) -> None:
        self.nulls, self.schema = nulls, schema
        known = schema.columns
        entries, self.build = flatten(columns, known)
        self.wanted = [[match_name(n, known, table) for n in names_of(e)] for e in entries]
        recorded = read_comment(schema.comment, schema.types, table)
        self.entries = [
            with_defaults(entry, recorded.get(names[0]))
            for entry, names in zip(entries, self.wanted, strict=True)
        ]
        # A column that is selected twice would put the server on a slower path.
        self.names = list(dict.fromkeys(name for names in self.wanted for name in names))

    async def layout(self, specs: Sequence[ColumnSpec], first_value: FirstValue) -> Layout:
        """`specs` are the server's description of `names`."""
        columns = {
            name: self.selected(index, name, specs[index]) for index, name in enumerate(self.names)
        }
        outputs = []
        for entry, names in zip(self.entries, self.wanted, strict=True):
            selected = [columns[name] for name in names]
            if takes_shape_from_data(entry, selected[0].spec):
                allows_nulls = entry.fill is not UNSET or self.nulls != "raise"
                first = await first_value(names[0], allows_nulls)
                selected = [selected[0]._replace(first_value=first)]
            outputs.append(plan_output(entry, selected, self.nulls))
        return make_layout(outputs, self.build, self.nulls)

    def selected(self, index: int, name: str, spec: ColumnSpec) -> Selected:
        schema = self.schema
        # A partition that holds only static values comes as one row without a clustering key.
        always_there = name in schema.partition_key or (
            name in schema.clustering_key and not schema.static_columns
        )
        thawed = schema.types[name].startswith(("list<", "set<"))
        return Selected(index, spec, can_be_null=not always_there, empty_is_null=thawed)


Planner = Callable[[Columns, str, TableSchema, object], BatchPlan]
