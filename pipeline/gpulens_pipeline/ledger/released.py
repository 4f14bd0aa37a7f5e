"""Jobs as state versions 1 and 2 saved them."""

import msgspec

from gpulens_pipeline.ledger.job import Job
from gpulens_pipeline.ledger.measured import OnGpus, marks
from gpulens_pipeline.usage import Usage


class SavedJob(msgspec.Struct):
    total: Usage
    gpus_by_node: dict[str, set[str]] = {}
    heard_us: int = 0
    ended: bool = False
    written_s: float | None = None
    written_us: int = 0

    def upgraded(self) -> Job:
        return Job(
            self.total.cluster,
            self.total.run_id,
            gpus=OnGpus(self.total, {node: marks(gpus) for node, gpus in self.gpus_by_node.items()}),
            heard_us=self.heard_us,
            quiet=self.ended,
            unwritten=self.written_s != self.total.gpu_time_s,
            written_s=self.written_s or 0,
            written_us=self.written_us,
        )
