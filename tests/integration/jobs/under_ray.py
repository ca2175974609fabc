"""Starts a Ray cluster on this machine, and runs a script or the checks of test_ray.py on it."""

import json
import os
import runpy
import sys
from pathlib import Path

import ray
import ray.data

import fastcass
from fastcass.ray import read_cassandra


@ray.remote(num_cpus=0)
def consume(shard):
    return [key for batch in shard.iter_batches() for key in batch["id"].tolist()]


def keys_of(dataset):
    return [key for batch in dataset.iter_batches(batch_size=None) for key in batch["id"].tolist()]


def dying_once(mark):
    """Ends its worker at the tenth batch, when Ray has blocks of the task, and the read is open."""
    seen = []

    def passing(batch):
        seen.append(len(batch))
        if len(seen) == 10 and not mark.exists():
            mark.write_text(str(sum(seen)))
            os._exit(1)
        return batch

    return passing


def check(name, address, folder):
    # Ray's processes have started, so only the read itself can bring these to them.
    os.environ.update(FASTCASS_HOSTS=address, FASTCASS_USERNAME="u", FASTCASS_PASSWORD="hunter2")
    table = fastcass.Table(name)
    dataset = read_cassandra(table, override_num_blocks=5)
    found = {
        "shards": ray.get([consume.remote(shard) for shard in dataset.streaming_split(2)]),
        "columns": dataset.schema().names,
        "none": read_cassandra(table.split([0, 1])[0], override_num_blocks=1).count(),
        "shown": f"{dataset!r} {dataset.stats()}",
    }

    ray.data.DataContext.get_current().target_max_block_size = 16 << 10
    fastcass._ops.arrow._MAX_BATCH_ROWS = 1000
    # An equal concurrency makes Ray run the function inside the read task.
    retried = read_cassandra(table, override_num_blocks=1, concurrency=2).map_batches(
        dying_once(folder / "died"), batch_size=None, concurrency=1
    )
    found["retried"] = keys_of(retried)
    found["plan"] = retried.stats()
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    ray.init(
        address="local",
        num_cpus=4,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=200 << 20,
        _node_ip_address="127.0.0.1",
    )
    try:
        if sys.argv[1].endswith(".py"):
            sys.argv.pop(0)
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            check(*sys.argv[1:3], Path(sys.argv[3]))
    finally:
        ray.shutdown()
