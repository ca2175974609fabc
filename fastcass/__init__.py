"""Feed model training straight from Apache Cassandra.

Importing this loads no framework. The adapters are modules of their own, such as `fastcass.torch`.
"""

import sys as _sys
from importlib.metadata import version as _version

from fastcass import errors
from fastcass._loader import Loader
from fastcass._ops.write import Writer, Written, write
from fastcass._pipeline.stats import Stats
from fastcass._plan.shards import CompositeShards, RangeShards
from fastcass._sources.base import Estimate
from fastcass._spec import columns as _columns
from fastcass._spec.cluster import ClusterConfig
from fastcass._spec.columns import Column, Stack, WriteTime
from fastcass._spec.mix import mix
from fastcass._table import Table
from fastcass._util.containers import Masked, Padded, Ragged
from fastcass.errors import Error

__all__ = [
    "ClusterConfig",
    "Column",
    "CompositeShards",
    "Error",
    "Estimate",
    "Loader",
    "Masked",
    "Padded",
    "Ragged",
    "RangeShards",
    "Stack",
    "Stats",
    "Table",
    "WriteTime",
    "Writer",
    "Written",
    "errors",
    "mix",
    "write",
]
__version__ = _version("fastcass")

# Users' pickles name the modules in which the first release kept these classes.
_sys.modules[f"{__name__}._columns"] = _columns
for _old in (
    "_batch",
    "_batch.containers",
    "_census",
    "_cluster",
    "_stats",
    "_write",
    "_write.api",
):
    _sys.modules[f"{__name__}.{_old}"] = _sys.modules[__name__]
