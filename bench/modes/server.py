"""Mode `server`: every client reads the same tables from a real node, turn by turn."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from bench.harness import observe, timing
from bench.harness.cluster import Site, loaded_site
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.timing import BenchError, Job, Pass, check_rows
from bench.harness.workloads import SEED, WORKLOADS, Workload
from bench.peers import catalogue, scan
from bench.peers.per_sample import WORKERS, open_per_sample
from bench.reports.figures import measure
from bench.reports.report import Section, Spread, Target, ratio

QUICK_TABLES = ("tabular", "list")
TIMES_THE_FASTEST_PEER = {"list": 1.7, "vector": 3}  # And 1 on the other tables.
SHARE_OF_CEILING = {"fastcass": 0.95, "fastcass, shuffled": 0.9}
ROUNDS_FOR_SHARE = 5
TIMES_LESS_CPU = {
    "tabular": 10,
    "series": 8,
    "list": 15,
    "vector": 80,
    "blob3k": 2.5,
    "blob110k": 2,
}

# Like the peers, each has a process of its own, whose memory and CPU time are all the client's.
_OURS: dict[str, catalogue.Opener] = {
    "fastcass": partial(remote_client, "bench.harness.ours:open_fastcass"),
    "fastcass, shuffled": partial(remote_client, "bench.harness.ours:open_shuffled"),
}
_CEILING = "ceiling"

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    place = "Your cluster" if options.hosts else "One node on loopback"
    section = Section(
        f"{place}: medians, with the lowest and the highest",
        {
            "seed": SEED,
            "workers": WORKERS,
            "step_seconds": timing.STEP_SECONDS,
            "training_seconds": timing.TRAINING_SECONDS,
            "trial_seconds": scan.TRIAL_SECONDS,
            "sample_seconds": scan.SAMPLE_SECONDS,
            "tables": {},
        },
    )
    workloads = options.workloads(QUICK_TABLES if options.quick else WORKLOADS)
    with loaded_site(options, workloads) as site:
        section.method |= site.facts
        peers, reasons = catalogue.install()
        section.versions = {name: peer.versions for name, peer in peers.items()}
        others = {
            _CEILING: partial(remote_client, "bench.peers.ceiling:open_ceiling"),
            **{name: peer.open for name, peer in peers.items()},
            "query per sample": open_per_sample,
        }
        if site.uses_tls:
            reasons |= dict.fromkeys(others, "The benchmark sets it up without TLS.")
        elif site.facts["nodes"] > 1:
            reasons[_CEILING] = "It reads through one node, which is no ceiling for several."
        openers = _OURS | {name: each for name, each in others.items() if name not in reasons}
        for workload in site.workloads:
            _compare(section, _job(site, workload), openers, dict(reasons), options.rounds)
    return section


def _job(site: Site, workload: Workload) -> Job:
    _log.info("server: %s", workload.name)
    # Recording also warms the server: its compiled code, and the system's file cache.
    recording = observe.record(workload.table(f"{site.host}:{site.port}"), workload.batch_size)
    check_rows(f"The first scan of {workload.name}", recording.rows, workload.rows)
    return Job(workload, site.host, site.port, recording)


def _compare(
    section: Section,
    job: Job,
    openers: Mapping[str, catalogue.Opener],
    reasons: dict[str, str],
    rounds: int,
) -> None:
    """Any client but fastcass may fail, and is then listed with the reason."""
    table, clients = job.workload.name, {}
    with ExitStack() as stack:
        for name, open_client in openers.items():
            try:
                clients[name] = stack.enter_context(open_client(job))
            except Exception as error:
                if name in _OURS:
                    raise
                reasons[name] = str(error) if isinstance(error, BenchError) else repr(error)
        figures, failures = measure(clients, rounds, may_fail=clients.keys() - _OURS)
    for name, reason in (reasons | failures).items():
        _log.warning("%s cannot read %s: %s", name, table, reason)
        section.absent.append({"Table": table, "Client": name, "Reason": reason})
    details = {name: client.details for name, client in clients.items() if client.details}
    section.method["tables"][table] = _method(job) | {"peers": details}
    section.rows += [
        each.row(table, name, job.workload.row_bytes) for name, each in figures.items()
    ]
    section.targets += targets(table, {name: each.passes for name, each in figures.items()})


def targets(table: str, passes: Mapping[str, list[Pass]]) -> list[Target]:
    """Ratios are taken within a round, so that a machine that drifts affects both sides alike."""
    ours, found = passes["fastcass"], []
    too_few = f"needs {ROUNDS_FOR_SHARE} rounds" if len(ours) < ROUNDS_FOR_SHARE else None
    for client, bound in SHARE_OF_CEILING.items():
        if client in passes and _CEILING in passes:
            share = ratio(passes[client], passes[_CEILING])
            figure = f"{client}: share of the ceiling"
            found.append(Target(table, figure, share, bound, unjudged_because=too_few))
    peers = [name for name in passes if name not in (*_OURS, _CEILING)]
    leads = {name: ratio(ours, passes[name]) for name in peers}
    savings = {name: _saving(ours, passes[name]) for name in peers}
    if saving := savings.get("cassandra-driver"):
        figure = "times less CPU than cassandra-driver"
        found.append(Target(table, figure, saving, TIMES_LESS_CPU[table]))
    for figure, ratios, bound in (
        ("times the rate of the fastest peer", leads, TIMES_THE_FASTEST_PEER.get(table, 1)),
        ("times less CPU than the leanest peer", savings, 1),
    ):
        if ratios:
            closest, spread = min(ratios.items(), key=lambda item: item[1].median)
            found.append(Target(table, f"{figure} ({closest})", spread, bound))
    return found


def _saving(ours: list[Pass], theirs: list[Pass]) -> Spread:
    pairs = zip(ours, theirs, strict=False)
    return Spread.of(other.cpu_us_per_row / own.cpu_us_per_row for own, other in pairs)


def _method(job: Job) -> dict[str, int]:
    workload, recording = job.workload, job.recording
    return {
        "rows": workload.rows,
        "row_bytes": workload.row_bytes,
        "batch_size": workload.batch_size,
        "slices": len(recording.slices),
        "pages": recording.pages,
        "most_page_rows": max(max(piece.page_rows) for piece in recording.slices),
        "concurrency": recording.concurrency,
    }
