"""Traces, accounting and stores, read into the one form."""

import bz2
import gzip
import lzma
import tarfile
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_planner.workload import reading
from gpulens_planner.workload.description import describe
from gpulens_planner.workload.reading import read_rows, read_workload
from support.job_history import GIB, HOUR, jobs_of, node, run, watched
from support.results import commit, table

SWF = """; MaxProcs: 16
; UnixStartTime: 1767600000
; TimeZoneString: Asia/Tokyo
1 0 5 100 4 50 1024 8 200 2048 1 7 3 9 2 -1 -1 -1
2 10 -1 300 2 -1 -1 -1 200 -1 0 7 3 -1 -1 -1 -1 -1
3 20 0 0 1 -1 -1 1 200 -1 5 7 3 -1 -1 -1 -1 -1
4 30 0 10 1 -1 -1 1 -1 -1 1 7 3 -1 -1 -1 -1 -1
5 40 0 10 17 -1 -1 1 200 -1 1 7 3 -1 -1 -1 -1 -1
6 50 0 10 -1 -1 -1 -1 200 -1 1 7 3 -1 -1 -1 -1 -1
7 -1 0 10 1 -1 -1 1 200 -1 1 7 3 -1 -1 -1 -1 -1
8 60 0 10 1 -1 -1 1 200 -1 2 7 3 -1 -1 -1 -1 -1
9 70 0
"""
CSV = "submit_s,run_s,gpus,user\n0,1200.5,2,ann\n30,7200,0.5,bob\n"
SACCT = "JobID|Submit|Start|End|State|AllocTRES|Elapsed\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    ("file", "jobs", "never_started", "gpu_hours"),
    [
        ("traces/KTH-SP2.swf", 28_481, 0, 0),
        ("traces/itp.tar.gz", 69_351, 0, 1_632_719.7),
        ("traces/openb-pods.csv", 8152, 897, 51_470.7),
        ("formats/sacct-groningen.txt", 100, 10, 220.4),
    ],
)
def test_real_traces_have_their_known_totals(corpus, file, jobs, never_started, gpu_hours):
    workload = read_workload(str(corpus / file))
    found = describe(workload, with_classes=False)
    assert (found.jobs, found.never_started, round(found.gpu_hours, 1)) == (jobs, never_started, gpu_hours)
    assert len(found.clusters) == (10 if "itp" in file else 1)
    if "sacct" in file:
        assert ((workload.jobs["gpus"] > 0).sum(), workload.jobs["gpus"].sum()) == (9, 14)


@pytest.mark.parametrize(
    "content", [SWF, gzip.compress(SWF.replace("\n", "\r\n").encode("utf-8-sig"))], ids=["plain", "gz"]
)
def test_swf_is_cleaned_and_what_is_dropped_is_counted(saved, content):
    workload = read_workload(saved(content))
    columns = ("id", "run_s", "wait_s", "cpus", "cpus_used", "memory_bytes", "user", "name")
    assert workload.jobs.select(columns).rows() == [
        ("1", 100, 5, 8, 4, 16 * 2**20, "7", "9"),
        ("2", 200, None, 2, None, None, "7", None),
    ]
    assert workload.origin.isoformat() == "2026-01-05T17:00:00+09:00"
    assert workload.nodes["cpus"].to_list() == [16]
    assert workload.notes == (
        "Left out 1 row (line 12): not 18 numbers.",
        "Left out 1 row (line 11): only a part of a run.",
        "Left out 1 row (line 10): no time of submission.",
        "Left out 1 row (line 6): no run time.",
        "Left out 1 row (line 7): no requested time.",
        "Left out 1 row (line 9): no count of processors.",
        "Left out 1 row (line 8): more processors than the machine has.",
        "Cut the run time of 1 job to the time requested.",
    )


def test_a_log_with_no_requested_times_keeps_its_jobs(saved):
    workload = read_workload(saved("1 0 0 10 1 -1 -1 1 -1 -1 1 7 3 -1 -1 -1 -1 -1"))
    assert workload.jobs.select("run_s", "time_limit_s").rows() == [(10, None)]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n\r\n").encode("utf-16"),
        "Jobs, March\n\n" + CSV.replace(",", " , ") + ",,,\nsubmit_s,run_s,gpus,user\n",
        "User;Num GPU;Duration;Submission-Time\nbob;0,5;02:00:00;30\nann;2;1.200,5;0",
        'submit\truntime\tgpus\tuser\tnote\n0\t1 200.5\t2.0\tann\t"two\nlines"\n30\t7200\t.5\tbob\n',
        'submit_s,start,end,gpus,user\n0,10,"1,210.5",2,ann\n30,30,7230,0.5,bob\n',
        "submit_s;run_s;gpus;user\n0;1200,5;2,000;ann\n30;7.200;0,5;bob\n",
        'submit_s,run_s,gpus,user\n0,"1200,5",2,ann\n30,7.200,"0,5",bob\n',
        "submit_s;run_s;gpus;user\n0;1200.5;2.000;ann\n30;7,200;0.5;bob\n",
    ],
    ids=range(9),
)
def test_a_csv_as_people_save_it(saved, content):
    workload = read_workload(saved(content))
    rows = workload.jobs.select("submit_s", "run_s", "gpus", "gpu_share", "user").rows()
    assert (rows, workload.notes) == ([(0, 1200.5, 2, 1, "ann"), (30, 7200, 1, 0.5, "bob")], ())


def test_millions_in_groups_of_three(saved):
    cells = ("12\xa0537\xa0496", "12.537.496", "12,537,496", "12 537 496,0")
    workload = read_workload(saved("submit_s;run_s;gpus\n" + "".join(f"0;{cell};1\n" for cell in cells)))
    assert workload.jobs["run_s"].to_list() == [12_537_496] * 4


def test_a_bad_row_costs_only_itself(saved):
    workload = read_workload(saved(CSV + "5,soon,1,cy\n6,-1,1,cy\n7,1,1,c,y\n8,,1,cy\n9,1,n/a,cy\n"))
    assert workload.jobs["gpus"].to_list() == [2, None, 1]
    assert workload.notes == (
        "Left out 1 row (line 6): not the header's 4 fields.",
        "Left out 2 rows (first at line 4): run_s is not seconds or HH:MM:SS, but 'soon'.",
        "Left out 1 row (line 7): no run time.",
    )


def test_minus_one_is_unknown_where_a_job_can_do_without(saved):
    workload = read_workload(saved("submit_s,run_s,gpus,time_limit_s,wait_s\n0,9,2,-1,-1.0\n1,9,-1,5,0\n"))
    assert workload.jobs.select("gpus", "time_limit_s", "wait_s").rows() == [(2, None, None)]
    assert workload.notes == ("Left out 1 row (line 3): gpus is not a number from 0, but '-1'.",)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("submit_s,run_s,cpus,GPU cnt\n0,9,2,8\n", "If the column 'gpu_cnt' holds them"),
        (
            SACCT + "7|{0}0|{0}0|{0}1|COMPLETED|cpu=4|00:00:01\n".format("2026-03-01T10:00:0"),
            "No job has GPUs",
        ),
    ],
)
def test_gpus_that_may_have_been_missed_are_noted(saved, content, note):
    assert note in read_workload(saved(content)).notes[0]


def test_a_list_of_nodes_takes_the_place_of_a_traces_own_capacity(saved):
    nodes, named = saved("count,cpus\n2,32\n", "nodes.csv"), saved("cluster,count,cpus\na,2,32\n", "a.csv")
    jobs = "cluster,submit_s,run_s,cpus,cluster_cpus\na,0,9,1,16\n"

    def capacity(*sources):
        return read_workload(*sources).nodes.select("cluster", "count", "cpus").rows()

    assert capacity(saved(SWF), nodes) == capacity(saved(SWF), named) == [(None, 2, 32)]
    assert capacity(saved(jobs), nodes) == [("a", 2, 32)]
    two = saved(jobs + "b,0,9,1,8\n")
    assert capacity(two, named) == [("b", 1, 8), ("a", 2, 32)]
    with pytest.raises(UserError, match="ran in 2 clusters, such as b, so each of the nodes"):
        capacity(two, nodes)


def test_dates_are_in_the_given_zone_unless_they_name_one(saved):
    file = saved("submitted,run_s,cpus\n2026-03-01 09:00:00,1,1\n2026-03-01T01:00:00Z,1,1\n1772330400,1,1\n")
    workload = read_workload(file, zone=ZoneInfo("Asia/Tokyo"))
    assert workload.origin.isoformat() == "2026-03-01T09:00:00+09:00"
    assert workload.jobs["submit_s"].to_list() == [0, 3600, 7200]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Dear all,\n", "not the output of sacct"),
        ("\ufeff\n", "It is empty"),
        (lzma.compress(CSV.encode()), "packed with xz"),
        (bz2.compress(CSV.encode()), "packed with bzip2"),
        (b"PK\x03\x04" + CSV.encode(), "zip archive or a spreadsheet"),
        ("submit_s,gpus\n1,1\n", "It needs a time of submission"),
        ("submit_s,run_s,gpus,gpus\n1,1,1,2\n", "two columns named gpus"),
        (
            "submitted,run_s,gpus\n01/02/2026 10:00,1,1\n",
            "not seconds or 2026-03-01T14:00:00, but '01/02/2026",
        ),
        ("submitted,run_s,gpus\n46082.583333,1,1\n", "day numbers"),
        ("submitted,run_s,gpus\n1772330400000,1,1\n", "Times are in seconds"),
        ("submit_s;run_s;gpus\n1;1,500;1\n", "but '1,500'"),
        ("submit_s;run_s;gpus\n1;14.400;1\n", "but '14.400', which may have thousands or decimals"),
        ('submit_s,run_s,gpus,user\n1,1,1,"ann\n2,2,2,bob\n', "At line 2 a quotation mark is not closed"),
        (gzip.compress(CSV.encode())[:-9], "cut short"),
        (gzip.compress(b"0" * 5000), "It holds over"),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, monkeypatch, content, cause):
    monkeypatch.setattr(reading, "MAX_BYTES", 4096)
    with pytest.raises(UserError, match=cause):
        read_workload(saved(content))


def test_files_a_folder_and_an_archive_give_the_same_clusters(saved, tmp_path):
    files = [
        saved(CSV, "east.csv"),
        saved(gzip.compress(CSV.encode()), "west.csv.gz"),
        saved("MIT", "LICENSE"),
    ]
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as archive:
        for file in files:
            archive.add(file)
    for sources in (files[:2], [str(tmp_path)], [str(tmp_path / "all.tgz")]):
        assert read_workload(*sources).jobs["cluster"].to_list() == ["east", "west", "east", "west"]
    with pytest.raises(UserError, match="holds 2 files"):
        read_rows(str(tmp_path))
    with pytest.raises(UserError, match=r"has dates and .*east.csv has none"):
        read_workload(files[0], saved(SWF, "dated.swf"))


def test_pods_with_their_nodes(saved):
    header = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n"
    )
    pods = saved(header + "a,1500,1024,1,250,T4|P100,0,70,10\nb,1000,1024,0,0,,5,9,\n")
    workload = read_workload(pods, saved("sn,cpu_milli,gpu,model\nx,8000,2,T4\ny,8000,2,T4\n", "nodes.csv"))
    columns = ("id", "name", "run_s", "wait_s", "cpus", "memory_bytes", "gpu_share", "gpu_models", "cluster")
    assert workload.jobs.select(columns).rows() == [("a", None, 60, 10, 1.5, GIB, 0.25, ["T4", "P100"], None)]
    assert workload.unstarted["id"].to_list() == ["b"]
    assert workload.nodes.rows() == [(None, 2, 8, None, 2, "T4")]


def test_a_job_in_two_sacct_exports_counts_once_with_its_whole_run(saved):
    job = "7|2026-03-01T10:00:00|2026-03-01T11:00:00|{}|cpu=4,gres/gpu=2|{}\n"
    early = saved(SACCT + job.format("Unknown|RUNNING", "01:00:00"), "early.txt")
    late = saved(SACCT + job.format("2026-03-01T14:00:00|COMPLETED", "03:00:00"), "late.txt")
    workload = read_workload(late, early)
    assert workload.jobs.select("id", "wait_s", "run_s", "gpus", "cpus").rows() == [("7", 3600, 10_800, 2, 4)]
    assert workload.origin == datetime(2026, 3, 1, 10, tzinfo=UTC)


def test_a_store_gives_its_jobs_their_use_and_its_present_nodes(tmp_path):
    store = Store.create(str(tmp_path / "store"))
    used = {"gpu_memory_peak_bytes": GIB, "gpu_memory_total_bytes": 4 * GIB, "gpu_model": "NVIDIA H100"}
    waiting = run(HOUR) | {"state": "queued", "start": None, "end": None, "run_s": None}
    nodes = [
        node(0, "gone", gpus=2),
        node(0, "n1", gpus=4),
        node(HOUR, "n1", gpus=8),
        node(HOUR, "n2", gpus=8),
    ]
    commit(store, jobs=jobs_of(watched(0, 2 * HOUR, **used), waiting), nodes=table("nodes", nodes))
    workload = read_workload(str(store.root))
    assert workload.jobs.select("run_s", "gpu_memory_used_pct", "gpu_models").rows() == [(7200, 25, None)]
    assert workload.unstarted.height == 1
    assert workload.nodes.select("count", "gpus").rows() == [(2, 8)]


CELLS = st.sampled_from(
    ["", "0", "1", "2.5", "-1", "1e18", "1e-9", "inf", "x", "90000", "2026-03-01", "1:00:00"]
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(CELLS | st.just("3"), min_size=5, max_size=5), min_size=1, max_size=12))
def test_any_cells_are_described_or_refused(tmp_path_factory, rows):
    file = tmp_path_factory.mktemp("cells") / "trace.csv"
    file.write_text("\n".join(["submit_s,run_s,gpus,cpus,time_limit_s", *map(",".join, rows)]))
    with suppress(UserError):
        found = describe(read_workload(str(file)), with_classes=False)
        assert sum(band.jobs for band in found.run_times) == found.jobs <= len(rows)
