"""Turns a node's settings into Cassandra's configuration files and Java's command line."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from fastcass.local._java import Java
from fastcass.local._ports import LOOPBACK

# What a stock node sets, so that timings taken on this server mean something.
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

# These waits give other nodes time to hear of this one. None of them protects data.
_LONE_NODE_OPTIONS = (
    "-Dcassandra.ring_delay_ms=100",
    "-Dcassandra.shutdown_announce_in_ms=0",
    "-Dcassandra.skip_wait_for_gossip_to_settle=0",
    "-Dcassandra.superuser_setup_delay_ms=0",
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


@dataclass(frozen=True)
class NodeSettings:
    cql_port: int
    storage_port: int
    heap: str
    needs_login: bool


def prepare_launch(
    directory: Path, settings: NodeSettings, java: Java, jars: list[Path]
) -> list[str]:
    """Write the node's configuration under `directory` and return the command that runs it."""
    generated = directory / "generated"
    triggers = generated / "triggers"
    triggers.mkdir(parents=True, exist_ok=True)
    cassandra_yaml = generated / "cassandra.yaml"
    cassandra_yaml.write_text(json.dumps(_server_options(settings), indent=2))  # JSON is YAML.
    logback_xml = generated / "logback.xml"
    logback_xml.write_text(_LOGBACK_XML)
    return [
        str(java.executable),
        f"-Xms{settings.heap}",
        f"-Xmx{settings.heap}",
        *_STOCK_JVM_OPTIONS,
        *_LONE_NODE_OPTIONS,
        *(f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTED_PACKAGES),
        *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        *(f"-javaagent:{jar}" for jar in jars if jar.name.startswith("jamm-")),
        "-Dcassandra-foreground=yes",  # Without it, Cassandra closes standard output.
        f"-Dcassandra.config={cassandra_yaml.as_uri()}",
        f"-Dcassandra.storagedir={directory / 'storage'}",
        f"-Dcassandra.triggers_dir={triggers}",
        f"-Dlogback.configurationFile={logback_xml}",
        "-classpath",
        os.pathsep.join(map(str, jars)),
        "org.apache.cassandra.service.CassandraDaemon",
    ]


def _server_options(settings: NodeSettings) -> dict[str, object]:
    options: dict[str, object] = {
        "cluster_name": "fastcass local",
        "listen_address": LOOPBACK,
        "rpc_address": LOOPBACK,
        "native_transport_port": settings.cql_port,
        "storage_port": settings.storage_port,
        "seed_provider": [
            {
                "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                "parameters": [{"seeds": LOOPBACK}],
            }
        ],
        "endpoint_snitch": "SimpleSnitch",
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "num_tokens": 16,
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10s",
        "auto_snapshot": False,
    }
    if settings.needs_login:
        options |= {
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            # Uncached, so that a changed password counts from the next login.
            "credentials_validity": "0ms",
        }
    return options
