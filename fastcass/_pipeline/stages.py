"""Which rows `nulls="skip"` leaves out, for readers that make no loader's batches of them."""

import sys
from collections.abc import Sequence

from fastcass._cql.messages import ColumnSpec, ResultRows
from fastcass._decode.fields import plan_output
from fastcass._decode.layout import Required, make_layout
from fastcass._decode.projection import BatchPlan
from fastcass._native.decoder import Rows
from fastcass._pipeline.windows import index_rows
from fastcass._spec.columns import UNSET


def required_columns(plan: BatchPlan, specs: Sequence[ColumnSpec]) -> Required:
    """Those of a loader's layout. They depend on no shape, so no row is read for them."""
    if plan.nulls != "skip":
        return ()
    columns = {name: plan.selected(i, name, specs[i]) for i, name in enumerate(plan.names)}
    outputs = [
        plan_output(entry, [columns[name] for name in names], "skip")
        for entry, names in zip(plan.entries, plan.wanted, strict=True)
        if entry.fill is UNSET
    ]
    return make_layout(outputs, list, "skip").required


def rows_kept(page: ResultRows, required: Required) -> int:
    if not (required and page.row_count):
        return page.row_count
    rows = Rows(page.column_count)
    index_rows(rows, page.data, page.row_count, sys.maxsize, None)
    return page.row_count - rows.drop_nulls(required)
