"""Turns a node's settings into Cassandra's configuration files and Java's command line."""

import json
import os
from pathlib import Path

from fastcass.local._java import Java
from fastcass.local._node import NodeFolder
from fastcass.local._settings import LaunchSettings
from fastcass.local._tls import TLSFolder
from fastcass.local._tokens import DEFAULT_NUM_TOKENS, DEFAULT_PARTITIONER, initial_tokens

# The options of a stock installation, so that timings taken on this server are representative.
_STOCK_JVM_OPTIONS = (
    "-ea",
    "-da:net.openhft...",
    "-XX:+UseG1GC",
    "-XX:+ParallelRefProcEnabled",
    "-XX:+PerfDisableSharedMem",
    "-XX:G1HeapRegionSize=16m",
    "-XX:InitiatingHeapOccupancyPercent=70",
    "-XX:MaxGCPauseMillis=300",
    "-XX:+ExitOnOutOfMemoryError",
    "-Dchronicle.analytics.disable=true",
    "-Dio.netty.allocator.maxOrder=11",
    "-Dio.netty.allocator.useCacheForAllThreads=true",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Djdk.attach.allowAttachSelf=true",
)

# Shorten the delays in which other nodes would learn of this one. None of them protects data.
_LONE_NODE_OPTIONS = (
    "-Dcassandra.ring_delay_ms=100",
    "-Dcassandra.shutdown_announce_in_ms=0",
    "-Dcassandra.skip_wait_for_gossip_to_settle=0",
    "-Dcassandra.superuser_setup_delay_ms=0",
)

# Skip the collision check and the wait for gossip. We assign the addresses and tokens, so they
# cannot collide, and `_mesh` waits until gossip has settled.
_CLUSTER_NODE_OPTIONS = (
    "-Dcassandra.allow_unsafe_join=true",
    "-Dcassandra.ring_delay_ms=10000",
    "-Dcassandra.shutdown_announce_in_ms=500",
    "-Dcassandra.skip_wait_for_gossip_to_settle=0",
    "-Dcassandra.superuser_setup_delay_ms=1000",
)

_EXPORTED_PACKAGES = (
    "java.base/java.lang.ref",
    "java.base/jdk.internal.misc",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.sql/java.sql",
    "jdk.unsupported/sun.misc",
)

_OPENED_PACKAGES = (
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.module",
    "java.base/java.lang.reflect",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/jdk.internal.loader",
    "java.base/jdk.internal.math",
    "java.base/jdk.internal.module",
    "java.base/jdk.internal.ref",
    "java.base/jdk.internal.reflect",
    "java.base/jdk.internal.util.jar",
    "java.base/sun.nio.ch",
    "jdk.management/com.sun.management.internal",
)

# Logging goes to standard output, so that one file holds it and the JVM's own complaints.
_LOGBACK_XML = """\
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%-5level %date{ISO8601} [%thread] %logger{0}: %msg%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""


def prepare_launch(
    node: NodeFolder, settings: LaunchSettings, tls: TLSFolder, java: Java, jars: list[Path]
) -> list[str]:
    """Write the node's configuration in its folder and return the command that runs it."""
    generated = node.directory / "generated"
    triggers = generated / "triggers"
    triggers.mkdir(parents=True, exist_ok=True)
    cassandra_yaml = generated / "cassandra.yaml"
    options = _server_options(node, settings, tls)
    cassandra_yaml.write_text(json.dumps(options, indent=2))  # JSON is YAML.
    logback_xml = generated / "logback.xml"
    logback_xml.write_text(_LOGBACK_XML)
    return [
        str(java.executable),
        f"-Xms{settings.heap}",
        f"-Xmx{settings.heap}",
        *_STOCK_JVM_OPTIONS,
        *_gossip_options(settings.nodes),
        *_module_options(java),
        *(f"-javaagent:{jar}" for jar in jars if jar.name.startswith("jamm-")),
        "-Dcassandra-foreground=yes",  # Without it, Cassandra closes standard output.
        f"-Dcassandra.config={cassandra_yaml.as_uri()}",
        f"-Dcassandra.storagedir={node.directory / 'storage'}",
        f"-Dcassandra.triggers_dir={triggers}",
        f"-Dlogback.configurationFile={logback_xml}",
        "-classpath",
        os.pathsep.join(map(str, jars)),
        "org.apache.cassandra.service.CassandraDaemon",
    ]


def _gossip_options(nodes: int) -> tuple[str, ...]:
    if nodes == 1:
        return _LONE_NODE_OPTIONS
    # Replicate the roles to every node, so that logins work with one down. `_mesh` needs it too.
    return (*_CLUSTER_NODE_OPTIONS, f"-Dcassandra.system_auth.default_rf={nodes}")


def _module_options(java: Java) -> list[str]:
    if java.version == 8:  # It has no modules.
        return []
    return [
        *(f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTED_PACKAGES),
        *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
    ]


def _server_options(
    node: NodeFolder, settings: LaunchSettings, tls: TLSFolder
) -> dict[str, object]:
    options: dict[str, object] = {
        "cluster_name": "fastcass local",
        "endpoint_snitch": "SimpleSnitch",
        "partitioner": DEFAULT_PARTITIONER,
        "num_tokens": DEFAULT_NUM_TOKENS,
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10s",
        "auto_snapshot": False,
        "materialized_views_enabled": True,
    }
    if settings.nodes > 1:
        tokens = initial_tokens(node.index, settings.nodes, settings.options)
        options |= {"auto_bootstrap": False, "initial_token": ",".join(tokens)}
    if settings.needs_login:
        options |= {
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            # Uncached, so that a changed password applies from the next login.
            "credentials_validity": "0ms",
        }
    if settings.tls_digest:
        options["client_encryption_options"] = tls.encryption_options(
            needs_client_certificate=settings.needs_client_certificate
        )
    network = {
        "listen_address": node.host,
        "rpc_address": node.host,
        "native_transport_port": settings.cql_port,
        "storage_port": settings.storage_port,
        "seed_provider": [
            {
                "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                "parameters": [{"seeds": ",".join(settings.hosts)}],
            }
        ],
    }
    return options | settings.options | network
