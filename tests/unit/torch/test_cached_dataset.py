"""`CassandraDataset(table, cache=...)`, against a scripted node that can only be scanned."""

import pickle
import shutil
from random import Random

import pytest
import torch

from fastcass import Column, Table
from fastcass._sources.cache import mapped
from fastcass.errors import ConfigError, DataError
from fastcass.torch import CassandraDataset, DataLoader, _dataset
from tests.support.encoding import int32
from tests.support.scripted import ScriptedNode, ScriptedTable

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

INDICES = Random(0).choices(range(-5000, 5000), k=300)


@pytest.fixture
def payloads(node):
    return Table("ks.t", Column("payload", dtype="uint8"), cluster=node.address)


def first_bytes(dataset, indices=INDICES):
    return [sample[0].item() for sample in dataset.__getitems__(indices)]


def expected(indices=INDICES):
    return [index % 5000 % 251 for index in indices]


def test_one_scan_fills_the_cache_and_no_index_reaches_the_server(node, payloads, tmp_path):
    dataset = CassandraDataset(payloads, cache=tmp_path)
    scans = [request for request in node.requests if '"payload", "id"' in request.text]
    assert len({tuple(request.values) for request in scans}) <= 16 + 4  # Slices, and the probe.
    node.requests.clear()
    warm = CassandraDataset(payloads, cache=tmp_path)
    assert not node.requests
    node.close()
    for each in (dataset, warm, pickle.loads(pickle.dumps(dataset))):
        assert (len(each), first_bytes(each)) == (5000, expected())
    assert dataset.__getitems__([]) == []


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_read_the_files_and_never_connect(node, payloads, tmp_path, context):
    dataset = CassandraDataset(payloads, cache=tmp_path)
    accepted = node.accepted
    options = {"num_workers": 2, "multiprocessing_context": context}
    rows = torch.cat(list(torch.utils.data.DataLoader(dataset, 500, **options)))
    assert (rows[:, 0].tolist(), node.accepted) == (expected(range(5000)), accepted)


@pytest.mark.parametrize("size", [None, 64])
def test_our_own_loader_reads_it_too(payloads, tmp_path, size):
    loader = DataLoader(CassandraDataset(payloads, cache=tmp_path), size, sampler=INDICES)
    assert torch.cat([batch[..., :1].reshape(-1) for batch in loader]).tolist() == expected()


def test_rows_outlive_the_clearing_of_the_cache(payloads, tmp_path):
    dataset = CassandraDataset(payloads, cache=tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    assert first_bytes(dataset) == expected()


def test_more_pieces_than_can_stay_mapped(payloads, tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_MAX_MAPPED", 3)
    dataset = CassandraDataset(payloads, cache=tmp_path)
    assert (first_bytes(dataset), len(dataset._rows._pieces._mapped)) == (expected(), 3)


def test_skipped_rows_have_no_index_and_a_bad_one_is_named(tmp_path):
    rows = [[int32(i), None if i % 3 else int32(i)] for i in range(900)]
    with ScriptedNode(ScriptedTable({"id": "int", "value": "int"}, rows)) as node:
        table = Table("ks.t", Column("value", dtype="uint8"), nulls="skip", cluster=node.address)
        dataset = CassandraDataset(table, cache=tmp_path)
    assert (len(dataset), dataset.__getitems__([85, 1])) == (300, [255, 3])
    with pytest.raises(DataError, match=r"holds 258.* the row with id=258 of ks\.t"):
        dataset.__getitems__([0, 86])


def test_given_keys_are_refused_before_connecting(node, ids, tmp_path):
    with pytest.raises(ConfigError, match=r"Leave keys= out.*Subset"):
        CassandraDataset(ids, keys=[1], cache=tmp_path)
    assert not node.accepted


@pytest.mark.parametrize(
    ("columns", "is_whole"),
    [
        ("id", True),
        (["id", Column("payload", dtype="int16", pad_to=9)], True),
        ({"x": Column("payload", dtype="bfloat16"), "y": "id"}, True),
        (["id", "payload"], False),
        (Column("payload", dtype="uint8", ragged=True), False),
    ],
)
def test_torchs_loader_gives_what_collating_the_samples_gives(
    node, tmp_path, monkeypatch, columns, is_whole
):
    whole = CassandraDataset(
        Table("ks.t", columns, nulls="mask", cluster=node.address), cache=tmp_path
    )
    dataset, indices = torch.utils.data.Subset(whole, range(100, 200)), list(range(0, 100, 9))
    expected = torch.utils.data.default_collate([dataset[index] for index in indices])
    taken_apart, samples_of = [], _dataset.samples_of
    monkeypatch.setattr(_dataset, "samples_of", lambda b: taken_apart.append(b) or samples_of(b))
    (batch,) = torch.utils.data.DataLoader(dataset, batch_sampler=[indices])
    assert (repr(batch), not taken_apart) == (repr(expected), is_whole)
    (samples,) = torch.utils.data.DataLoader(dataset, batch_sampler=[indices], collate_fn=list)
    assert repr(samples) == repr([dataset[index] for index in indices])
