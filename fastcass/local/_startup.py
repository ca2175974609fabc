"""Launches a folder's nodes and waits until they serve. Callers hold the folder's lock."""

import uuid
from contextlib import ExitStack

from fastcass.errors import LocalServerError
from fastcass.local._config import prepare_launch
from fastcass.local._folder import ServerFolder
from fastcass.local._jars import cassandra_jars
from fastcass.local._java import find_java
from fastcass.local._login import answers
from fastcass.local._mesh import all_see_each_other
from fastcass.local._node import NodeFolder, wait_until
from fastcass.local._ports import choose_ports, node_host
from fastcass.local._settings import LaunchSettings, ServerSpec
from fastcass.local._tls import read_pems
from fastcass.local._versions import line_of


def start_server(folder: ServerFolder, spec: ServerSpec) -> LaunchSettings | None:
    """Bring every node up. Return the new settings, or None if the server was running already."""
    _check_same_data(folder, spec)
    if running := folder.running():
        check_same_login(folder, running, spec.password)
        _check_same_service(folder, running, spec)
        start_nodes(folder, running, folder.nodes(), spec.password)
        return None
    settings = _choose_settings(folder, spec)
    start_nodes(folder, settings, folder.nodes(), spec.password)
    return settings


def start_nodes(
    folder: ServerFolder, settings: LaunchSettings, nodes: list[NodeFolder], password: str | None
) -> None:
    """Launch those of `nodes` that are down, and wait. On failure, end what was launched."""
    found = [launch.process for node in nodes if (launch := node.running())]
    for process in found:
        if process.frozen:
            raise LocalServerError(
                f"Process {process.pid} of the server in {folder.directory} is frozen. "
                "Send it SIGCONT, or stop it."
            )
    try:
        _launch_and_wait(folder, settings, nodes, password)
    except LocalServerError:
        if all(process.alive for process in found):
            raise
        # A node that has just been killed looks alive for a moment.
        _launch_and_wait(folder, settings, nodes, password)


def check_same_login(folder: ServerFolder, settings: LaunchSettings, password: str | None) -> None:
    if settings.needs_login and password is None:
        raise LocalServerError(
            f"The server in {folder.directory} is running with a password. "
            "Give it (`--auth` on the command line, `password=` in Python)."
        )
    if not settings.needs_login and password is not None:
        raise LocalServerError(
            f"The server in {folder.directory} is running without a password. "
            "Stop it, then start it with one."
        )


def _check_same_data(folder: ServerFolder, spec: ServerSpec) -> None:
    """Raise if the folder has data of another release line or another number of nodes."""
    earlier = folder.settings()
    if earlier is None and (folder.directory / "storage").exists():
        earlier = LaunchSettings(
            0, 0, spec.heap, needs_login=False
        )  # Data without a record was made with the default release and one node.
    if earlier is None:
        return
    afresh = "use another folder, or stop the server and delete this one."
    made_by, wanted = line_of(earlier.release).name, line_of(spec.release).name
    if made_by != wanted:
        raise LocalServerError(
            f"The data in {folder.directory} is from Cassandra {made_by}, not {wanted}. "
            f"Ask for version {made_by}, {afresh}"
        )
    if earlier.nodes != spec.nodes:
        raise LocalServerError(
            f"The server in {folder.directory} was made with nodes={earlier.nodes}, "
            f"not {spec.nodes}. Ask for {earlier.nodes}, {afresh}"
        )


def _check_same_service(folder: ServerFolder, running: LaunchSettings, spec: ServerSpec) -> None:
    """Raise if the running server has other TLS settings or options than `spec`."""
    if running.tls_digest != (read_pems(spec.tls).digest if spec.tls else None):
        difference = "other TLS settings"
    elif spec.options and spec.options != running.options:
        difference = "other options"
    else:
        return
    raise LocalServerError(
        f"The server in {folder.directory} is running with {difference}. "
        "Stop it, then start it again."
    )


def _choose_settings(folder: ServerFolder, spec: ServerSpec) -> LaunchSettings:
    """Choose the settings of a new start, and record them in the folder.

    The TLS files, ports, Java and jars are checked first, so that settings are recorded only when
    nothing but Cassandra itself can fail the start.
    """
    pems = read_pems(spec.tls) if spec.tls else None
    hosts = [node_host(index) for index in range(spec.nodes)]
    earlier = folder.settings()
    # Peers know a node by its address and storage port, so a cluster keeps both.
    storage_port = earlier.storage_port if earlier and earlier.nodes > 1 else 0
    choose_ports(hosts, spec.port, storage_port)  # Report a taken port before a long download.
    find_java(line_of(spec.release))
    cassandra_jars(spec.release)
    cql_port, storage_port = choose_ports(hosts, spec.port, storage_port)
    settings = LaunchSettings(
        cql_port,
        storage_port,
        spec.heap,
        needs_login=spec.password is not None,
        nodes=spec.nodes,
        release=spec.release,
        options=spec.options,
        tls_digest=pems.digest if pems else None,
        needs_client_certificate=bool(spec.tls and spec.tls.client_ca_file),
        run_id=uuid.uuid4().hex,
    )
    folder.tls.store(pems)
    folder.remember(settings)
    return settings


def _launch_and_wait(
    folder: ServerFolder, settings: LaunchSettings, nodes: list[NodeFolder], password: str | None
) -> None:
    launches = {node: launch for node in nodes if (launch := node.running())}
    with ExitStack() as launching:
        if down := [node for node in nodes if node not in launches]:
            java, jars = find_java(line_of(settings.release)), cassandra_jars(settings.release)
            choose_ports([node.host for node in down], settings.cql_port, settings.storage_port)
            for node in down:
                command = prepare_launch(node, settings, folder.tls, java, jars)
                launches[node] = launching.enter_context(node.launching(command, settings))
        wait_until(launches, lambda: _serves(folder, settings, list(launches), password))


def _serves(
    folder: ServerFolder, settings: LaunchSettings, awaited: list[NodeFolder], password: str | None
) -> bool:
    """Return whether the `awaited` nodes are ready for clients."""
    if not all(node.awake for node in folder.nodes() if node not in awaited):
        return True  # Without its peers, a node may be unable even to check a password.
    cluster = folder.session_target(settings, settings.hosts)
    return answers(folder.directory, cluster, password) and (
        settings.nodes == 1 or all_see_each_other(cluster, password)
    )
