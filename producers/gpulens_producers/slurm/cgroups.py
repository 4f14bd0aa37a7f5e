"""The jobs on this node, by their cgroups. Only root can make these, so no user can forge one."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpulens_producers.collectors.cgroup_paths import is_populated
from gpulens_producers.collectors.system import System, entries, exists

# From 26.05 a job's folder in cgroup v2 is named by its SLUID.
_JOB = r"(?:job_(?P<id>[0-9]+)|(?P<sluid>s[0-9A-Z]{13}))"
_V1_HIERARCHIES = ("freezer", "devices", "cpuset", "memory", "cpuacct")
_WHOLE_LIFE_STEPS = ("step_batch", "step_extern")


class JobCgroup(NamedTuple):
    path: str
    inode: int  # a requeued job has the same path again
    ends_with_job: bool  # else it exists only while a step runs


class JobCgroups:
    """A job's key is its id or its SLUID. Builds for several slurmds add the node's name to the paths."""

    def __init__(self, system: System, node: str) -> None:
        self._root = f"{system.sys}/fs/cgroup"
        self._v1_tops = ("slurm", f"slurm_{node}")
        self._v2_scopes = ("slurmstepd.scope", f"{node}_slurmstepd.scope")
        v1, v2 = ("|".join(map(re.escape, names)) for names in (self._v1_tops, self._v2_scopes))
        self._pattern = re.compile(rf"/(?:(?:{v1})/uid_[0-9]+|[^/]+\.slice/(?:{v2}))/{_JOB}(?=/|$)")

    def locate(self, cgroup: str) -> tuple[str, str] | None:
        found = self._pattern.match(cgroup)
        return (found["id"] or found["sluid"], found[0]) if found else None

    def scan(self) -> dict[str, JobCgroup]:
        """Slurm sometimes fails to remove a cgroup, so one without a process does not count."""
        jobs = {}
        for hierarchy, parent in self._parents():
            for name in entries(hierarchy + parent):
                key, path = self.locate(f"{parent}/{name}") or ("", "")
                if key and key not in jobs and is_populated(hierarchy + path):
                    steps = (f"{hierarchy}{path}/{step}" for step in _WHOLE_LIFE_STEPS)
                    with suppress(OSError):
                        inode = os.stat(hierarchy + path).st_ino  # noqa: PTH116
                        jobs[key] = JobCgroup(path, inode, any(map(exists, steps)))
        return jobs

    def _parents(self) -> Iterator[tuple[str, str]]:
        if exists(f"{self._root}/cgroup.controllers"):
            slices = (name for name in entries(self._root) if name.endswith(".slice"))
            yield from ((self._root, f"/{name}/{scope}") for name in slices for scope in self._v2_scopes)
            return
        # Which hierarchies Slurm uses depends on its plugins. Any one of them has every job.
        for hierarchy in (f"{self._root}/{name}" for name in _V1_HIERARCHIES):
            users = [f"/{top}/{user}" for top in self._v1_tops for user in entries(f"{hierarchy}/{top}")]
            if users := [user for user in users if "/uid_" in user]:
                yield from ((hierarchy, user) for user in users)
                return
