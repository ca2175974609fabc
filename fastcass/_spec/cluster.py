"""Where a table lives, and how to connect there."""

import os
import ssl
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeAlias

from fastcass._spec.settings import Consistency, Settings, parse_keywords, picklable
from fastcass._util.suggest import suggests_keywords
from fastcass.errors import ConfigError

Path = str | os.PathLike[str]


@suggests_keywords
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
        consistency: The consistency level. Unset, it is LOCAL_ONE, and LOCAL_QUORUM for writes.
        tls: Use TLS, with the system's authorities. Any of the `tls_*` arguments implies it.
        tls_ca_file: The authorities to trust instead, as PEM.
        tls_cert_file: A client certificate, as PEM.
        tls_key_file: Its key, unless it is in the same file.
        tls_server_name: The name that certificates must have, in place of each node's host.
        ssl_context: Your own context, in place of those. It cannot be pickled.
        secure_connect_bundle: A bundle's zip file, in place of hosts and TLS.
        address_translator: A cassandra-driver `AddressTranslator`, for the addresses of peers.

    Example:
        >>> cluster = fastcass.ClusterConfig("db1,db2:9142", username="ann", password="secret")
        >>> cluster
        ClusterConfig(hosts=('db1', 'db2:9142'), username='ann')
        >>> remote = fastcass.Table("shop.samples", cluster=cluster)
    """

    hosts: str | Iterable[str] | None = None
    _: KW_ONLY
    port: int | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    auth_provider: Any = field(default=None, repr=False)
    local_dc: str | None = None
    consistency: Consistency | None = None
    tls: bool | None = None
    tls_ca_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_server_name: str | None = None
    ssl_context: ssl.SSLContext | None = None
    secure_connect_bundle: Path | None = None
    address_translator: Any = None

    def __post_init__(self) -> None:
        checked = parse_keywords(vars(self))
        if "hosts" in checked:
            checked["hosts"] = tuple(map(str, checked["hosts"]))
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return picklable(vars(self))

    def __repr__(self) -> str:
        shown = [setting.name for setting in fields(self) if setting.repr]
        given = [
            f"{name}={value!r}" for name in shown if (value := getattr(self, name)) is not None
        ]
        return f"ClusterConfig({', '.join(given)})"


if TYPE_CHECKING:  # The driver's `cluster` module is slow to import.
    from cassandra.cluster import Cluster, Session

    ClusterLike: TypeAlias = ClusterConfig | str | Sequence[str] | Cluster | Session | None
else:
    ClusterLike = Any


def as_cluster_config(cluster: object) -> ClusterConfig:
    if isinstance(cluster, ClusterConfig):
        return cluster
    if cluster is None or isinstance(cluster, str | list | tuple):
        return ClusterConfig(cluster)
    driver = sys.modules.get("cassandra.cluster")  # Whoever holds one of its objects has loaded it.
    if driver and isinstance(cluster, driver.Session):
        return _copied_from(cluster.cluster, cluster)
    if driver and isinstance(cluster, driver.Cluster):
        return _copied_from(cluster, None)
    raise ConfigError(
        f"cluster is a {type(cluster).__name__}: give a fastcass.ClusterConfig, hosts as in "
        "'db1,db2:9142', or cassandra-driver's Cluster or Session."
    )


def settings_for(cluster: object, keywords: Mapping[str, object], **defaults: str) -> Settings:
    """Return the settings in force. `keywords` beat the cluster's own arguments."""
    own = dict(vars(as_cluster_config(cluster)))
    given = parse_keywords(keywords)
    if "hosts" in given and own["secure_connect_bundle"] and "secure_connect_bundle" not in given:
        # Dropping the bundle would drop its TLS too, and send the password in the clear.
        raise ConfigError(
            "hosts= cannot be used with a cluster that has a secure_connect_bundle, which names "
            "the nodes itself. Leave hosts= out, or give the table another cluster=."
        )
    if "password" in given and "auth_provider" not in given and given.get("username"):
        own["auth_provider"] = None  # Otherwise it would override this user name and password.
    return Settings.resolve(own | given, **defaults)


def _copied_from(cluster: Any, session: Any) -> ClusterConfig:
    """Copy the driver's settings. Each is in its default profile, or in a legacy attribute."""
    from cassandra import ConsistencyLevel

    profile = cluster.profile_manager.default
    levels = [profile.consistency_level, *([session.default_consistency_level] if session else [])]
    names = [ConsistencyLevel.value_to_name[level] for level in levels]
    policies = profile.load_balancing_policy, cluster.load_balancing_policy
    shared = {
        "auth_provider": cluster.auth_provider,
        "consistency": next((name for name in names if name != "LOCAL_ONE"), None),
        "local_dc": next(filter(None, map(_local_dc, policies)), None),
    }
    if cluster.cloud:
        return ClusterConfig(secure_connect_bundle=cluster.cloud["secure_connect_bundle"], **shared)
    options = cluster.ssl_options or {}
    files = {} if cluster.ssl_context else options
    return ClusterConfig(
        [(endpoint.address, endpoint.port) for endpoint in cluster.endpoints_resolved],  # type: ignore[misc]
        port=cluster.port,
        tls=bool(options or cluster.ssl_context),
        ssl_context=cluster.ssl_context,
        tls_ca_file=files.get("ca_certs"),
        tls_cert_file=files.get("certfile"),
        tls_key_file=files.get("keyfile"),
        tls_server_name=options.get("server_hostname"),
        address_translator=cluster.address_translator,
        **shared,
    )


def _local_dc(policy: Any) -> str | None:
    """Return the policy's data centre. The driver has no public way to unwrap all policies."""
    while policy is not None and not hasattr(policy, "local_dc"):
        policy = getattr(policy, "_child_policy", None)
    return policy.local_dc or None if policy else None
