"""What Slurm has said of the running jobs, on disk, so that a restart loses no owner."""

from contextlib import suppress
from pathlib import Path

import msgspec

from gpulens_producers.attribution.allocations import Minor
from gpulens_producers.slurm.cgroups import JobCgroup
from gpulens_producers.slurm.squeue import Listed


class Remembered(msgspec.Struct, frozen=True):
    cgroup: JobCgroup
    listed: Listed
    devices: frozenset[Minor] | None


class Memory:
    """It is only a cache: one that cannot be read or written costs a question for each job."""

    def __init__(self, folder: Path | None, boot_id: str | None) -> None:
        self._path = folder / "slurm-jobs.json" if folder else None
        self._boot_id = boot_id
        self._saved: dict[str, Remembered] = {}

    def load(self) -> dict[str, Remembered]:
        if self._path:
            with suppress(OSError, ValueError):
                boot_id, jobs = msgspec.json.decode(
                    self._path.read_bytes(), type=tuple[str, dict[str, Remembered]]
                )
                self._saved = jobs if boot_id == self._boot_id else {}
        return self._saved

    def save(self, jobs: dict[str, Remembered]) -> None:
        if self._path and jobs != self._saved:
            self._saved, draft = jobs, self._path.with_suffix(".tmp")
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                draft.write_bytes(msgspec.json.encode((self._boot_id, jobs)))
                draft.replace(self._path)
