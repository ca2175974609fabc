"""A user's correct program. `assert_type` fails where mypy would only know a value as `Any`."""

from pathlib import Path
from typing import Any, assert_type

import torch

import fastcass
import fastcass.ray
import fastcass.tensorflow
from fastcass._native import decoder, mapping, pool  # noqa: F401  Only their stubs resolve these.
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader

table = fastcass.Table("shop.samples", ["features", "label"], nulls="skip", cluster="db1,db2")
assert_type(table.split([0.9, 0.1], seed=7)[0], fastcass.Table)
assert_type(table.count(consistency="QUORUM"), int)
assert_type(table.estimate(concurrency=8), fastcass.Estimate)
assert_type(fastcass.write("shop.prices", {}, key="item", if_exists="upsert").rows, int)

with fastcass.Loader(table, 256, shuffle=True, cache=Path("cache"), page_bytes="1MiB") as loader:
    loader.set_epoch(7)
    loader.load_state_dict(loader.state_dict(steps=3))
    assert_type(loader.state_dict(), dict[str, Any])
    assert_type(loader.stats.rows, int)

with DataLoader(table, 256, shuffle=True, device="cuda", even=None, seed=7) as torch_loader:
    torch_loader.set_epoch(7)
    torch_loader.load_state_dict(torch_loader.state_dict(steps=3))
    assert_type(torch_loader.state_dict(), dict[str, Any])
    assert_type(torch_loader.stats.rows, int)

with CassandraIterableDataset(table, 256, device=torch.device("cpu"), sharding="hash") as scan:
    scan.set_epoch(7)
    scan.load_state_dict(scan.state_dict(steps=3))
    assert_type(scan.state_dict(), dict[str, Any])
    assert_type(scan.stats.rows, int)

with CassandraDataset(table, keys=range(10), compression="lz4") as samples:
    DataLoader(samples, 32, device=0)
    torch.utils.data.DataLoader(samples, 32)

fastcass.tensorflow.dataset(table, 256, shuffle=True, rank=0, world_size=2)
fastcass.tensorflow.distribute(None, table, 256, steps_per_epoch=10, seed=7)
fastcass.ray.read_cassandra(table, override_num_blocks=4, max_bytes_per_s="200MB")
