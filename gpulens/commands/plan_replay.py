"""`gpulens plan replay`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulens import options
from gpulens.commands.workload import Cluster, Timezone, read_sources
from gpulens_core.errors import UserError
from gpulens_core.text import as_text, duration

if TYPE_CHECKING:
    from gpulens_planner.replay.comparison import Comparison
    from gpulens_planner.replay.results import Result


def replay(
    traces: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TRACE]...",
            help="A store, sacct output, an SWF or CSV file, or an archive. [default: the store]",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="fcfs, easy, sjbf, planning, fair-share or profile. Repeat it, or use commas, to compare "
            "several. [default: easy]",
        ),
    ] = None,
    what_if: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CHANGE",
            help="Also replay with a change: gpus=+64, cpus=-10%, right-size, exact-limits, route or "
            "cloud=PRICE. Commas join changes; repeat it to try them one by one.",
        ),
    ] = None,
    capacity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AMOUNTS", help="What the cluster has now, as in gpus=512,cpus=8192,memory=64T."
        ),
    ] = None,
    cluster: Cluster = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Reservations and limits, for the policy planning.")
    ] = None,
    timezone: Timezone = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Tell how long past jobs would have waited under another policy, capacity or size of request."""
    from gpulens_planner.plan.rules import read_rules
    from gpulens_planner.replay.comparison import compare

    policies = options.names(policy) or ["easy"]
    if rules and "planning" not in policies:
        raise UserError("Only the policy planning obeys --rules. Add --policy planning.")
    workload = read_sources(traces, cluster, timezone, store, config)
    last_s = workload.jobs["submit_s"][-1]
    found = compare(
        workload,
        policies,
        [as_text(each) for each in what_if or ()],
        as_text(",".join(capacity or ())),
        read_rules(rules, workload.origin, last_s) if rules else None,
    )
    notes = [*workload.notes, *found.notes]
    if rules and set(policies) != {"planning"}:
        notes.append("Only planning obeys the rules.")
    if as_json:
        first, *others = map(asdict, found.results)
        about = {"resource": found.resource, "recorded_mean_wait_s": found.recorded_mean_wait_s}
        options.print_json(first | about | {"alternatives": others, "notes": notes})
    else:
        _print(found, notes)


def _print(found: "Comparison", notes: list[str]) -> None:
    from gpulens import display
    from gpulens_core.findings import counted

    results, first, unit = found.results, found.results[0], found.resource[:3].upper()

    def figure(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    def change(result: "Result") -> str:
        is_comparable = result is not first and result.jobs == first.jobs and first.mean_wait_s
        return f"{result.mean_wait_s / first.mean_wait_s - 1:+.0%}" if is_comparable else "-"

    columns: dict[str, tuple[bool, Callable[[Result], str]]] = {
        "Policy": (True, lambda each: each.policy),
        "What if": (bool(results[-1].what_if), lambda each: each.what_if or "as it is"),
        f"{unit}s": (True, lambda each: figure(each.capacity[found.resource], ",")),
        "Jobs": (any(each.jobs != first.jobs for each in results), lambda each: f"{each.jobs:,}"),
        "Mean wait": (True, lambda each: duration(each.mean_wait_s)),
        "Change": (len(results) > 1, change),
        "95%": (True, lambda each: duration(each.p95_wait_s)),
        "99%": (True, lambda each: duration(each.p99_wait_s)),
        "Longest": (True, lambda each: duration(each.max_wait_s)),
        "Slowdown": (True, lambda each: f"{each.mean_bounded_slowdown:,.1f}"),
        "Held": (True, lambda each: figure(each.utilization_pct and each.utilization_pct / 100, ".1%")),
        "Fairness": (first.fairness is not None, lambda each: figure(each.fairness, ".2f")),
        "Evictions": (any(each.evictions for each in results), lambda each: f"{each.evictions:,}"),
        f"Lost {unit}-h": (any(each.evictions for each in results), lambda each: f"{each.lost_hours:,.1f}"),
        "Moved": (any(each.moved_jobs for each in results), lambda each: f"{each.moved_jobs:,}"),
        "Cloud cost": (
            any(each.cloud_cost is not None for each in results),
            lambda each: figure(each.cloud_cost, ".2f" if 0 < (each.cloud_cost or 0) < 10 else ",.0f"),
        ),
    }
    shown = {name: cell for name, (matters, cell) in columns.items() if matters}
    waited = found.recorded_mean_wait_s
    display.print_wrapped(
        f"Replayed {counted(first.jobs, 'job')}."
        + ("" if waited is None else f" In reality the mean wait was {duration(waited)}.")
    )
    typer.echo()
    rows = ([cell(result) for cell in shown.values()] for result in results)
    display.print_table(list(shown), rows, range(1 + ("What if" in shown), len(shown)))
    typer.echo()
    key = f"Slowdown is (wait + run) / run, on average. Held is the part of the {unit}s that jobs held."
    for note in (key + " Fairness is 1 if all users fare alike." * ("Fairness" in shown), *notes):
        display.print_wrapped(note)
