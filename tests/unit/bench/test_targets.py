from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from bench.harness.timing import Pass, Training
from bench.harness.workloads import WORKLOADS
from bench.modes import cached, replay
from bench.modes.server import targets
from bench.reports import charts, report
from bench.reports.figures import Figures
from bench.reports.report import Section, Spread, Target, markdown


@pytest.mark.parametrize(
    ("measured", "at_most", "verdict"),
    [
        (1.99, False, "missed"),
        (2.0, False, "met"),
        (2.0, True, "met"),
        (2.01, True, "missed"),
        (Spread.of([1.0, 1.9, 9.0]), False, "missed"),
        (float("nan"), False, "missed"),
        (float("nan"), True, "missed"),
    ],
)
def test_a_target_is_met_up_to_its_bound(measured, at_most, verdict):
    target = Target("tabular", "ratio", measured, 2, at_most)
    assert target.verdict == verdict
    assert f"| {verdict}" in markdown(Section("Title", {}, targets=[target]))


def passes(own_seconds, ceiling_seconds):
    return {
        "fastcass": [Pass(1000, seconds, 1.0) for seconds in own_seconds],
        "ceiling": [Pass(1000, seconds, 0.5) for seconds in ceiling_seconds],
        "cassandra-driver": [Pass(100, 9.0, 1.2)] * 3,
    }


def test_ratios_are_taken_within_rounds_and_per_row():
    # The two clients have the same median, but fastcass lost four rounds of five.
    share, saving, *_ = targets("tabular", passes([2, 3, 4, 5, 1], [1, 2, 3, 4, 5]))
    assert (share.measured.median, share.verdict) == (pytest.approx(0.75), "missed")
    assert (saving.measured.median, saving.verdict) == (pytest.approx(12), "met")


def test_the_share_of_the_ceiling_is_not_judged_on_few_rounds():
    share, *_ = targets("tabular", passes([1] * 4, [1] * 4))
    assert share.verdict == "not judged: needs 5 rounds"


@pytest.mark.parametrize(("table", "verdict"), [("tabular", "met"), ("list", "missed")])
def test_the_lead_is_over_the_closest_peer_and_never_over_the_ceiling(table, verdict):
    timed = passes([2] * 3, [1] * 3) | {
        "fast": [Pass(1000, 3.0, 5.0)] * 3,
        "lean": [Pass(1000, 9.0, 0.8)] * 3,
    }
    *_, rate, cpu = targets(table, timed)
    assert rate.figure.endswith("(fast)")
    assert (rate.measured.median, rate.verdict) == (pytest.approx(1.5), verdict)
    assert cpu.figure.endswith("(lean)")
    assert (cpu.measured.median, cpu.verdict) == (pytest.approx(0.8), "missed")


@pytest.mark.parametrize(
    ("table", "verdicts"),
    [
        ("tabular", {"arrays in memory": "missed", "Parquet": "missed"}),
        ("blob3k", {"Parquet": "met"}),
    ],
)
def test_the_warm_cache_is_held_to_more_on_narrow_rows(table, verdicts):
    seconds = {cached.WARM: 1.0, cached.PARQUET: 1.29, cached.IN_MEMORY: 0.99}
    found = cached.targets(table, {name: [Pass(10, each, 1)] for name, each in seconds.items()})
    assert {each.figure.partition("over ")[2]: each.verdict for each in found} == verdicts


@pytest.mark.parametrize(
    ("receiver_seconds", "is_pinned", "verdict"),
    [(0.61, True, "met"), (0.59, True, "missed"), (0.61, False, "not judged")],
)
def test_replay_is_held_to_the_receiver_on_one_core(receiver_seconds, is_pinned, verdict):
    timed = {replay.OURS: [Pass(10, 1, 1)], replay.RECEIVER: [Pass(10, receiver_seconds, 1)]}
    (share,) = replay.targets(WORKLOADS["vector"], timed, is_pinned)
    assert share.verdict.startswith(verdict)


def test_saved_results_give_the_same_tables_and_charts(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_RESULTS", tmp_path)
    timed = passes([2, 4, 5], [1, 2, 3])
    section = Section("Title", {}, targets=targets("list", timed))
    section.targets += targets("series", {}, missing=["broken"])
    for name, each in timed.items():
        section.rows.append(Figures(each, Training(0.1, None), None).row("list", name, 100))
    section.absent.append({"Table": "list", "Client": "broken", "Reason": "It has no wheel."})
    saved = report.save({"cached": section}, datetime.now(UTC))
    result = CliRunner().invoke(charts.main, [str(saved), "--into", str(tmp_path)])
    assert markdown(section) in result.output
    chart = (tmp_path / "cached-rate.svg").read_text()
    assert all(f">{text}<" in chart for text in ("fastcass", "250", "broken", "cannot run"))
