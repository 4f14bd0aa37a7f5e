"""Which verdicts have one cause."""

import math

from gpulens_pipeline.verdicts import Verdict

# Each of these, if it is an effect, can explain those after it.
EFFECTS = ("hang", "straggler", "gpu_starvation", "idle_allocation", "anomaly")

_SOON_US = 120_000_000
_AT_ONCE_US = 30_000_000


def overlap(one: Verdict, other: Verdict) -> bool:
    """Whether both were open at one time. Only one node's own verdicts are compared across a clock's jump."""
    same_clock = (one.node, one.kind) == (other.node, other.kind)
    (first, first_end), (second, second_end) = (
        (each.opened_at, math.inf if each.closed_at is None else each.closed_at)
        if same_clock
        else (each.opened_ms, each.closed_ms)
        for each in (one, other)
    )
    return first <= second_end and second <= first_end


def share_a_cause(one: Verdict, other: Verdict) -> bool:
    """For two verdicts of one kind that both name something shared."""
    if one.run_id is not None and one.run_id == other.run_id and one.kind != "straggler":
        return True
    apart_s = abs(one.start_us - other.start_us) / 1e6
    return one.shared == other.shared and apart_s <= (one.together_s or math.inf)


def explains(cause: Verdict, effect: Verdict) -> bool:
    """For two verdicts on one node or of one run."""
    if effect.role != "effect" or cause.role == "aside" or standing(cause) >= standing(effect):
        return False
    if None not in (cause.run_id, effect.run_id) and cause.run_id != effect.run_id:
        return False
    # An effect comes neither long before its cause nor after it.
    ended_us = math.inf if cause.lasting else cause.until_us + _AT_ONCE_US
    in_time = cause.start_us - _SOON_US <= effect.start_us <= ended_us
    together = abs(effect.start_us - cause.start_us) <= _SOON_US
    match effect.kind:
        case "anomaly":
            return in_time and cause.kind != "misplacement"
        case "straggler":
            return in_time and cause.role == "brake" and cause.node == effect.node
        case "hang" | "idle_allocation":
            # Heat slows a job, but does not stop it. A file server that gives no answer does.
            return together and (cause.role == "fatal" or cause.kind in ("io_contention", "hang"))
        case _:
            return together and cause.role != "fault"


def adds_to(aside: Verdict, member: Verdict) -> bool:
    if member.role != "brake":
        return False
    if aside.shared is None:  # the time that others waited for a GPU
        return (aside.node, aside.gpu, aside.gpu_uuid) == (member.node, member.gpu, member.gpu_uuid)
    # A suspect is another job, which began with the trouble and moves more than its victim does.
    heavier = aside.evidence["load_bytes_per_s"] >= 1.5 * member.evidence.get("load_bytes_per_s", 0)
    in_time = -_SOON_US <= aside.start_us - member.start_us <= _AT_ONCE_US
    return bool(aside.run_id != member.run_id and heavier and in_time)


def standing(verdict: Verdict) -> int:
    """The lowest in an incident gives it its kind."""
    return 1 + EFFECTS.index(verdict.kind) if verdict.role == "effect" else 0
