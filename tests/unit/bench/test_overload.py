from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from bench.harness.options import Options
from bench.harness.processes import remote_client
from bench.harness.recording import Recording, Slice
from bench.harness.timing import BenchError, Client, Job, ReadError
from bench.harness.workloads import WORKLOADS, Field, Workload
from bench.modes import server
from bench.peers import overload, scan
from bench.reports.report import Section
from tests.support.scripted import ScriptedNode, ScriptedTable, error
from tests.unit.bench.stand_ins import PAGE_ROWS


def job_for(table):
    slices = [Slice("", (), [PAGE_ROWS], 10) for _ in range(4)]
    return Job(WORKLOADS[table], "", 0, Recording(slices, 8, (np.arange(10),)))


class Bench:
    """Runs one table of mode `server` with stand-in clients, and keeps what happens in `events`."""

    def __init__(self, clock):
        self.clock = clock
        self.events = []
        self.own_seconds = 1

    def steady(self, seconds):
        @contextmanager
        def open_client(job):
            def read():
                self.clock.work(seconds or self.own_seconds)
                return 40

            yield Client(read, 40)

        return open_client

    def fragile(self, fails, sound_reads=0):
        """Its first `sound_reads` succeed, and then those fail for which `fails` is true."""

        @contextmanager
        def open_client(job):
            settings = job.capped(16), job.recording.slices[0].page_rows[0]
            reads = iter(range(1000))

            def read():
                if next(reads) >= sound_reads and fails(*settings):
                    raise ReadError("ReadFailure", settings[0])
                self.clock.work(2 * self.own_seconds)
                return 40

            self.events.append(settings)
            try:
                yield Client(read, 40, details={"settings": settings})
            finally:
                self.events.append("closed")

        return open_client

    def run(self, others, reasons=(), table="tabular", peers=True):
        openers = dict.fromkeys(["fastcass", "fastcass, shuffled", "ceiling"], self.steady(None))
        section = Section("Title", {"tables": {}})
        options = Options((), 5, None, pin_memory=False, peers=peers)
        server.compare(section, job_for(table), openers | others, dict(reasons), options)
        return section


@pytest.fixture
def bench(clock, monkeypatch):
    bench = Bench(clock)

    def recover(job):
        bench.events.append("recovered")
        bench.own_seconds *= 2  # The machine drifts, so passes compare only within a round.

    monkeypatch.setattr(server, "wait_for_recovery", recover)
    return bench


def leads(section):
    return [target for target in section.targets if " peer" in target.figure]


def test_a_failed_peer_gets_less_concurrency_then_smaller_pages_and_new_rounds(bench):
    section = bench.run({"peer": bench.fragile(lambda _, rows: rows > 16, sound_reads=2)})
    failed = [(16, 64), (8, 64), (4, 64), (2, 64)]
    attempts = [event for settings in failed for event in (settings, "closed", "recovered")]
    assert bench.events == [*attempts, (2, 16), "closed"]
    row = section.rows[-1]
    assert (row["Client"], row["Rounds"]) == ("peer", 5)
    assert row["Held to"] == "concurrency 2, pages of 1/4"
    assert section.method["tables"]["tabular"]["peers"] == {"peer": {"settings": (2, 16)}}
    assert [(each.measured.samples, each.verdict) for each in leads(section)] == [
        ((2,) * 5, "met")
    ] * 2
    assert not section.absent


def test_no_lead_is_judged_while_a_peer_fails_every_attempt(bench):
    section = bench.run({"sound": bench.steady(9000), "weak": bench.fragile(lambda *_: True)})
    assert [each.verdict for each in leads(section)] == ["not judged: missing weak"] * 2
    assert [each["Reason"] for each in section.absent] == [
        "It failed 6 attempts, the last with concurrency 2, pages of 1/16: ReadFailure"
    ]


@pytest.mark.parametrize("has_other_peer", [True, False])
@pytest.mark.parametrize("name", ["acsylla", "cassarrow"])
def test_no_lead_is_judged_while_a_peer_is_not_installed(bench, name, has_other_peer):
    others = {"sound": bench.steady(9)} if has_other_peer else {}
    section = bench.run(others, {name: "It could not be installed."})
    assert [each.verdict for each in leads(section)] == [f"not judged: missing {name}"] * 2


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_peer_that_cannot_read_such_a_table_is_not_missing(bench, is_installed):
    others = {"cassarrow": bench.fragile(lambda *_: True)} if is_installed else {}
    reasons = {} if is_installed else {"cassarrow": "It could not be installed."}
    section = bench.run(others | {"sound": bench.steady(9)}, reasons, table="vector")
    assert [each.verdict for each in leads(section)] == ["met"] * 2
    assert [each["Reason"] for each in section.absent] == ["It has no decoder for the vector type."]
    assert bench.events == []


def test_a_peer_with_wrong_rows_is_missing_without_another_attempt(bench):
    section = bench.run({"wrong": contextmanager(lambda job: (yield Client(lambda: 39, 40)))})
    assert [each.verdict for each in leads(section)] == ["not judged: missing wrong"] * 2
    assert bench.events == []


def test_the_ceiling_is_tried_again_unchanged(bench):
    failures = iter([True])
    section = bench.run({"ceiling": bench.fragile(lambda *_: next(failures, False))})
    assert bench.events == [(16, 64), "closed", "recovered", (16, 64), "closed"]
    assert [each.measured.median for each in section.targets] == [2, 2]


def test_without_peers_only_the_shares_of_the_ceiling_are_reported(bench):
    section = bench.run({}, table="vector", peers=False)
    assert [each.figure.endswith("share of the ceiling") for each in section.targets] == [True] * 2
    assert not section.absent


def test_a_drivers_error_in_a_trial_reaches_the_benchmark_from_another_process():
    def opener(job):
        return remote_client("tests.unit.bench.stand_ins:open_timing_out", job)

    contender = overload.Contender("peer", opener, job_for("list"), lambda: None)
    try:
        assert contender.open().read() == 40
    finally:
        contender.close()
    assert (contender.failures, contender.limits) == (["TimeoutError: no answer"], "pages of 1/4")


def test_trials_stay_within_the_limit(clock, monkeypatch):
    monkeypatch.setattr(scan, "time", clock)

    def pages(slices, concurrency):
        found = [(np.arange(piece.rows),) for piece in slices]
        clock.sleep(1 / concurrency)
        yield from found

    client = scan.tuned_client(job_for("list")._replace(max_concurrency=6), pages)
    assert list(client.details["trial_rows_per_s"]) == [2, 4, 6]


@pytest.mark.parametrize("failing_probes", [2, 6])
def test_recovery_lasts_until_the_server_gives_rows_again(monkeypatch, failing_probes):
    pauses = []
    monkeypatch.setattr(overload, "time", SimpleNamespace(sleep=pauses.append))
    with ScriptedNode(ScriptedTable.counting(10)) as node:
        refusal = error(0x2100)  # fastcass gives up on this at once, and retries most others.
        node.script = lambda request: refusal if len(pauses) <= failing_probes else None
        workload = Workload("t", ((Field("payload", "blob", 8),),), 10)
        job = job_for("list")._replace(workload=workload, host="127.0.0.1", port=node.port)
        with (
            pytest.raises(BenchError, match="not recovered")
            if failing_probes == 6
            else nullcontext()
        ):
            overload.wait_for_recovery(job)
    assert len(pauses) == min(failing_probes + 1, 6)
