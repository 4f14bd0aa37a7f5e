import random
import time

import pytest

from gpulens_core import wire
from gpulens_producers.slurm import sinfo, squeue
from gpulens_producers.slurm.notation import (
    MAX_ITEMS,
    gpus_of_gres,
    gpus_of_tres,
    parse_duration,
    parse_hostlist,
    parse_tres,
)
from support.fake_slurm import JOB


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu[08-10,7],cpu1", "gpu08 gpu09 gpu10 gpu7 cpu1"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ("None assigned", ""),
    ],
)
def test_host_lists(text, hosts):
    assert parse_hostlist(text) == tuple(hosts.split())


def test_an_absurd_host_list_is_cut_short():
    assert len(parse_hostlist("n[1-999999999999]x[1-999999999]")) == MAX_ITEMS


def test_durations():
    texts = ["4:59", "1:00:00", "14-00:00:01", "00:01.500", "UNLIMITED", "Partition_Limit", ""]
    assert list(map(parse_duration, texts)) == [299, 3600, 14 * 86_400 + 1, 1.5, None, None, None]


def test_typed_gpus_are_not_added_to_the_plain_count_and_gpu_memory_is_no_gpu():
    tres = parse_tres("cpu=8,mem=10.5G,gres/gpu=2,gres/gpu:a100=2,gres/gpumem=40G,gres/gpuutil=97")
    assert (tres["mem"], gpus_of_tres(tres)) == (10.5 * 2**30, (2, "a100"))
    assert parse_tres("mem=512")["mem"] == 2**29


@pytest.mark.parametrize(
    ("text", "gpus", "indexes"),
    [
        *((text, (2, None), set()) for text in ("gres:gpu:2", "gres/gpu:2", "gres/gpu=2", "gpu:2(S:0,1)")),
        ("gres/gpu:h100", (1, "h100"), set()),
        ("gpu:2080:4", (4, "2080"), set()),
        ("gpu:(null):3(IDX:0,2-3),mps:0", (3, None), {0, 2, 3}),
        ("gpu:a100:0(IDX:N/A),gpu:1g.10gb:1(IDX:5),nic:1(IDX:0)", (1, "1g.10gb,a100"), {5}),
        ("gpu:a:0(IDX:N/A),shard:a:11(0/10,10/10,1/10)", (0, "a"), {1, 2}),
        *((text, (0, None), set()) for text in ("N/A", "(null)", "")),
    ],
)
def test_generic_resources_as_each_version_spells_them(text, gpus, indexes):
    assert (gpus_of_gres(text), sinfo.gpu_indexes(text)) == (gpus, indexes)


def job(**fields):
    return squeue.parse_job(dict.fromkeys(squeue.FIELDS, "N/A") | JOB | {"JobID": "7"} | fields)


def test_what_was_given_counts_before_what_was_asked():
    asked = {"tres-alloc": "cpu=8,node=3", "tres-per-node": "gres/gpu:a100:2"}
    assert (job(**asked).job.gpus, job(**asked).job.gpu_model) == (6, "a100")
    assert job(**asked | {"tres-alloc": "node=3,gres/gpu=24"}).job.gpus == 24


def test_a_job_has_no_start_while_it_waits_and_no_end_while_it_runs():
    states = ["PENDING", "REQUEUE_HOLD", "COMPLETING", "SUSPENDED", "OUT_OF_MEMORY"]
    jobs = [job(State=state, EndTime="1700009999").job for state in states]
    assert [(each.state, bool(each.start), bool(each.end)) for each in jobs] == [
        *[("queued", False, False)] * 2,
        ("running", True, False),
        ("suspended", True, False),
        ("out_of_memory", True, True),
    ]


def test_a_completing_job_whose_end_lies_ahead_was_requeued():
    ends = ["NONE", str(int(time.time()) + 3600), "1700009999"]
    assert [job(State="COMPLETING", EndTime=end).is_between_runs for end in ends] == [True, True, False]


def test_whatever_slurm_prints_makes_a_roster_that_can_be_read():
    chance = random.Random(3)
    words = [
        "gpu",
        "gres/gpu",
        "mem",
        "node",
        "cpu",
        "IDX",
        "9" * 18,
        "9" * 40,
        "7",
        "P",
        "٣",
        "x" * 1100,
        *":=,-/()[].\n",
    ]

    def garbled(row):
        return row | {
            name: "".join(chance.choices(words, k=chance.randrange(7)))
            for name in chance.sample(list(row), 5)
        }

    sound = dict.fromkeys(squeue.FIELDS, "N/A") | JOB | {"JobID": "7"}
    jobs = [listed.job for _ in range(1500) if (listed := squeue.parse_job(garbled(sound)))]
    nodes = [sinfo.parse_node([garbled(dict.fromkeys(sinfo.FIELDS, "1"))]) for _ in range(1500)]
    roster = wire.Roster("lab", 0, jobs, nodes)
    assert len(jobs) > 500
    assert wire.decode(wire.encode(roster)) == roster
