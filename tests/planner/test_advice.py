"""The rules of advice, on made-up histories."""

import random
import re

import pytest
import yaml

from gpulens_planner.advice import advise
from gpulens_planner.advice.comparison import compare
from gpulens_planner.advice.room import CpuRoom
from support.job_history import GIB, H100, HOUR, jobs_of, node, run, watched
from support.results import table

DAY = 24 * HOUR
ROOMY = CpuRoom({"lab": 16}, {})
GREEDY = {"memory_requested_bytes": 128 * GIB, "host_memory_peak_bytes": 10 * GIB, "time_limit_s": DAY}
SMALL = {"gpu_memory_peak_bytes": 6 * GIB, "sm_active_pct": 8, "sm_active_peak_pct": 10}
STARVED = {"cpus": 4, "cpu_used_cores": 3.9, "utilization_pct": 40, "bottleneck": "cpu"}


def daily(make=watched, days=range(4), **fields):
    return [make(day * DAY, **fields) for day in days]


def advice_on(*runs, room=ROOMY, **options):
    return {each.kind: each for each in advise(jobs_of(*runs), room, **options)}


def line_of(advice):
    return advice.change[0].partition("  #")[0]


def test_accounting_alone_gives_memory_time_and_cpus():
    found = advice_on(*daily(run, **GREEDY, cpu_used_cores=7.9))
    assert {kind: (line_of(each), each.saving) for kind, each in found.items()} == {
        "less_memory": ("#SBATCH --mem=14G", {"memory_gib_h": 114}),
        "time_limit": ("#SBATCH --time=01:15:00", {"reserved_h": 22.75}),
        "more_cpus": ("#SBATCH --cpus-per-gpu=16", {}),
    }
    assert found["more_cpus"].method.startswith("No estimate")


@pytest.mark.parametrize(
    ("fields", "kind", "line", "saving", "resource"),
    [
        ({"gpus": 4, "gpus_used": 1}, "fewer_gpus", "--gpus-per-node=1", {"gpu_h": 3}, {"nvidia.com/gpu": 1}),
        (
            {"gpus": 8, "node_count": 2, "gpus_used": 2},
            *("fewer_gpus", "--gpus-per-node=2", {"gpu_h": 4}, {"nvidia.com/gpu": 2}),
        ),
        (SMALL, "mig_slice", "--gres=gpu:1g.10gb:1", {"gpu_h": 0.857}, {"nvidia.com/mig-1g.10gb": 1}),
        (
            SMALL | {"gpu_memory_peak_bytes": 30 * GIB},
            *("mig_slice", "--gres=gpu:3g.40gb:1", {"gpu_h": 0.5}, {"nvidia.com/mig-3g.40gb": 1}),
        ),
        (STARVED, "more_cpus", "--cpus-per-gpu=8", {"gpu_h": 0.5}, {"cpu": 8}),
        (
            GREEDY | {"gpus": 2, "node_count": 2, "time_limit_s": None},
            *("less_memory", "--mem=14G", {"memory_gib_h": 100}, {"memory": "14Gi"}),
        ),
    ],
)
def test_a_rule_gives_its_lines_for_each_scheduler(fields, kind, line, saving, resource):
    (advice,) = advice_on(*daily(**fields)).values()
    assert (advice.kind, line_of(advice), advice.saving, advice.runs) == (kind, f"#SBATCH {line}", saving, 4)
    assert advice.method.startswith("Estimate")
    pod = advice_on(*daily(**fields, scheduler="kubernetes"))[kind]
    assert yaml.safe_load("\n".join(pod.change)) == {"resources": {"requests": resource, "limits": resource}}


NO_ADVICE = {
    "a fitting request": daily(),
    "two runs": daily(days=range(2), **GREEDY),
    "nothing measured": daily(run, gpus=8, memory_requested_bytes=128 * GIB),
    "a peak of zero": daily(run, memory_requested_bytes=128 * GIB, host_memory_peak_bytes=0),
    "barely watched": daily(gpus=4, gpus_used=1, gpu_time_s=HOUR),
    "the newest run unmeasured": [*daily(gpus=4, gpus_used=1), run(9 * DAY, gpus=4)],
    "advice already taken": [*daily(gpus=4, gpus_used=1), watched(9 * DAY)],
    "one node of two at work": daily(gpus=8, node_count=2, gpus_used=4),
    "a context and no work": daily(gpus_used=0),
    "bursts that fill the card": daily(**SMALL, utilization_pct=10),
    "no figure for the SMs": daily(**SMALL | {"sm_active_pct": None, "sm_active_peak_pct": None}),
    "a card without MIG": daily(**SMALL, gpu_model="NVIDIA L40S"),
    "a slice already": daily(**SMALL, gpu_model=f"{H100} MIG 3g.40gb", power_peak_w=100),
    "CPUs to spare": daily(**STARVED | {"cpu_used_cores": 2}),
    "all the node's CPUs": daily(**STARVED | {"cpus": 16, "cpu_used_cores": 16}),
    "a job that needs its page cache": daily(**GREEDY | {"time_limit_s": None}, bottleneck="io"),
    "a recent OOM kill": [
        *daily(**GREEDY | {"time_limit_s": None}),
        watched(9 * DAY, state="out_of_memory", memory_requested_bytes=128 * GIB),
    ],
    "a run that hung": [*daily(time_limit_s=DAY), watched(9 * DAY, DAY, time_limit_s=DAY, state="timeout")],
    "three users": [watched(day * DAY, user=user, **GREEDY) for day, user in enumerate("abc")],
    **{state: daily(**GREEDY, state=state) for state in ("failed", "timeout", "cancelled", "ended")},
    **{
        name: daily(**GREEDY, job=name)
        for name in (
            None,
            "bash",
            "interactive",
            "wrap",
            "Run_2.sh",
            "/usr/bin/python3.11",
            "sys/dashboard/x",
        )
    },
}


@pytest.mark.parametrize("case", NO_ADVICE)
def test_no_advice_for(case):
    assert advice_on(*NO_ADVICE[case]) == {}


def test_a_job_that_never_opens_its_gpu_needs_none():
    (advice,) = advice_on(*daily(gpus_used=0, gpu_memory_peak_bytes=3 * 2**20)).values()
    assert (advice.summary[:14], advice.saving) == ("Ask for no GPU", {"gpu_h": 1})
    assert line_of(advice_on(*daily(gpus=4, gpus_used=0))["fewer_gpus"]) == "#SBATCH --gpus-per-node=1"


def test_a_limit_that_cuts_ordinary_runs_off_is_raised():
    limit = {"time_limit_s": 20 * HOUR, "gpus": 2}
    runs = [*daily(run, run_s=19 * HOUR, **limit), run(9 * DAY, 20 * HOUR, state="timeout", **limit)]
    advice = advice_on(*runs)["time_limit"]
    assert (line_of(advice), advice.saving) == ("#SBATCH --time=1-06:00:00", {"gpu_h": 8})


def test_a_shorter_limit_leaves_room_for_all_the_runs_of_a_requeued_job():
    pieces = [
        run(day * DAY + piece * 3 * HOUR, 2 * HOUR, job_id=str(day), state=state, time_limit_s=DAY)
        for day in range(3)
        for piece, state in enumerate(["preempted", "ended", "completed"])
    ]
    advice = advice_on(*pieces)["time_limit"]
    assert (advice.evidence["longest_s"], line_of(advice)) == (6 * HOUR, "#SBATCH --time=10:00:00")


def test_a_kubernetes_deadline_leaves_room_for_the_wait():
    advice = advice_on(*daily(scheduler="kubernetes", time_limit_s=DAY, wait_s=3 * HOUR))["time_limit"]
    assert advice.change == [f"activeDeadlineSeconds: {5 * HOUR}"]


def test_a_cap_saves_energy_only_where_runs_have_shown_it():
    unreached = advice_on(*daily(gpus=2, power_peak_w=450))["power_cap"]
    assert (unreached.evidence["cap_w"], unreached.saving) == (500, {"power_budget_w": 400})
    capped = {"days": range(-3, 0), "power_limit_w": 500, "energy_j": 400 * HOUR}
    tried = advice_on(*daily(**capped), *daily())["power_cap"]
    assert (tried.evidence["cap_w"], tried.saving) == (500, {"energy_kwh": 0.1})
    assert advice_on(*daily(**capped, run_s=HOUR + 60), *daily()) == {}


def test_more_cpus_are_no_more_than_a_node_is_known_to_have():
    runs = daily(**STARVED | {"gpus": 4, "cpus": 32, "cpu_used_cores": 31})
    jobs = jobs_of(*runs, run(0, job="other", cpus=48), run(0, job="other", cpus=256, partition="fat"))

    def advised(*nodes):
        return [line_of(each) for each in advise(jobs, CpuRoom.of(jobs.lazy(), table("nodes", nodes).lazy()))]

    assert advised() == ["#SBATCH --cpus-per-gpu=12"]
    assert advised(node(0, "a", cpus=80), node(0, "b", cpus=128)) == ["#SBATCH --cpus-per-gpu=10"]


def test_a_run_is_slower_only_than_steady_runs_of_its_kind():
    slow = watched(9 * DAY, 1.5 * HOUR, gpus=2, job_id="77", lost_gpu_seconds=HOUR)
    earlier = daily(gpus=2)
    advice = advice_on(*earlier, slow)["slower_run"]
    assert advice.summary == (
        "Run 77 took 1.5 h, 50% longer than the usual 60 min. Its findings account for 1.0 GPU-hours."
    )
    assert advice.saving == {"gpu_h": 1}
    assert "so far" in advice_on(*earlier, slow | {"end": None, "state": "running"})["slower_run"].summary
    later = watched(10 * DAY, gpus=2)
    assert advice_on(*earlier, slow, later) == {}
    assert advice_on(*earlier, slow, later, run_id=slow["id"]) == {"slower_run": advice}
    assert advice_on(*earlier, slow | {"gpu_model": "Tesla V100"}) == {}
    assert advice_on(*earlier, watched(5 * DAY, HOUR / 2, gpus=2), slow) == {}


def random_history(chance, name):
    """Mostly alike, with odd runs of every outcome and unknown figures."""
    usual = {
        "gpus_used": chance.choice([0, 1, 1, 2]),
        "gpu_memory_peak_bytes": chance.choice([0, 4, 15, 33]) * GIB,
        "sm_active_peak_pct": chance.choice([5, 20, 30]),
        "power_peak_w": chance.uniform(100, 600),
        "host_memory_peak_bytes": chance.randrange(1, 80) * GIB,
    }
    gpus, length_s = chance.choice([1, 1, 4]), chance.uniform(60, 10 * HOUR)
    for day in range(chance.randrange(3, 9)):
        state = chance.choice(["completed"] * 12 + ["failed", "cancelled", "timeout", "out_of_memory"])
        odd = {key: chance.choice([value] * 12 + [None, 2 * value + 1]) for key, value in usual.items()}
        yield watched(
            day * DAY,
            length_s * chance.choice([1, 1, 1.1, 2]),
            **odd | {"gpus_used": odd["gpus_used"] and min(odd["gpus_used"], gpus)},
            job=name,
            gpus=gpus,
            state=state,
            sm_active_pct=4,
            time_limit_s=DAY,
            memory_requested_bytes=chance.choice([32, 256, 256]) * GIB,
        )


def test_no_advice_would_have_killed_or_slowed_a_past_run():
    chance = random.Random(1)
    histories = {f"app-{n}": list(random_history(chance, f"app-{n}")) for n in range(600)}
    found = advise(jobs_of(*(each for runs in histories.values() for each in runs)), ROOMY)
    for advice in (each for each in found if each.change):
        numbers = [int(number) for number in re.findall(r"\d+", line_of(advice))] or [0]
        for past in histories[advice.job]:
            need = {name: value or 0 for name, value in past.items()}
            match advice.kind:
                case "time_limit":
                    days, hours, minutes, _ = [0, *numbers][-4:]
                    assert days * DAY + hours * HOUR + minutes * 60 > need["run_s"]
                case "less_memory":
                    too_little = need["memory_requested_bytes"] * (past["state"] == "out_of_memory")
                    assert numbers[0] * GIB > max(need["host_memory_peak_bytes"], too_little)
                case "fewer_gpus":
                    assert numbers[0] >= max(need["gpus_used"], need["gpu_memory_peak_bytes"] >= GIB)
                case "mig_slice":
                    assert numbers[0] / 7 * 100 > need["sm_active_peak_pct"]
                    assert numbers[1] * 1e9 > need["gpu_memory_peak_bytes"]
                case _:
                    assert (advice.kind, numbers[0] > need["power_peak_w"]) == ("power_cap", True)
    for kind in ("time_limit", "less_memory", "fewer_gpus", "mig_slice", "power_cap"):
        assert sum(each.kind == kind for each in found) >= 10, kind


def test_one_application_is_compared_across_clusters_models_and_containers():
    pods = {"cluster": "cloud", "container": True, "user": None, "scheduler": "kubernetes"}
    rows = compare(
        jobs_of(
            *daily(container=False),
            watched(9 * DAY, 5, container=False, state="failed"),
            *daily(container=False, gpu_model="A100", run_s=2 * HOUR),
            *(watched(0, seconds, **pods) for seconds in (3500, 3780, 3800)),
            *daily(job="bash"),
            *daily(job="bash", **pods),
            *daily(job="etl", container=None),
            *daily(job="etl", container=True),
            *daily(job="eval", user="ada"),
            *daily(job="eval", user="bob", gpu_model="A100"),
        )
    )
    assert rows.select("cluster", "gpu_model", "container", "runs", "clear").rows() == [
        ("lab", H100, False, 4, False),
        ("cloud", H100, True, 3, False),
        ("lab", "A100", False, 4, True),
    ]
    assert rows["slower_pct"].to_list() == pytest.approx([0, 5, 100])
    assert rows["energy_kwh"].to_list() == pytest.approx([0.5, 0.525, 1])
