"""Reading sacct's output."""

import gzip
import json
import random
from datetime import UTC
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gpulens_core.errors import UserError
from gpulens_core.scheduling import SchedulerJob
from gpulens_producers.slurm.sacct import COMMAND, read_sacct

GIB, NOON = 2**30, 1_772_366_400
JOB = {
    **{"JobID": "7_2", "JobIDRaw": "9", "JobName": "train", "User": "ada", "State": "CANCELLED by 1000"},
    **{"Submit": "2026-03-01T12:00:00", "Start": "2026-03-01T12:01:00", "End": "2026-03-01T13:01:00"},
    **{"Timelimit": "1-00:00:00", "NodeList": "n[1-2]", "NNodes": "2", "TotalCPU": "02:00:00", "Comment": ""},
    **{"AllocTRES": "cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G,mem=64G,node=2"},
    **{"MaxRSS": "", "TRESUsageInTot": ""},
}
STEP = JOB | {"JobID": "7_2.0", "JobIDRaw": "9.0", "MaxRSS": "1048576K", "TRESUsageInTot": "cpu=01:00,mem=6G"}
EXPECTED = SchedulerJob(
    **{"scheduler": "slurm", "run_id": f"slurm-9-{NOON}", "job_id": "7_2", "job": "train", "user": "ada"},
    **{"state": "cancelled", "submitted": NOON * 10**6, "start": (NOON + 60) * 10**6},
    **{"end": (NOON + 3660) * 10**6, "time_limit_s": 86_400, "nodes": ("n1", "n2"), "node_count": 2},
    **{"gpus": 4, "gpu_model": "a100", "cpus": 8, "memory_bytes": 64 * GIB},
    **{"cpu_time_s": 7200, "host_memory_peak_bytes": 3 * GIB},
)


def text(*rows, delimiter="|", end="", fields=JOB):
    lines = [fields, *([row[name] for name in fields] for row in rows)]
    return "".join(delimiter.join(line) + end + "\n" for line in lines)


@pytest.fixture
def read(tmp_path):
    def read(content, zone=UTC):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sacct(tmp_path / "f", "f", zone)

    return read


def jobs(accounts):
    return [record.job for record in accounts.records]


@pytest.mark.parametrize("delimiter", ["|", "\t", ";", "☃", "|#", "^|^", " | "])
def test_any_delimiter_and_order_even_with_the_delimiter_in_a_name(read, delimiter):
    chance = random.Random(delimiter)
    for end in ("", delimiter) * 5:
        fields = chance.sample([name for name in JOB if name != "Comment"], len(JOB) - 1)
        name = delimiter.join(chance.choices(["a", "7", '"', "COMPLETED"], k=chance.randrange(1, 4)))
        found = read(
            text(JOB | {"JobName": f"x{name}"}, JOB, STEP, delimiter=delimiter, end=end, fields=fields)
        )
        assert (jobs(found)[0].job, jobs(found)[1], found.rejected) == (f"x{name}", EXPECTED, [])


def test_a_delimiter_goes_to_the_free_text_that_leaves_the_other_fields_whole(read):
    (job,) = jobs(read(text(JOB | {"Comment": "a|b"})))
    assert (job.job, job.user) == ("train", "ada")


def test_a_name_may_span_lines_and_a_bad_line_costs_only_itself(read):
    rows = text(JOB | {"JobName": "two\nlines"}, JOB | {"Start": "yesterday"}, STEP) + "8|8|cut\n"
    found = read(f"$ sacct -P\n{rows}{text(JOB, STEP, fields=list(JOB)[::-1])}")
    assert [job.job for job in jobs(found)] == ["two\nlines", "train"]
    assert [each.split(":")[0] for each in found.rejected] == ["line 5", "line 7"]
    assert (jobs(found)[1], found.stray_steps) == (EXPECTED, 1)


@pytest.mark.parametrize(
    "encode", [lambda data: gzip.compress(data.encode()), lambda data: data.encode("utf-16")]
)
def test_packed_or_saved_on_windows(read, encode):
    assert jobs(read(encode(text(JOB, STEP).replace("\n", "\r\n")))) == [EXPECTED]


def test_times_are_in_the_zone_given_unless_they_say_otherwise(read):
    berlin = ZoneInfo("Europe/Berlin")
    rows = [JOB, JOB | {"Submit": str(NOON)}, JOB | {"Submit": "2026-03-01T12:00:00Z"}]
    assert [job.submitted // 10**6 for job in jobs(read(text(*rows), berlin))] == [NOON - 3600, NOON, NOON]
    autumn = JOB | {"Start": "2026-10-25T02:50:00", "End": "2026-10-25T02:10:00", "Elapsed": "00:20:00"}
    (job,) = jobs(read(text(autumn, fields=autumn), berlin))
    assert job.end - job.start == 1200 * 10**6


def test_a_job_that_never_started_has_no_start_and_no_gpus(read):
    waiting = JOB | {"NodeList": "None assigned", "AllocTRES": "", "ReqMem": "2Gc", "ReqCPUS": "4"}
    rows = [waiting | {"State": "PENDING", "End": "Unknown"}, waiting | {"Start": JOB["End"]}]
    assert [(j.state, j.start, j.gpus, j.memory_bytes) for j in jobs(read(text(*rows, fields=waiting)))] == [
        ("queued", None, None, 8 * GIB),
        ("cancelled", None, None, 8 * GIB),
    ]


@pytest.mark.parametrize("wrapped", [False, True])
def test_json_of_old_and_new_versions(read, wrapped):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0} if wrapped else value

    def tres(**counts):
        return [{"type": name, "name": None, "count": count} for name, count in counts.items()]

    gpus = [{"type": "gres", "name": name, "count": 4} for name in ("gpu", "gpu:a100")]
    used = {"max": tres(mem=GIB), "total": tres(mem=6 * GIB)}
    job = {
        **{"job_id": 9, "array": {"job_id": 7, "task_id": number(2)}, "name": "train", "user": "ada"},
        "state": {"current": ["CANCELLED"] if wrapped else "CANCELLED", "reason": "None"},
        "time": {"submission": NOON, "start": NOON + 60, "end": NOON + 3660, "limit": number(1440)},
        "nodes": "n[1-2]",
        "tres": {"allocated": [*tres(cpu=8, mem=65_536, energy=-2, node=2), *gpus]},
        "steps": [{"time": {"total": {"seconds": 7200}}, "nodes": {"count": 2}, "tres": {"requested": used}}],
    }
    found = read(json.dumps({"jobs": [job, {"job_id": 1}, None, job | {"state": 7}]}))
    assert (jobs(found), len(found.rejected)) == ([EXPECTED], 3)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("JobID   JobName  Partition   State ExitCode\n------- -------- ---\n", "Add --parsable2"),
        ("JobID|JobName|State|ExitCode\n1|a|FAILED|1:0\n", "lacks the fields Submit, Start, End"),
        (text(JOB).partition("\n")[2], "no header line"),
        ("", "no header line"),
        (text(JOB, delimiter=","), "delimiter is a comma"),
        (text(JOB | {"Submit": "01/02/2026 12:00"}), "line 2: '01/02/2026 12:00' is not a time"),
        ('{"jobs": [{"job_id"', "not the whole output of sacct --json"),
    ],
)
def test_what_cannot_be_read_says_why_and_how_to_make_a_better_file(read, content, reason):
    with pytest.raises(UserError, match=f"(?s){reason}.*sacct -a -D -P"):
        read(content)


def test_the_manual_gives_the_command_that_messages_do():
    manual = (Path(__file__).parents[2] / "docs/jobs.md").read_text(encoding="utf-8")
    assert COMMAND in manual.replace("\\\n  ", "")


@pytest.mark.parametrize(("tasks", "peak"), [("31", (16 + 1) * GIB), ("", None)])
def test_one_tasks_memory_is_not_taken_for_its_nodes(read, tasks, peak):
    job, step = JOB | {"NTasks": ""}, STEP | {"TRESUsageInTot": "", "NTasks": tasks}
    batch = step | {"JobID": "7_2.batch", "NTasks": ""}
    found = jobs(read(text(job, batch, step, job, batch, fields=job)))
    assert [each.host_memory_peak_bytes for each in found] == [peak, GIB]


@pytest.mark.parametrize(
    ("steps", "peak_gib"),
    [
        ([("n1", 1, 30, 10), ("n1", 2, 31, 10), ("n1", 30, 40, 5)], 20),
        ([("n1", 1, 30, 10), ("n1", 30, 50, 12)], 12),
        ([("n1", 1, 30, 10), ("n2", 1, 30, 12)], 12),
        ([("n1", 1, 30, 20), ("n1", 1, 30, 20)], 32),  # all that it had there
        ([("n1", 1, 30, 40), ("n1", 1, 30, 1)], 40),
    ],
)
def test_steps_that_run_side_by_side_on_a_node_add_up(read, steps, peak_gib):
    rows, objects = [], []
    for number, (node, first_min, last_min, gib) in enumerate(steps):
        start, end = NOON + 60 * first_min, NOON + 60 * last_min
        place = {"JobID": f"7_2.{number}", "NodeList": node, "NNodes": "1", "TRESUsageInTot": f"mem={gib}G"}
        rows.append(STEP | place | {"Start": str(start), "End": str(end)})
        used = {"requested": {"total": [{"type": "mem", "count": gib * GIB}]}}
        objects.append({"nodes": {"range": node}, "time": {"start": start, "end": end}, "tres": used})
    given = [{"type": "mem", "count": 65_536}, {"type": "node", "count": 2}]
    job = {"job_id": 9, "state": {"current": "FAILED"}, "time": {"submission": NOON}, "steps": objects}
    for content in (text(JOB, *rows), json.dumps({"jobs": [job | {"tres": {"allocated": given}}]})):
        assert jobs(read(content))[0].host_memory_peak_bytes == peak_gib * GIB
