"""Values of user types, tuples, maps and lists in the default collation, with and without nulls."""

import copy
import struct

import pytest

import fastcass
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader
from tests.support import encoding
from tests.support.composites import KINDS, composite_node, pair
from tests.support.scripted import Answer

LOADERS = {
    "NumPy": lambda table, **options: fastcass.Loader(table, 2, **options),
    "torch": lambda table, **options: DataLoader(table, 2, **options),
    "workers": lambda table, **options: DataLoader(table, 2, num_workers=1, **options),
    "iterable": lambda table, **options: CassandraIterableDataset(table, 2, **options),
    "by index": lambda table, **options: DataLoader(CassandraDataset(table, **options), 2),
}


@pytest.fixture
def table(kind):
    """Makes tables of two batches, of which only the second has a null."""
    rows = [[encoding.int32(key), None if key == 3 else pair(key, kind)] for key in range(4)]

    def look_up(request):
        if " IN " not in request.text:
            return None
        columns = node._columns(request.text)
        places = [list(node.table.columns).index(name) for name, _ in columns]
        keys = struct.iter_unpack(">4xi", request.values[0][4:])
        found = [[rows[key][place] for place in places] for (key,) in keys]
        return Answer(encoding.RESULT, encoding.rows_body(columns, found))

    with composite_node(rows, kind) as node:
        node.script = look_up
        yield lambda columns=None: fastcass.Table("ks.t", columns, cluster=node.address)


def plain(table):
    return list(fastcass.Loader(table("value"), 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loader", LOADERS)
def test_a_columns_values_stay_in_a_list_whether_or_not_one_is_null(table, loader):
    batches = list(LOADERS[loader](table(), transform=dict))
    assert [batch["value"] for batch in batches] == plain(table)
    assert [batch["id"].tolist() for batch in batches] == [[0, 1], [2, 3]]
    assert list(LOADERS[loader](table("value"), transform=lambda value: value)) == plain(table)


@pytest.mark.parametrize("kind", ["user type", "map"])
def test_so_do_copies_of_user_types_and_maps(table):
    assert list(fastcass.Loader(table("value"), 2, transform=copy.copy)) == plain(table)


@pytest.mark.parametrize("kind", ["user type", "tuple"])
def test_a_tuple_that_the_transform_makes_is_collated_field_by_field(table):
    loader = fastcass.Loader(table("value"), 2, transform=lambda value: (*(value or (9, 9)),))
    fields = [[field.tolist() for field in batch] for batch in loader]
    assert fields == [[[0, 1], [0, -1]], [[2, 9], [-2, 9]]]


@pytest.mark.parametrize("kind", ["user type"])
def test_a_field_named_to_does_not_upset_the_move_to_a_device(table):
    batches = DataLoader(table(), 2, transform=dict, device="meta")
    assert [batch["value"] for batch in batches] == plain(table)
