"""`gpulens jobs` with filters, `jobs show` and `jobs import`."""

from datetime import UTC, datetime, timedelta

import pytest

from support.results import at, commit, finding, table

NOON = 1_772_366_400
HEADER = "JobID|JobIDRaw|JobName|User|State|Submit|Start|End|Elapsed|NodeList|AllocTRES|MaxRSS\n"
TIMES, TRES = "2026-03-01T12:00:00|2026-03-01T12:01:00", "n1|cpu=8,gres/gpu=2|1G"
RUNNING = f"7_2|9|train|ada|RUNNING|{TIMES}|Unknown|00:10:00|{TRES}\n"
DONE = f"7_2|9|train|ada|COMPLETED|{TIMES}|2026-03-01T13:01:00|01:00:00|{TRES}\n"
LIVE = {"id": f"lab/slurm-9-{NOON}", "run_id": f"slurm-9-{NOON}", "cluster": "lab", "job_id": "7_2"}
LIVE |= {"job": "train", "user": "ada", "submitted": at(0), "start": at(60), "revision": 2**61}


@pytest.fixture
def imports(cli, tmp_path):
    def run(content, *flags, how=cli.json):
        (tmp_path / "sacct.txt").write_text(content)
        return how("jobs", "import", str(tmp_path / "sacct.txt"), *flags)

    return run


def test_filters_and_order(store, cli):
    runs = [
        {"id": "done", "state": "failed", "start": at(90), "end": at(100), "user": "ada", "account": "a"},
        {"id": "waits", "state": "queued", "submitted": at(500), "user": "ada", "job_id": "3"},
        {"id": "runs", "state": "running", "start": at(0), "namespace": "ml", "cluster": "b"},
        {"id": "unscheduled", "start": at(-10)},
    ]
    commit(store, jobs=table("jobs", [run | {"revision": 1} for run in runs]))

    def listed(flags=""):
        return " ".join(run["id"] for run in cli.json("jobs", *flags.split()))

    assert listed() == "runs unscheduled waits done"
    assert (listed("--user ada"), listed("--account a"), listed("--limit 1")) == (
        "waits done",
        "done",
        "runs",
    )
    assert listed("--namespace ml") == listed("--cluster b") == "runs"
    assert listed("--state running --state PENDING") == listed("--since 1d") == "runs unscheduled waits"
    assert listed("--state ended") == "done"
    assert cli("jobs").splitlines()[3].split() == ["3", "-", "ada", "queued", *"-----"]
    assert "The filters hide 4" in cli("jobs", "--user", "nobody")
    assert "'runing' is not a job's state" in cli.refused("jobs", "--state", "runing")
    assert "waiting for" in cli("jobs", "show", "3")


def test_show_explains_a_run_by_any_of_its_names(store, cli):
    profile = {"gpus": 2, "gpus_used": 1, "bottleneck": "io", "lost_gpu_seconds": 7200.0, "findings": ["f"]}
    earlier = LIVE | {"id": "lab/old", "run_id": "old", "job_id": "1", "start": at(-900), "end": at(-800)}
    commit(
        store,
        jobs=table("jobs", [LIVE | profile | {"account": "a\x1b[2J"}, earlier]),
        findings=table("findings", [finding("f"), finding("another")]),
    )
    for name in (LIVE["id"], LIVE["run_id"], "7_2", "7", "9", "train"):
        shown = cli.json("jobs", "show", name)
        assert (shown["job"]["id"], [each["id"] for each in shown["findings"]]) == (LIVE["id"], ["f"])
    text = cli("jobs", "show", "train")
    for said in (
        "1 did real work",
        "io: its GPUs waited for storage",
        "2.0 GPU-hours, to 1 finding",
        "2 runs",
    ):
        assert said in text
    assert r"a\x1b[2J" in text
    assert "No job in the store" in cli.refused("jobs", "show", "8")


def test_repeated_and_overlapping_imports_change_nothing(store, cli, imports):
    assert imports(HEADER + RUNNING)["new"] == 1
    assert imports(HEADER + DONE + RUNNING)["updated"] == 1
    files, before = store.files("jobs"), cli.json("jobs")
    for content in (
        HEADER + DONE,
        HEADER + RUNNING,
        (HEADER + DONE).replace("|JobIDRaw", "").replace("|9|", "|"),
    ):
        assert "0 new, 0 updated, 1 unchanged" in imports(content, how=cli)
    assert store.files("jobs") == files
    assert [(run["state"], run["wait_s"], run["gpu_allocated_s"], run["imported"]) for run in before] == [
        ("completed", 60, 7200, True)
    ]


def test_an_import_keeps_what_was_measured_live(store, cli, imports):
    measured = {"gpu_time_s": 7000.0, "host_memory_peak_bytes": 5, "findings": ["f"], "imported": False}
    commit(
        store, jobs=table("jobs", [LIVE | measured | {"state": "ended", "end": at(3500), "run_s": 3440.0}])
    )
    assert [imports(HEADER + DONE)["updated"] for _ in range(2)] == [1, 0]
    (run,) = cli.json("jobs")
    assert {name: run[name] for name in measured} == measured
    assert (run["id"], run["state"], run["run_s"], run["cpus"]) == (LIVE["id"], "completed", 3600, 8)
    assert "differ by 60 min" in imports(HEADER + DONE, "--timezone", "Europe/Berlin", how=cli.refused)


def test_history_goes_to_the_cluster_in_which_its_runs_were_watched(store, cli, imports):
    def history(*lines):
        return "Cluster|" + HEADER + "".join(f"alps|{line}" for line in lines)

    commit(store, jobs=table("jobs", [LIVE | {"imported": False}]))
    joined = imports(history(DONE.replace("7_2|9", "5|5"), DONE), "--timezone", "UTC")
    assert (joined["new"], joined["clusters"], joined["notices"]) == (1, ["lab"], [])
    (notice,) = imports(history(DONE.replace("7_2|9", "4|4")), "--timezone", "UTC")["notices"]
    assert "the same `cluster` (alps)" in notice


def test_a_running_job_has_run_until_now_unless_its_row_is_left_over(store, cli):
    now = datetime.now(UTC)
    runs = {"fresh": (600, False), "old": (7200, False), "imported": (600, True)}
    rows = [
        {"id": name, "job": name, "start": now - timedelta(seconds=age_s), "imported": imported}
        | {"state": "running", "run_s": 30.0, "revision": 1}
        for name, (age_s, imported) in runs.items()
    ]
    commit(store, jobs=table("jobs", rows))
    lines = {line.split()[0]: line for line in cli("jobs").splitlines()}
    assert [("30 s" in lines[name], "was running" in lines[name]) for name in runs] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    assert " min so far" in cli("jobs", "show", "fresh")


def test_naming_the_zone_puts_an_earlier_import_right(cli, imports):
    assert "taken as UTC" in imports(HEADER + DONE)["notices"][0]
    assert [imports(HEADER + DONE, "--timezone", "Asia/Tokyo")["updated"] for _ in range(2)] == [1, 0]
    assert [run["start"] for run in cli.json("jobs")] == ["2026-03-01T03:01:00Z"]
    assert "--timezone" in imports(HEADER + DONE, how=cli.refused)


def test_one_bad_file_imports_nothing(store, cli, imports):
    assert "Cannot read no-such-file" in imports(HEADER + DONE, "no-such-file", how=cli.refused)
    assert store.files("jobs") == []


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("groningen.txt", (100, 9, 14)),
        ("22.05.json", (1, 1, 16)),
        ("23.11.json", (1, 1, 2)),
        ("all-fields.txt", (0, 0, 0)),
    ],
)
def test_real_accounting(cli, corpus, name, counts):
    result = cli.json("jobs", "import", str(corpus / "formats" / f"sacct-{name}"))
    gpus = [run["gpus"] for run in cli.json("jobs")]
    assert (result["jobs"], result["gpu_jobs"], result["gpus"], result["rejected"]) == (*counts, 0)
    assert (len(gpus), sum(map(bool, gpus)), sum(filter(None, gpus))) == counts
