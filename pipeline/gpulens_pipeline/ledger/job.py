"""All that is known of one run."""

import msgspec

from gpulens_core.job_rows import job_id
from gpulens_pipeline.hearsay import Word
from gpulens_pipeline.ledger.measured import OnGpus
from gpulens_pipeline.usage import HostUsage

_REWRITE_AFTER_US = 600_000_000


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """A run's part in an incident."""

    kind: str
    lost_s: float


class Job(msgspec.Struct, omit_defaults=True):
    cluster: str
    run_id: str
    listed: Word | None = None  # the pollers' last word
    local: Word | None = None  # the agents'
    gone_us: int = 0
    gpus: OnGpus | None = None
    hosts: dict[str, HostUsage] = {}
    charges: dict[str, Charge] = {}  # by finding
    heard_us: int = 0  # the watermark of the last summary with a sign of its life
    quiet: bool = False  # there has been none for so long that it must have ended
    unwritten: bool = False
    written_s: float = 0  # `gpu_time_s` in its last revision
    written_us: int = 0

    @property
    def id(self) -> str:
        return job_id(self.cluster, self.run_id)

    @property
    def has_row(self) -> bool:
        """A finding or a cgroup alone makes no job."""
        return bool(self.listed or self.local or self.gpus)

    @property
    def nodes(self) -> set[str]:
        """Those on which it was sampled."""
        return {*self.hosts, *(self.gpus.seen if self.gpus else ())}

    @property
    def gpu_time_s(self) -> float:
        return self.gpus.total.gpu_time_s if self.gpus else 0

    @property
    def sampled(self) -> tuple[int, int] | None:
        """When it was first and last sampled. With no scheduler, a job is its time on GPUs."""
        spans = [(self.gpus.total.start_us, self.gpus.total.until_us)] if self.gpus else []
        if self.listed or self.local:
            spans += [(host.first_us, host.last_us) for host in self.hosts.values()]
        return (min(first for first, _ in spans), max(last for _, last in spans)) if spans else None

    @property
    def word(self) -> Word | None:
        """An agent may learn of a start before the poller does, but sees less of the job."""
        listed, local = self.listed, self.local
        return local if listed is None or (local and listed.queued and local.standing > listed.ts) else listed

    @property
    def vanished(self) -> bool:
        return self.listed is not None and not self.listed.finished and self.gone_us >= self.listed.ts

    def is_held_open(self) -> bool:
        """Whether a poller is yet to tell of its end."""
        return self.listed is not None and not self.listed.finished and not self.vanished

    def has_ended(self, job_end_us: float) -> bool:
        if self.quiet or (self.word is not None and self.word.finished):
            return True
        # Samples that go on long after the last listing show a poller that was away, or that cannot see it.
        return self.vanished and (self.sampled or (0, 0))[1] <= self.gone_us + job_end_us

    @property
    def stale(self) -> bool:
        """A running job is written again when it has grown by a tenth, or after ten minutes."""
        return self.gpu_time_s > 1.1 * self.written_s or self.heard_us - self.written_us >= _REWRITE_AFTER_US
