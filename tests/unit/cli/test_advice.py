from types import SimpleNamespace

import pytest

from fastcass import Column, Estimate
from fastcass._cql.messages import ColumnSpec
from fastcass._cql.types import CqlType
from fastcass._plan.sizing import Density
from fastcass.cli._advice import advise
from fastcass.cli._survey import Recipe, Seen

FLOAT = CqlType("float")
SCALARS = [Seen(ColumnSpec(f"f{i}", FLOAT), Column(f"f{i}"), [bytes(4)]) for i in range(16)]
LIST = [Seen(ColumnSpec("x", CqlType("list", (FLOAT,))), Column("x"), [(128).to_bytes(4)])]


@pytest.mark.parametrize(
    ("sample", "density", "hint"),
    [
        (SCALARS, Density(1000, 1000, 128), "16 columns hold one number each"),
        (LIST, Density(1000, 1000, 1024), "4 bytes of length"),
        ([], Density(1 << 20, 1, 64), "a partition of its own"),
        ([], Density(4, 1 << 20, 64), "few partitions"),
        (SCALARS[:3], Density(1000, 1000, 64), None),
        ([], Density(1 << 20, 1, 4096), None),
        ([], Density(4, 100, 64), None),
    ],
)
def test_only_a_slow_layout_gets_advice(sample, density, hint):
    schema = SimpleNamespace(primary_key=("id",), implicit=(), types={"x": "frozen<list<float>>"})
    rows = density.partitions * density.rows_per_partition
    advice = advise(
        sample, Recipe({}, "raise", {}), schema, density, Estimate(rows, rows * density.row_bytes)
    )
    assert [hint in each for each in advice if "packed" not in each] == ([True] if hint else [])


@pytest.mark.parametrize(
    ("rows", "row_bytes", "is_packed", "pays"),
    [
        (10**6, 64, False, True),
        (1000, 64, False, False),
        (10**6, 4096, False, False),
        (10**6, 64, True, False),
    ],
)
def test_packing_is_suggested_where_it_would_pay(rows, row_bytes, is_packed, pays):
    advice = advise(
        [],
        Recipe({}, "raise", {}),
        SimpleNamespace(primary_key=("id",)),
        None if is_packed else Density(1000, 1000, row_bytes),
        Estimate(rows, rows * row_bytes),
    )
    assert any("packed=True" in each for each in advice) == pays
