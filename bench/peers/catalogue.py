"""The peers of mode `server`, with their pinned versions, and how each is installed."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from bench.harness import environments
from bench.harness.processes import remote_client
from bench.harness.timing import BenchError, Client, Job
from bench.harness.workloads import Workload
from bench.peers import dsbulk

Opener = Callable[[Job], AbstractContextManager[Client]]

_DRIVER, _NUMPY_1, _NUMPY_2 = "cassandra-driver==3.30.1", "numpy==1.26.4", "numpy==2.4.6"
_XXHASH = "xxhash==3.5.0"  # For the events table, in which users are hashed.
# cassarrow has no wheel for Python 3.11. It asks for C++11, and any Arrow for that Python for 17.
_FOR_CASSARROW = {"CXX": """sh -c 'exec c++ "$@" -std=c++17' c++""", "USE_CXX11_ABI": "1"}

_log = logging.getLogger(__name__)


class Installed(NamedTuple):
    open: Opener
    versions: dict[str, str]


def _in_python(
    opener: str, folder: str, *requirements: str, **building: object
) -> Callable[[], Installed]:
    def install() -> Installed:
        python = environments.environment(folder, (*requirements, _XXHASH), **building)
        open_ = partial(remote_client, f"bench.peers.{opener}", python=python)
        return Installed(open_, environments.versions(python))

    return install


def _dsbulk() -> Installed:
    dsbulk.jar()
    return Installed(dsbulk.open_dsbulk, {"dsbulk": dsbulk.VERSION})


# To add a peer, name it here.
PEERS: dict[str, Callable[[], Installed]] = {
    "cassandra-driver": _in_python("drivers:open_tuples", "cassandra-driver", _DRIVER, _NUMPY_2),
    "cassandra-driver, NumPy": _in_python(
        "drivers:open_numpy", "cassandra-driver-numpy", _DRIVER, _NUMPY_1
    ),
    "scylla-driver, NumPy": _in_python(
        "drivers:open_numpy", "scylla-driver", "scylla-driver==3.29.12", _NUMPY_2
    ),
    "acsylla": _in_python(
        "cpp:open_acsylla", "acsylla", "acsylla==1.2.0", _NUMPY_2, "uvloop==0.21.0"
    ),
    "scylladb-rs-driver": _in_python(
        "rust:open_rust", "scylladb-rs-driver", "scylladb-rs-driver==0.2.0", _NUMPY_2
    ),
    "cassarrow": _in_python(
        "arrow:open_cassarrow",
        "cassarrow",
        *(_DRIVER, _NUMPY_1, "pyarrow==14.0.2", "pybind11==2.13.6", "setuptools==75.8.0"),
        built=["cassarrow==0.1.2"],
        variables=_FOR_CASSARROW,
    ),
    "DSBulk": _dsbulk,
}


def unable_to_read(workload: Workload) -> dict[str, str]:
    """The peers that cannot read such a table on any server, with the reasons."""
    if any(field.kind == "vector" for field in workload.fields):
        return {"cassarrow": "It has no decoder for the vector type."}
    if any(field.kind == "decimal" for field in workload.fields):
        return dict.fromkeys(("cassarrow", "acsylla"), "It cannot decode the decimal type.")
    return {}


def install() -> tuple[dict[str, Installed], dict[str, str]]:
    """The peers that are ready, and the reasons why the others are not."""
    ready, reasons = {}, {}
    for name, install_peer in PEERS.items():
        try:
            ready[name] = install_peer()
        except BenchError as error:
            _log.warning("%s: %s", name, error)
            reasons[name] = str(error)
    return ready, reasons
