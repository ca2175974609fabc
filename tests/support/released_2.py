"""The orders and states that came with checkpoint format 2, on the tables of `released.py`.

`tests/samples/released-2.json` was made with `python -m tests.support.released_2 FILE`, and is
never edited.
"""

import json
import sys
from pathlib import Path

from fastcass import Loader, mix
from fastcass.local import LocalCassandra
from tests.support.epochs import interrupted, resumed
from tests.support.released import COMPOSITE, create_tables, digest

STABLE = {"shuffle": "stable", "shuffle_bytes": 6000}

# Each is some tables, the arguments of their mix, those of its loaders, and their number of ranks.
CASES = {
    "stable": (["narrow"], None, {"seed": 7, **STABLE}, 2),
    "stable in wide partitions": (["wide"], None, STABLE | {"shuffle_bytes": 1000}, 1),
    "stable in ranges": (["wide"], None, {"sharding": COMPOSITE, **STABLE}, 2),
    "stable steps": (["skipping"], None, {"steps_per_epoch": 9, **STABLE}, 2),
    "by key": (["wide"], None, {}, 2),
    "counted": (["split"], None, {"length": "count", **STABLE}, 2),
    "virtual ranks": (["narrow"], None, {"virtual_ranks": 6, **STABLE}, 2),
    "a whole mix": (["narrow", "wide"], {}, STABLE, 2),
    "a weighted mix": (["split", "wide"], {"weights": [3, 1]}, STABLE, 2),
    "a mix to the first end": (["split", "wide"], {"weights": [1, 2], "stop": "first"}, {}, 1),
}


def loaders(tables, name, more_ranks=0):
    names, mixing, options, size = CASES[name]
    data = tables[names[0]] if mixing is None else mix([tables[n] for n in names], **mixing)
    size += more_ranks
    return [Loader(data, 120 // size, rank=r, world_size=size, **options) for r in range(size)]


def orders(tables, name):
    """For each rank, a digest of epochs 0 and 1."""
    return [f"{digest(loader)} {digest(loader)}" for loader in loaders(tables, name)]


def after(tables, name, saved):
    """Digests of the rest of an epoch: on as many ranks, and then on one more."""
    ranks = [*loaders(tables, name), *loaders(tables, name, more_ranks=1)]
    return [digest(resumed(loader, saved)) for loader in ranks]


def record(tables, name):
    saved = [interrupted(loader, 5)[1] for loader in loaders(tables, name)]
    return {"orders": orders(tables, name), "states": saved, "after": after(tables, name, saved)}


if __name__ == "__main__":
    with LocalCassandra(port=0) as server, server.connect() as session:
        made = create_tables(session, server.address)
        lines = [f" {json.dumps(name)}: {json.dumps(record(made, name))}" for name in CASES]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
