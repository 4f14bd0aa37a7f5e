"""What schedulers say of runs, on its way to the cluster stage.

Of two words on a run, the same one stands in whichever order they come, and however often.
"""

import msgspec

from gpulens_core.job_rows import said_columns
from gpulens_core.scheduling import QUEUED, UNFINISHED, SchedulerJob

# Two pollers' clocks, or their surveys' lengths, may differ by this much.
SKEW_US = 60_000_000


class Word(msgspec.Struct, frozen=True, array_like=True, gc=False):
    job: SchedulerJob
    ts: int
    simulated: bool

    @property
    def finished(self) -> bool:
        return self.job.state not in UNFINISHED and (self.job.state is not None or self.job.end is not None)

    @property
    def queued(self) -> bool:
        return self.job.state == QUEUED

    @property
    def standing(self) -> int:
        """Only a clearly later word takes a run back: a workload can be suspended, or scaled up again."""
        return self.ts + SKEW_US * (2 if self.finished else 0 if self.queued else 1)

    def said(self) -> bytes:
        """As JSON: the columns of `jobs` that it fills, and its CPU time."""
        return msgspec.json.encode(said_columns(self.job) | {"cpu_time_s": self.job.cpu_time_s})


def later(one: Word | None, other: Word) -> Word:
    if one is None or one.standing < other.standing:
        return other
    return one if one.standing > other.standing else max(one, other, key=Word.said)


class Hearsay(msgspec.Struct, omit_defaults=True):
    """Of one cluster, by run id."""

    listed: dict[str, Word] = {}  # by a poller, which will tell of the run's end too
    local: dict[str, Word] = {}  # by an agent, which will not
    gone: dict[str, int] = {}  # when the scheduler last listed a run that it lists no more
    complete: dict[str, int] = {}  # by scheduler: when it last listed all its unfinished runs
