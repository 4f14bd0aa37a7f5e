"""What jobs are doing at each moment: starting, working, saving, evaluating, hanging."""

from dataclasses import dataclass

import numpy as np

from gpulens_producers.simulator.arrays import Floats, Mask
from gpulens_producers.simulator.causes import Levels
from gpulens_producers.simulator.habits import Evaluation
from gpulens_producers.simulator.jobs import Jobs

_IMPORTING_SHARE = 0.5  # of start-up, before the model begins to load
_FORWARD_SHARE = 0.6  # the activity of evaluation, against training's
_STRAY_S = 2.0  # for which an abandoned job's keep-alive runs kernels
_STRAY_BUSY = 0.05


@dataclass(frozen=True)
class Phases:
    """For each sample and GPU."""

    attached: Mask  # per GPU: a process has it open
    stopped: Mask  # per GPU: its job will do no more work
    age_s: Floats
    loaded: Floats  # how much of the job's memory is allocated
    loading: Mask
    saving: Mask  # on the nodes that write
    in_step: Mask  # the whole job is working
    working: Mask
    intensity: Floats  # of that work, against the workload's usual
    spinning: Floats  # where it is not working: the share of time with kernels that do nothing


def phases_at(jobs: Jobs, times_s: Floats, levels: Levels) -> Phases:
    """Worked out for each job, and then spread over its GPUs."""
    habits, first, spread = jobs.habits, jobs.slots.first, jobs.slots.spread
    attached = jobs.held & (levels["never_started"] == 0)
    hung = levels["deadlock"] + levels["stuck_rank"] > 0
    stopped = hung | (levels["abandoned"] + levels["never_started"] > 0)

    age_s = times_s[:, None] - jobs.started_s
    running_s = age_s - habits["startup_s"]
    started = running_s >= 0
    progress = (age_s / habits["startup_s"] - _IMPORTING_SHARE) / (1 - _IMPORTING_SHARE)
    # Weights come first; activations and optimizer state arrive with the first two steps.
    loaded = (
        0.25 * progress.clip(0, 1) + 0.53 * started + 0.22 * (running_s > 2 * jobs.traits["cycle_s"][first])
    )
    loaded *= 1 - habits["unsettled_share"] * np.exp(-np.maximum(running_s, 0) / habits["settling_s"])

    alive = (jobs.held & ~stopped)[first]
    running = alive & started
    every_s = habits["checkpoint_every_s"]
    saving = running & (np.fmod(running_s, every_s) > every_s - habits["checkpoint_s"])
    evaluating_s = np.fmod(running_s, habits["evaluation_every_s"]) - habits["evaluation_at_s"]
    evaluating = running & (evaluating_s >= 0) & (evaluating_s < habits["evaluation_s"])
    alone = evaluating & (habits["evaluation"] == Evaluation.FIRST_RANK.value)
    in_step = spread(running & ~saving & ~(evaluating & (habits["evaluation"] != Evaluation.FORWARD.value)))
    intensity = np.where(running_s > habits["lighter_from_s"], habits["lighter_share"], 1.0)

    at_barrier = spread(alone | (saving & habits["lone_writer"])) & ~jobs.first_rank
    spinning = (at_barrier | (hung & (levels["odd_rank"] == 0))).astype(float)
    if (every_s := levels["abandoned"]).any():
        spinning += _STRAY_BUSY * (every_s > 0) * (np.fmod(times_s[:, None], every_s + 1) < _STRAY_S)
    return Phases(
        attached=attached,
        stopped=stopped,
        age_s=spread(age_s) * attached,
        loaded=spread(loaded) * attached,
        loading=spread(alive & ~started & (progress > 0)),
        saving=spread(saving) & (jobs.first_node | ~spread(habits["lone_writer"])),
        in_step=in_step,
        working=in_step | (spread(alone) & jobs.first_rank),
        intensity=spread(np.where(evaluating, _FORWARD_SHARE * intensity, intensity)),
        spinning=spinning,
    )
