"""Where a table lives, and how to log in there."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from fastcass._settings import parse_keywords
from fastcass.errors import ConfigError


@dataclass(frozen=True)
class ClusterConfig:
    """How to reach a cluster. Whatever is left out comes from the `FASTCASS_*` variables.

    Args:
        hosts: `"db1,db2:9142"`, or a list of hosts. The other nodes are found from these.
        port: The port of hosts that name none.
        username: The role to log in as.
        password: Its password, which is kept in pickles and nowhere else.
        auth_provider: A cassandra-driver `AuthProvider`, in place of a user name and password.
        local_dc: The data centre to read from.
    """

    hosts: str | Iterable[str] | None = None
    _: KW_ONLY
    port: int | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    auth_provider: Any = field(default=None, repr=False)
    local_dc: str | None = None

    def __post_init__(self) -> None:
        checked = parse_keywords(cluster_keywords(self))
        if "hosts" in checked:
            checked["hosts"] = tuple(map(str, checked["hosts"]))
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def as_cluster_config(cluster: object) -> ClusterConfig:
    if isinstance(cluster, ClusterConfig):
        return cluster
    if cluster is None or isinstance(cluster, str | list | tuple):
        return ClusterConfig(cluster)
    raise ConfigError(
        f"cluster is a {type(cluster).__name__}: give a fastcass.ClusterConfig, or hosts as in "
        "'db1,db2:9142'."
    )


def cluster_keywords(cluster: ClusterConfig) -> dict[str, object]:
    return {setting.name: getattr(cluster, setting.name) for setting in fields(cluster)}
