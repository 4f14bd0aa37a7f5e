"""The `jobs` table: a run's usage added up over its nodes."""

from typing import Any

import msgspec

from gpulens_pipeline.usage import Usage

_REWRITE_AFTER_US = 600_000_000


class Job(msgspec.Struct):
    total: Usage
    gpus_by_node: dict[str, set[str]] = {}
    heard_us: int = 0  # the watermark of the last summary that named it
    ended: bool = False
    written_s: float | None = None  # `gpu_time_s` in its last revision
    written_us: int = 0

    @classmethod
    def first_seen(cls, usage: Usage) -> "Job":
        return cls(usage, {usage.node: set(usage.gpus)})

    def add(self, usage: Usage) -> None:
        total = self.total
        peaks = [peak for peak in (total.memory_peak_bytes, usage.memory_peak_bytes) if peak is not None]
        energies = [energy for energy in (total.energy_j, usage.energy_j) if energy is not None]
        self.gpus_by_node.setdefault(usage.node, set()).update(usage.gpus)
        self.total = msgspec.structs.replace(
            usage,
            start_us=min(total.start_us, usage.start_us),
            until_us=max(total.until_us, usage.until_us),
            gpu_time_s=total.gpu_time_s + usage.gpu_time_s,
            measured_s=total.measured_s + usage.measured_s,
            busy_s=total.busy_s + usage.busy_s,
            memory_peak_bytes=max(peaks, default=None),
            energy_j=sum(energies) if energies else None,
        )

    @property
    def unwritten(self) -> bool:
        return self.written_s != self.total.gpu_time_s

    @property
    def stale(self) -> bool:
        """A running job is written again when it has grown by a tenth, or after ten minutes."""
        grown = self.written_s is None or self.total.gpu_time_s > 1.1 * self.written_s
        return grown or self.heard_us - self.written_us >= _REWRITE_AFTER_US

    def row(self) -> dict[str, Any]:
        total = self.total
        return {
            "id": job_id(total),
            **{name: getattr(total, name) for name in ("cluster", "job", "run_id", "user", "namespace")},
            "start": total.start_us,
            "end": total.until_us if self.ended else None,
            "nodes": sorted(self.gpus_by_node),
            "gpus": sum(map(len, self.gpus_by_node.values())),
            "gpu_time_s": total.gpu_time_s,
            "utilization_pct": total.busy_s / total.measured_s * 100 if total.measured_s else None,
            "gpu_memory_peak_bytes": total.memory_peak_bytes,
            "energy_j": total.energy_j,
            "simulated": total.simulated,
        }


def job_id(usage: Usage) -> str:
    return f"{usage.cluster}/{usage.run_id}"
