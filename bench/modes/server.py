"""Mode `server`: every client reads the same tables from a real node, turn by turn."""

import logging
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench.harness import observe, timing
from bench.harness.cluster import Site, loaded_site
from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.timing import Client, Job, Pass, check_rows
from bench.harness.workloads import SEED, WORKLOADS, Workload
from bench.peers import catalogue, scan
from bench.peers.overload import Contender, wait_for_recovery
from bench.peers.per_sample import WORKERS, open_per_sample
from bench.reports.figures import Figures, measure, passes_of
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
    "events": 10,
}
TIMES_LESS_CPU_THAN_ANY = {"events": 10}  # And 1 on the other tables.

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
            "budget_seconds": options.seconds,
            "tables": {},
        },
    )
    workloads = options.workloads(QUICK_TABLES if options.quick else WORKLOADS)
    with loaded_site(options, workloads) as site:
        section.method |= site.facts
        others = {_CEILING: partial(remote_client, "bench.peers.ceiling:open_ceiling")}
        reasons: dict[str, str] = {}
        if options.peers:
            peers, reasons = catalogue.install()
            section.versions = {name: peer.versions for name, peer in peers.items()}
            others |= {name: peer.open for name, peer in peers.items()}
            others["query per sample"] = open_per_sample
        if site.uses_tls:
            reasons |= dict.fromkeys(others, "The benchmark sets it up without TLS.")
        elif site.facts["nodes"] > 1:
            reasons[_CEILING] = "It reads through one node, which is no ceiling for several."
        openers = _OURS | {name: each for name, each in others.items() if name not in reasons}
        for workload in site.workloads:
            compare(section, _job(site, workload), openers, reasons, options)
    return section


def _job(site: Site, workload: Workload) -> Job:
    _log.info("server: %s", workload.name)
    # Recording also warms the server: its compiled code, and the system's file cache.
    recording = observe.record(workload.table(f"{site.host}:{site.port}"), workload.batch_size)
    check_rows(f"The first scan of {workload.name}", recording.rows, workload.rows)
    return Job(workload, site.host, site.port, recording)


def compare(
    section: Section,
    job: Job,
    openers: Mapping[str, catalogue.Opener],
    reasons: Mapping[str, str],
    options: Options,
) -> None:
    """Add one table to `section`. `reasons` says why some clients have no opener.

    Any client but fastcass may fail. If further attempts fail too, it is listed with the reason.
    """
    table = job.workload.name
    unable = catalogue.unable_to_read(job.workload) if options.peers else {}
    recover = partial(wait_for_recovery, job)
    contenders = {
        name: Contender(name, opener, job, recover, reducible=name != _CEILING)
        for name, opener in openers.items()
        if name not in _OURS and name not in unable
    }
    with ExitStack() as stack:
        ours = {name: stack.enter_context(openers[name](job)) for name in _OURS}
        for contender in contenders.values():
            stack.callback(contender.close)
        measurements, details = _measure_all(ours, contenders, options)

    given_up = {name: each.reason for name, each in contenders.items() if each.has_given_up}
    absent = {**reasons, **given_up, **unable}
    for name, reason in absent.items():
        _log.warning("%s is left out of %s: %s", name, table, reason)
        section.absent.append({"Table": table, "Client": name, "Reason": reason})
    failures = {name: each.failures for name, each in contenders.items() if each.failures}
    section.method["tables"][table] = _method(job) | {"peers": details, "failures": failures}
    for name in openers:
        if figures := next((each[name] for each in measurements if name in each), None):
            limits = contenders[name].limits if name in contenders else None
            row = figures.row(table, name, job.workload.row_bytes)
            section.rows.append(row | {"Held to": limits})
    missing = [name for name in absent if name != _CEILING and name not in unable]
    section.targets += targets(table, *map(passes_of, measurements), missing=missing)


def _measure_all(
    ours: Mapping[str, Client], contenders: Mapping[str, Contender], options: Options
) -> tuple[list[dict[str, Figures]], dict[str, object]]:
    """Return the measurements, and the settings that each peer ended with.

    Contenders that fail in one measurement start afresh in the next, beside new passes of fastcass.
    """
    measurements: list[dict[str, Figures]] = []
    details: dict[str, object] = {}
    waiting = list(contenders)
    while True:
        clients = {name: client for name in waiting if (client := contenders[name].open())}
        if measurements and not clients:
            return measurements, details
        is_shuffle_needed = not measurements or _CEILING in clients
        figures, failures = measure(
            {**ours, **clients} if is_shuffle_needed else {"fastcass": ours["fastcass"], **clients},
            options.rounds,
            may_fail=clients,
            ratios=[(name, _CEILING) for name in SHARE_OF_CEILING if _CEILING in clients],
            seconds=options.seconds,
            on_failure=lambda name, error: contenders[name].fail(error),
        )
        measurements.append(figures)
        for name, client in clients.items():
            contenders[name].close()
            if name in figures and client.details:
                details[name] = client.details
        ours = {name: replace(client, train=None) for name, client in ours.items()}
        waiting = list(failures)


def targets(
    table: str, *measurements: Mapping[str, list[Pass]], missing: Collection[str] = ()
) -> list[Target]:
    """Ratios are taken within a round, so that a machine that drifts affects both sides alike.

    `missing` names the peers that can read such a table, and have not been timed. Any of them might
    be the fastest or the leanest, so no lead over those is judged.
    """
    found, leads, savings = [], {}, {}
    for passes in measurements:
        found += _shares_of_ceiling(table, passes)
        for name in passes:
            if name not in (*_OURS, _CEILING):
                leads[name] = ratio(passes["fastcass"], passes[name])
                savings[name] = _saving(passes["fastcass"], passes[name])
    if saving := savings.get("cassandra-driver"):
        figure = "times less CPU than cassandra-driver"
        found.append(Target(table, figure, saving, TIMES_LESS_CPU[table]))
    why = f"missing {'; '.join(missing)}" if missing else None
    for figure, ratios, bound in (
        ("times the rate of the fastest peer", leads, TIMES_THE_FASTEST_PEER.get(table, 1)),
        ("times less CPU than the leanest peer", savings, TIMES_LESS_CPU_THAN_ANY.get(table, 1)),
    ):
        if ratios:
            closest, lead = min(ratios.items(), key=lambda item: item[1].median)
            found.append(Target(table, f"{figure} ({closest})", lead, bound, unjudged_because=why))
        elif missing:
            found.append(Target(table, figure, None, bound, unjudged_because=why))
    return found


def _shares_of_ceiling(table: str, passes: Mapping[str, list[Pass]]) -> list[Target]:
    found = []
    for client, bound in SHARE_OF_CEILING.items():
        if client in passes and _CEILING in passes:
            share = ratio(passes[client], passes[_CEILING])
            is_enough = len(share.samples) >= ROUNDS_FOR_SHARE
            why = None if is_enough else f"needs {ROUNDS_FOR_SHARE} rounds"
            figure = f"{client}: share of the ceiling"
            found.append(Target(table, figure, share, bound, unjudged_because=why))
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
