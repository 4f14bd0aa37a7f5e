"""How a run's state and size follow from its pods."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulens_core.scheduling import SchedulerJob
from gpulens_core.settings.kubernetes import KubernetesSettings
from gpulens_producers.kubernetes import plans
from gpulens_producers.kubernetes.members import member_of
from gpulens_producers.kubernetes.objects import Pod
from gpulens_producers.kubernetes.runs import Run, describe
from support.manifests import at, condition, ended, job, pod, running, us

SETTINGS = KubernetesSettings()
MADE = {"creationTimestamp": at(-10)}


def run_of(*objects, before=None):
    run = Run(SchedulerJob(scheduler="kubernetes", run_id="r"))
    for one in objects:
        one["metadata"] |= MADE
        if one["kind"] == "Pod":
            run.members.append(member_of(msgspec.convert(one, Pod), SETTINGS))
        else:
            run.plans.append(plans.plan_of_job(msgspec.convert(one, plans.Job), SETTINGS))
    return describe(run, before, {})


def test_a_launcher_does_not_end_the_wait_of_its_workers():
    launcher = pod(node="a", gpus=0, status=running(0))
    waiting = run_of(launcher, pod(gpus=8), pod(gpus=8))
    assert (waiting.state, waiting.submitted, waiting.start) == ("queued", us(-10), None)
    assert (waiting.gpus, waiting.node_count, waiting.cpus) == (16, 2, 6)
    started = run_of(launcher, *(pod(node=node, gpus=8, status=running(30)) for node in "bc"), before=waiting)
    assert (started.state, started.start, started.gpus, started.nodes) == (
        "running",
        us(30),
        16,
        ("a", "b", "c"),
    )


def test_retries_are_one_run_of_one_size():
    tries = [pod(node="a", gpus=8, status=ended(0, 5, "Error")), pod(node="b", gpus=8, status=ended(5, 9))]
    between = run_of(job("j", gpus=8), tries[0])
    assert (between.state, between.start, between.end) == ("suspended", us(0), None)
    done = run_of(job("j", gpus=8, status=condition("Complete", 10)), *tries)
    assert (done.state, done.gpus, done.node_count, done.start, done.end) == ("completed", 8, 1, us(0), us(9))


def test_a_run_is_remembered_as_its_pods_go():
    whole = run_of(job("j"), pod(node="a", status=running(0)), pod(node="b", status=running(1)))
    less = run_of(job("j"), pod(node="b", status=running(1)), before=whole)
    assert (less.start, less.gpus, less.node_count, less.nodes) == (us(0), 2, 2, ("b",))
    paused = run_of(job("j", spec={"suspend": True}), before=less)
    assert (paused.state, paused.reason, paused.start, paused.gpus) == ("suspended", "Suspended", us(0), 2)
    done = run_of(job("j", status=condition("Complete", 9)), pod(node="b", status=ended(5, 8)), before=paused)
    assert run_of(job("j", status=condition("Complete", 9)), before=done) == done


def test_a_job_whose_pods_were_tidied_away_before_the_poller_started():
    run = run_of(job("j", gpus=4, status=condition("Complete", 9) | {"startTime": at(1), "succeeded": 1}))
    assert (run.state, run.start, run.end, run.gpus) == ("completed", us(1), us(9), 4)


def stopped(asked_min, status):
    return pod(node="a", status=status, deletionTimestamp=at(asked_min + 0.5), deletionGracePeriodSeconds=30)


PREEMPTED = condition("DisruptionTarget", 4, reason="PreemptionByScheduler")


@pytest.mark.parametrize(
    ("state", "objects"),
    [
        ("cancelled", [stopped(5, ended(0, 5.25, "Error"))]),
        ("cancelled", [stopped(5, ended(0, 5.25))]),
        ("completed", [stopped(5, ended(0, 5))]),
        ("failed", [stopped(9, ended(0, 5, "Error"))]),
        ("completed", [pod(node="a", status=ended(0, 5)), stopped(5, ended(0, 5.25, "Error"))]),
        ("preempted", [stopped(4, ended(0, 4.25, "Error") | PREEMPTED)]),
        ("timeout", [pod(node="a", status=ended(0, 5, "Error") | {"reason": "DeadlineExceeded"})]),
        ("timeout", [job("j", status=condition("Failed", 5, reason="DeadlineExceeded"))]),
        ("failed", [pod(node="a", status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})]),
        (
            "out_of_memory",
            [job("j", status=condition("Failed", 6)), pod(node="a", status=ended(0, 5, "OOMKilled"))],
        ),
        ("completed", [pod(node="a", status=ended(0, 5, "OOMKilled")), pod(node="a", status=ended(6, 9))]),
    ],
)
def test_how_it_ended(state, objects):
    run = run_of(*objects)
    assert run.state == state
    assert run.submitted <= (run.start or run.submitted) <= run.end


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.none() | st.integers(1, 5), st.integers(1, 8)), min_size=1, max_size=6
    )
)
def test_a_runs_gpus_are_the_most_that_it_held_at_once(spans):
    pods = [
        pod(node="a", gpus=gpus, status=ended(start, start + length) if length else running(start))
        for start, length, gpus in spans
    ]
    held = (
        sum(gpus for start, length, gpus in spans if start <= t < start + (length or 99)) for t in range(15)
    )
    run = run_of(*pods)
    assert run.gpus == max(held)
    assert (run.end is None) == (run.state == "running") == any(length is None for _, length, _ in spans)
    assert run_of(*reversed(pods), before=run) == run
