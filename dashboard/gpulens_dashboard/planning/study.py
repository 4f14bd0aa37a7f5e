"""A workload as the page holds it, and the comparisons that it runs."""

from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from gpulens_core.errors import UserError
from gpulens_planner.pack import reading, trial
from gpulens_planner.replay import comparison
from gpulens_planner.workload.description import Description, describe
from gpulens_planner.workload.model import Workload
from gpulens_planner.workload.reading import read_workload

MOST_JOBS = 50_000
MOST_WHAT_IFS = 4
DEMAND = 1.3


@dataclass(frozen=True)
class Study:
    clusters: list[str]  # that the source has
    cluster: str | None  # the one that the rest is about; None for all
    description: Description
    first_start: datetime | None  # of `description.demand`; None with no calendar
    recent: Workload  # what comparisons run on
    older_jobs: int  # that it leaves out

    @property
    def can_pack(self) -> bool:
        return self.description.resource == "gpus" and (self.recent.nodes["gpus"] > 0).any()


class Choices(NamedTuple):
    policies: tuple[str, ...]
    what_ifs: tuple[str, ...]
    capacity: str


class Packings(NamedTuple):
    results: list[trial.Packing]
    notes: list[str]


def study(workload: Workload, cluster: str | None) -> Study | None:
    """None if no job has run. A `cluster` that it lacks is ignored: the filter may be meant for the store."""
    if workload.jobs.is_empty():
        return None
    clusters = workload.clusters()
    cluster = cluster if cluster in clusters and len(clusters) > 1 else None
    if cluster:
        workload = workload.of_cluster(cluster)
    jobs, origin = workload.jobs, workload.origin
    first_start = origin and datetime.fromtimestamp(origin.timestamp() + jobs["submit_s"][0], origin.tzinfo)
    recent = replace(workload, jobs=jobs.tail(MOST_JOBS), unstarted=workload.unstarted.tail(MOST_JOBS))
    description = describe(workload, with_classes=False)
    return Study(clusters, cluster, description, first_start, recent, jobs.height - recent.jobs.height)


def study_files(files: dict[str, bytes], cluster: str | None, zone: tzinfo | None) -> Study | None:
    """It saves them in the current folder, so run it `confined`."""
    for name, content in files.items():
        Path(name).write_bytes(content)
    return study(read_workload(*files, zone=zone), cluster)


def replayed(workload: Workload, choices: Choices) -> comparison.Comparison:
    if not choices.policies:
        raise UserError("Choose at least one policy.")
    if len(choices.what_ifs) > MOST_WHAT_IFS:
        raise UserError(f"The page compares up to {MOST_WHAT_IFS} what-ifs at a time.")
    return comparison.compare(workload, choices.policies, choices.what_ifs, choices.capacity)


def packed(workload: Workload) -> Packings:
    found = reading.inventory(workload.nodes, reading.jobs_of(workload))
    return Packings(trial.compare(found.machines, found.needs, (), DEMAND, 0), found.notes)
