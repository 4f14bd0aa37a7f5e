"""One workload, replayed under each policy: on the cluster as it is, and with each change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_planner.plan.rules import Rules
from gpulens_planner.replay.backfill import Easy, FairShare, FirstCome, ShortestBackfilledFirst
from gpulens_planner.replay.capacity import (
    Capacities,
    as_it_is,
    changed,
    knows_starts,
    label,
)
from gpulens_planner.replay.engine import Entry, Site, replay
from gpulens_planner.replay.entries import (
    NO_LIMIT_S,
    entries_of,
    resources_of,
    site_of,
    with_hindsight,
    with_models,
)
from gpulens_planner.replay.planning import Planning
from gpulens_planner.replay.policy import Policy, Pool
from gpulens_planner.replay.profile import Profile
from gpulens_planner.replay.results import Result, measure
from gpulens_planner.replay.what_if import Change, WhatIf, parse_capacity, parse_what_if
from gpulens_planner.workload.model import Workload

POLICIES: dict[str, Callable[[Pool], Policy]] = {
    "fcfs": FirstCome,
    "easy": Easy,
    "sjbf": ShortestBackfilledFirst,
    "planning": Planning,
    "fair-share": FairShare,
    "profile": Profile,
}
_SHORTEST_RUN_S = 0.001


@dataclass(frozen=True)
class Comparison:
    results: list[Result]  # each policy on the cluster as it is, then each under the first what-if...
    resource: str  # "gpus", or "cpus" where no job asks for a GPU
    recorded_mean_wait_s: float | None  # as the jobs really waited, to judge the replay by
    notes: list[str]


def compare(
    workload: Workload,
    policies: Sequence[str],
    what_ifs: Sequence[str] = (),
    capacity: str = "",
    rules: Rules | None = None,
) -> Comparison:
    """`capacity` corrects what the trace says of the cluster as it is. Only `planning` obeys `rules`."""
    if unknown := [name for name in policies if name not in POLICIES]:
        raise UserError(f"There is no policy {unknown[0]!r}. Choose from {', '.join(POLICIES)}.")
    makers = POLICIES | {"planning": partial(Planning, rules=rules)}
    cases = list(dict.fromkeys([WhatIf(), *map(parse_what_if, what_ifs)]))
    corrections = parse_capacity(capacity)
    jobs, nodes, notes = _chosen(workload)
    _check_asked_for(jobs, [*corrections, *(change for case in cases for change in case.changes)])
    main = _main_resource(jobs)
    now, assumed = as_it_is(jobs, nodes, corrections)
    all_capacities = [changed(now, case.changes, with_hosts=True) for case in cases]
    resources = resources_of(main, all_capacities)
    jobs = with_models(jobs, now)
    entries = entries_of(jobs, resources, now)
    notes += [*assumed, *_assumptions(jobs, entries, policies, cases, len(now))]
    notes += _carried_along(jobs, cases, all_capacities)
    # No what-if gets jobs that the cluster as it is could not run, so that like is compared with like.
    entries = _fitting(entries, site_of(resources, now, cases[0]), None, notes)
    results = []
    for case, capacities in zip(cases, all_capacities, strict=True):
        site = site_of(resources, capacities, case)
        own = _fitting([with_hindsight(each, resources, case) for each in entries], site, case.text, notes)
        for name in dict.fromkeys(policies):
            results.append(measure(name, case, capacities, main, own, replay(own, site, makers[name])))
    recorded = jobs["wait_s"].gather([entry.job.number for entry in entries]).to_frame()
    recorded_s = recorded.select(pl.col("wait_s").mean().round(3)).item() if knows_starts(recorded) else None
    return Comparison(results, main, recorded_s, notes)


def _chosen(workload: Workload) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    named = pl.col("cluster").fill_null("")
    jobs, nodes = workload.jobs.with_columns(named), workload.nodes.with_columns(named)
    ran = jobs.filter(pl.col("run_s") >= _SHORTEST_RUN_S)
    if ran.is_empty():
        raise UserError("No job in the trace has a run time, so there is nothing to replay.")
    left_out = {"had not started": workload.unstarted.height, "ran for no time": jobs.height - ran.height}
    notes = [
        f"Left out {counted(count, 'job')} that {reason}." for reason, count in left_out.items() if count
    ]
    limit_s = pl.col("time_limit_s")
    return ran.with_columns(pl.when(limit_s > 0).then(limit_s)), nodes, notes


def _main_resource(jobs: pl.DataFrame) -> str:
    for resource in ("gpus", "cpus"):
        if (jobs[resource] > 0).any():
            return resource
    raise UserError("No job in the trace says how many GPUs or CPUs it needs.")


def _check_asked_for(jobs: pl.DataFrame, changes: Sequence[Change]) -> None:
    for resource in {change.resource.partition(":")[0] for change in changes}:
        if not (jobs[resource] > 0).any():
            raise UserError(f"No job in the trace asks for {label(resource)}, so that would change nothing.")


def _assumptions(
    jobs: pl.DataFrame,
    entries: Sequence[Entry],
    policies: Sequence[str],
    cases: Sequence[WhatIf],
    clusters: int,
) -> Iterator[str]:
    if unlimited := jobs["time_limit_s"].null_count():
        yield (
            f"Took a time limit of a year for {counted(unlimited, 'job')} with none, which leaves little to "
            "backfill. The what-if exact-limits shows what good limits would give."
        )
    if cut := jobs.filter(pl.col("run_s") > pl.col("time_limit_s").fill_null(NO_LIMIT_S)).height:
        yield f"Cut the run time of {counted(cut, 'job')} to the time limit."
    if loose := int(jobs["loose"].sum()):
        yield f"Gave GPUs of any model to {counted(loose, 'job')} whose models match several, or none, here."
    if all(entry.used == entry.job.need for entry in entries):
        if any(case.right_size for case in cases):
            yield "No job is known to have used less than it asked for, so right-size changes nothing."
        if "profile" in policies:
            yield "No job is known to have used less than it asked for, so profile learns only run times."
    if "fair-share" in policies and jobs["user"].n_unique() < 2:
        yield "The trace does not tell users apart, so fair-share is the same as easy."
    if clusters < 2 and any(case.route for case in cases):
        yield "There is only one cluster, so route changes nothing."


def _carried_along(
    jobs: pl.DataFrame, cases: Sequence[WhatIf], all_capacities: Sequence[Capacities]
) -> Iterator[str]:
    """Lest what the CPUs of new nodes gain be put down to their GPUs. The first case is no change."""
    carried = [
        label(name)
        for name in ("cpus", "memory_bytes")
        if (jobs[name] > 0).any()
        and any(
            has.get(name) != all_capacities[0][cluster].get(name)
            for case, capacities in zip(cases, all_capacities, strict=True)
            if all(change.resource != name for change in case.changes)
            for cluster, has in capacities.items()
        )
    ]
    if carried:
        yield (
            f"A change of capacity also changes {' and '.join(carried)} in proportion. Add "
            f"{','.join(f'{name.lower()}=+0%' for name in carried)} to the what-if to prevent that."
        )


def _fitting(entries: list[Entry], site: Site, what_if: str | None, notes: list[str]) -> list[Entry]:
    kept = [entry for entry in entries if site.clusters_for(entry) or site.may_burst(entry.job)]
    where = what_if or "the cluster as it is"
    if not kept:
        raise UserError(f"Every job is too large for {where}.")
    if len(kept) < len(entries):
        so = ", so its waits look shorter than they would be" if what_if else ""
        notes.append(f"Left out {counted(len(entries) - len(kept), 'job')} too large for {where}{so}.")
    return kept
