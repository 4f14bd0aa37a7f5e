import os
import sys
from datetime import UTC, datetime

import pytest

from gpulens_core.findings import figures, place
from gpulens_core.freshness import freshness
from support.results import HOSTILE, T0, at, commit, features, finding, table
from support.tidying import put


@pytest.fixture
def filled(store):
    rows = [
        finding("ended", severity="critical", end=at(900), lost_gpu_seconds=9000.0),
        finding("cheap", lost_gpu_seconds=5.0, simulated=True),
        finding("uncosted"),
        finding("costly", lost_gpu_seconds=7200.0, job="train", user="u1"),
        finding("minor", severity="info", kind="gpu_starvation", lost_gpu_seconds=1e6),
        finding("xid", severity="critical", kind="hardware_fault"),
    ]
    commit(store, findings=table("findings", rows), features=features([0, 10]))


def ids(findings):
    return [each["id"] for each in findings]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], ["xid", "costly", "cheap", "uncosted", "minor", "ended"]),
        (["--open", "--severity", "warning"], ["xid", "costly", "cheap", "uncosted"]),
        (["--severity", "critical"], ["xid", "ended"]),
        (["--kind", "hardware_fault", "--kind", "gpu_starvation"], ["xid", "minor"]),
        (["--kind", "io_contention"], []),
        (["--severity", "critical", "--since", "2026-03-01T12:15"], ["xid", "ended"]),
        (["--severity", "critical", "--since", "2026-03-01T13:15:01+01:00"], ["xid"]),
        (["--severity", "critical", "--since", "1h"], ["xid"]),
        (["--severity", "critical", "--since", "36500d"], ["xid", "ended"]),
    ],
)
def test_open_and_worst_come_first_under_any_filter(filled, cli, filters, expected):
    assert ids(cli.json("findings", *filters)) == expected


def test_json_has_rfc_3339_times_and_evidence_as_an_object(filled, cli):
    (shown,) = cli.json("findings", "ended")
    assert (shown["start"], shown["end"]) == ("2026-03-01T12:10:00Z", "2026-03-01T12:15:00Z")
    assert shown["evidence"] == {"temperature_c": 87.04, "inferred": True}
    assert shown.keys() == finding("x").keys() - {"revision"}


def test_one_finding_shows_its_evidence(filled, cli):
    assert cli("findings", "costly").splitlines() == [
        "WARNING  thermal_throttling  costly",
        "  Summary of costly.",
        "  Where  n1, GPU 0",
        "  Job    train, user u1",
        "  When   since 2026-03-01 12:10:00 UTC, still open",
        "  Cost   2.0 GPU-hours",
        "  Next   Check the fans.",
        "  Help   gpulens findings --runbook thermal_throttling",
        "",
        "Evidence",
        "  temperature_c  87 °C",
        "  inferred       yes",
    ]


def test_the_list_marks_what_is_simulated_and_counts_what_is_hidden(filled, cli):
    shown = cli("findings", "--open")
    assert [line for line in shown.splitlines() if "simulated" in line] == [
        "WARNING  thermal_throttling  cheap  (simulated)"
    ]
    assert "5 findings (5 open): 1 critical, 3 warning, 1 info. The filters hide 1." in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kind", "thermal"], "thermal_throttling"),
        (["--severity", "bad"], "critical"),
        (["--since", "yesterday"], "such as 30m"),
        (["--since", "9" * 30 + "d"], "not a time"),
        (["--since", "0001-01-01T00:00+05:00"], "not a time"),
        (["nobody"], "No finding"),
        (["xid", "--open"], "not both"),
    ],
)
def test_bad_input_is_refused(filled, cli, arguments, cause):
    assert cause in cli.refused("findings", *arguments)


def test_a_damaged_file_is_named_and_left_out(filled, store, cli, caplog):
    damaged = store.files("findings")[0]
    damaged.write_bytes(b"not Parquet")
    cli("findings")
    assert f"{damaged} is damaged" in caplog.text
    assert cli.json("query", "FROM findings") == []


def test_names_stay_text(store, cli):
    fields = dict.fromkeys(("job", "node", "user", "summary", "action"), HOSTILE + "\nforged")
    commit(store, findings=table("findings", [finding("a", **fields)]))
    shown = cli("findings")
    assert "\x1b" not in shown
    assert shown.count(r"[red]x[/red] \x1b[2J\nforged") == 5
    assert cli.json("findings")[0]["job"] == HOSTILE + "\nforged"


def test_a_terminal_wraps_and_a_pipe_does_not(store, cli, monkeypatch):
    summary = " ".join(["word"] * 60)
    commit(store, findings=table("findings", [finding("a", summary=summary)]), features=features([0]))
    monkeypatch.setenv("COLUMNS", "80")
    assert summary in cli("findings")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = cli("findings")
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.count("word") == 60


def test_an_empty_store_claims_no_health(cli):
    shown = cli("findings")
    assert "No findings.\nThe store holds no measurements" in shown
    assert "gpulens up --demo" in shown
    assert cli.json("findings") == []


def test_no_findings_comes_with_the_age_of_the_data(store, cli):
    commit(store, features=features([0]))
    assert "Nothing is known of the time since" in cli("findings")
    commit(store, features=features([(datetime.now(UTC) - T0).total_seconds()]))
    assert cli("findings").endswith(" s ago), from 1 GPU on 1 node.\n")


def test_freshness_counts_real_and_simulated_apart_across_midnight(store):
    midnight = 12 * 3600
    commit(store, features=features([midnight - 10], "laptop", gpu=None))
    commit(store, features=features([0], "gone"))
    for gpu in (0, 1):
        commit(store, features=features([midnight, midnight + 10], "sim", gpu, simulated=True))
    assert str(freshness(store, at(midnight + 40))) == (
        "Newest data: 2026-03-02 00:00:10 UTC (30 s ago), "
        "from 1 node with no GPU readings and 2 GPUs on 1 simulated node."
    )


def test_freshness_opens_no_file_that_was_written_long_before_the_newest_data(store):
    commit(store, features=features([0]))
    (old,) = store.files("features")
    old.write_bytes(b"not Parquet")
    os.utime(old, (at(30).timestamp(),) * 2)
    commit(store, features=features([3600]))
    assert freshness(store, at(3630)).newest == at(3600)


def test_a_backlog_in_the_last_commits_hides_no_live_data(store):
    put(store, features=features([0], "live"))
    for number in (1, 2, 3):
        put(store, stored=10 * number, features=features([60 * number - 7200], "behind"))
    fresh = freshness(store, at(40))
    assert (fresh.newest, fresh.stale) == (T0, False)


def test_importing_an_old_log_hides_no_live_data(store):
    commit(store, features=features([3600], "live"))
    commit(store, features=features([-1e6], "log"))
    assert freshness(store, at(3630)).nodes["node"].to_list() == ["live"]


def test_a_clock_that_runs_ahead_does_not_make_old_data_fresh(store):
    commit(store, features=features([1e7], "ahead"))
    assert "ahead of this clock" in str(freshness(store, at(3600)))
    commit(store, features=features([0]))
    fresh = freshness(store, at(3600))
    assert (fresh.newest, fresh.stale) == (T0, True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"gpu": None}, "n1"),
        ({"gpu": None, "gpus": [0, 3]}, "n1, GPUs 0, 3"),
        ({"gpu": None, "gpus": list(range(8))}, "n1, 8 GPUs"),
        ({"node": None, "nodes": ["a", "b"]}, "a, b"),
        ({"node": None, "gpu": None}, "cluster lab"),
    ],
)
def test_place(fields, expected):
    assert place(finding("a", **fields)) == expected


def test_figures_take_their_units_from_their_names():
    evidence = (
        '{"a_bytes": 3221225472, "b_s": 600, "c_pct": 7.26, "d_mhz": 1980.4, "e_w": null, "f": [79, 119]}'
    )
    shown = figures(finding("a", evidence=evidence))
    assert list(shown.values()) == ["3.0 GiB", "10 min", "7.26%", "1,980 MHz", "unknown", "79, 119"]


def test_resolving_ends_a_finding_once_and_changes_nothing_else(filled, store, cli):
    (before,) = cli.json("findings", "xid")
    started = datetime.now(UTC)
    assert cli("resolve", "xid") == "Resolved hardware_fault on n1, GPU 0.\n"
    (after,) = cli.json("findings", "xid")
    assert datetime.fromisoformat(after["end"]) >= started
    assert after | {"end": None} == before
    files = store.files("findings")
    assert "Nothing to do" in cli("resolve", "xid")
    assert store.files("findings") == files
    assert "No finding" in cli.refused("resolve", "xi")


def test_resolving_wins_over_clocks_that_run_ahead_and_can_be_done_again(store, cli):
    start = datetime(2100, 1, 1, tzinfo=UTC)
    for revision in (2**61, 2**62):
        commit(store, findings=table("findings", [finding("a", start=start, revision=revision)]))
        assert ids(cli.json("findings", "--open")) == ["a"]
        cli("resolve", "a")
        assert cli.json("findings")[0]["end"] == "2100-01-01T00:00:00Z"


def test_jobs_lists_running_and_newest_first(store, cli):
    assert "No jobs" in cli("jobs")
    assert cli.json("jobs") == []
    old = {"id": "1", "job": "old\x1b", "start": at(0), "gpus": 8, "revision": 1}
    runs = [
        old,
        old | {"end": at(7200), "utilization_pct": 91.6, "gpu_memory_peak_bytes": 2**35, "revision": 2},
        {
            "id": "2",
            "job": "new",
            "user": "u1",
            "start": at(-60),
            "gpus": 1,
            "simulated": True,
            "revision": 1,
        },
    ]
    commit(store, jobs=table("jobs", runs))
    assert cli("jobs").splitlines() == [
        "JOB      USER  GPUS  START (UTC)       RAN FOR  BUSY  PEAK MEM",
        "new *    u1       1  2026-03-01 11:59  running     -         -",
        r"old\x1b  -        8  2026-03-01 12:00    2.0 h   92%  32.0 GiB",
        "* simulated",
    ]
    assert [(run["id"], run["end"]) for run in cli.json("jobs")] == [
        ("2", None),
        ("1", "2026-03-01T14:00:00Z"),
    ]
