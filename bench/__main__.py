"""The command line of the benchmarks: it runs the chosen modes and saves their results."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

import click

import fastcass
from bench.harness.cluster import loaded_site
from bench.harness.intervals import PRECISION
from bench.harness.options import Options
from bench.harness.timing import BenchError
from bench.harness.workloads import WORKLOADS
from bench.modes import (
    adapters,
    application,
    beside,
    cached,
    decoder,
    images,
    importing,
    indexed,
    lookups,
    memory,
    neighbour,
    orders,
    packed,
    planning,
    replay,
    scale,
    server,
    shuffle,
    snapshots,
    steps,
    tuning,
    writing,
)
from bench.peers import catalogue
from bench.reports import report

# To add a mode, name its function here.
MODES: dict[str, Callable[[Options], report.Section]] = {
    "server": server.run,
    "cached": cached.run,
    "packed": packed.run,
    "orders": orders.run,
    "application": application.run,
    "snapshots": snapshots.run,
    "steps": steps.run,
    "lookups": lookups.run,
    "indexed": indexed.run,
    "adapters": adapters.run,
    "images": images.run,
    "writing": writing.run,
    "importing": importing.run,
    "replay": replay.run,
    "decoder": decoder.run,
    "beside": beside.run,
    "scale": scale.run,
    "planning": planning.run,
    "memory": memory.run,
    "shuffle": shuffle.run,
    "neighbour": neighbour.run,
    "sweep": tuning.sweep,
    "distance": tuning.distance,
}
MAIN_MODES = ("server", "cached", "replay")
MODES_WITHOUT_SERVER = ("replay", "decoder", "beside", "scale", "planning", "memory")
MODES_WITH_HOSTS = ("server", *MODES_WITHOUT_SERVER)
QUICK_ROUNDS = 3
SECONDS, QUICK_SECONDS = 120, 20

_log = logging.getLogger("bench")


def _parse_tables(context: click.Context, option: click.Parameter, text: str) -> tuple[str, ...]:
    choice = click.Choice(list(WORKLOADS))
    names = dict.fromkeys(filter(None, map(str.strip, text.split(","))))
    return tuple(choice.convert(name, option, context) for name in names)


@click.command()
@click.argument("modes", nargs=-1, type=click.Choice(list(MODES)))
@click.option(
    "--tables",
    default="",
    callback=_parse_tables,
    help=f"Some of {','.join(WORKLOADS)}. Each mode has its own default.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    help=f"Passes over each table: {server.ROUNDS_FOR_SHARE}, or {QUICK_ROUNDS} in a quick run. "
    "--seconds can add more.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    help=f"The time for each table within which rounds are added, until the ratios are known to "
    f"{PRECISION:.0%}: {SECONDS}, or {QUICK_SECONDS} in a quick run.",
)
@click.option(
    "--no-peers", is_flag=True, help="Leave the peers out of `server` and `cached`: claim no lead."
)
@click.option("--full", is_flag=True, help="Without MODES, run every mode, on all of its tables.")
@click.option("--set-up", is_flag=True, help="Install the peers and write the tables, and no more.")
@click.option("--hosts", help="Your own cluster, as db1,db2:9142. FASTCASS_* give the login.")
@click.option(
    "--keyspace", help="With --hosts: an existing keyspace, the only one that is written."
)
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    help="In `replay`, time the torch loader with this device.",
)
@click.option("--pin-memory", is_flag=True, help="In `replay`, time the torch loader with pinning.")
def main(
    modes: tuple[str, ...],
    tables: tuple[str, ...],
    rounds: int | None,
    seconds: float | None,
    no_peers: bool,
    full: bool,
    set_up: bool,
    hosts: str | None,
    keyspace: str | None,
    device: str | None,
    pin_memory: bool,
) -> None:
    """Run the given modes, or the main ones quickly. Those on replayed pages need no Java.

    A missed target is reported, and so is a peer that cannot run. A wrong row count from fastcass,
    or another error, fails the command.
    """
    _check_cluster(modes, hosts, keyspace)
    quick = not (modes or full or set_up)
    modes = modes or tuple(MAIN_MODES if quick else MODES)
    rounds = rounds or (QUICK_ROUNDS if quick else server.ROUNDS_FOR_SHARE)
    if seconds is None:
        seconds = QUICK_SECONDS if quick else SECONDS
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    _log.setLevel(logging.INFO)
    if variables := report.setting_variables():
        _log.warning("These are not the default settings: %s", variables)
    if hosts and (local := [mode for mode in modes if mode not in MODES_WITH_HOSTS]):
        _log.info("Leaving out the modes that need the local node: %s", ", ".join(local))
        modes = tuple(mode for mode in modes if mode not in local)
    options = Options(
        tables, rounds, device, pin_memory, quick, hosts, keyspace, seconds, peers=not no_peers
    )
    try:
        if set_up:
            _set_up(options)
        else:
            _run(modes, options)
    except (BenchError, fastcass.Error) as error:
        raise click.ClickException(str(error)) from error


def _check_cluster(modes: tuple[str, ...], hosts: str | None, keyspace: str | None) -> None:
    if (hosts, keyspace) == (None, None):
        return
    if not (hosts and keyspace):
        raise click.UsageError("Give --hosts and --keyspace together: tables are written there.")
    if local := [mode for mode in modes if mode not in MODES_WITH_HOSTS]:
        raise click.UsageError(
            f"These modes need the benchmark's local node: {', '.join(local)}. "
            "Run them without --hosts."
        )


def _set_up(options: Options) -> None:
    ready, _ = catalogue.install()
    with loaded_site(options, options.workloads(WORKLOADS)):
        _log.info("The tables are ready, and these peers: %s", "; ".join(ready))


def _run(modes: tuple[str, ...], options: Options) -> None:
    replay.check_device(options)
    sections, failed, started = {}, [], datetime.now(UTC)
    for mode in dict.fromkeys(modes):
        try:
            sections[mode] = MODES[mode](options)
        except Exception as error:  # The other modes are still worth their time.
            is_explained = isinstance(error, BenchError | fastcass.Error)
            _log.error("%s: %s", mode, error, exc_info=not is_explained)
            failed.append(mode)
            continue
        _log.info("Saved %s", report.save(sections, started))
        click.echo(report.markdown(sections[mode]))
    if failed:
        raise BenchError(f"These modes have failed: {', '.join(failed)}. Their errors are above.")


if __name__ == "__main__":
    main(prog_name="python -m bench")
