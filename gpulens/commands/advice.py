"""`gpulens advice`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gpulens import options, times
from gpulens_core.errors import UserError
from gpulens_core.text import as_text


def advice(
    job: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only the job of this name.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's jobs.")] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Only this namespace's jobs.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Forget runs that began before: 90d, or a date (UTC)."),
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Say what recurring jobs should ask for next time, from their earlier runs."""
    import polars as pl

    from gpulens import advising, display, reading
    from gpulens_core.findings import counted
    from gpulens_core.store.read import read
    from gpulens_planner.advice.comparison import compare
    from gpulens_planner.advice.history import FEWEST_RUNS, recurring_runs
    from gpulens_planner.advice.stored import advice_for

    first = None if since is None else times.moment("--since", since, datetime.now(UTC))
    opened = reading.open_store(store, config)
    runs = read(opened, "jobs")
    for column, name in {"job": job, "user": user, "namespace": namespace}.items():
        # A misspelt name would match nothing, and so read as good news.
        if name is not None and (runs := runs.filter(pl.col(column) == as_text(name))).is_empty():
            raise UserError(
                f"No run in {opened.root} matches the {column} {name!r}. `gpulens jobs` lists them."
            )
    if first:
        runs = runs.filter(pl.col("start") >= first)
    found, comparisons = advice_for(opened, runs), compare(runs)
    if as_json:
        options.print_json({"advice": found, "comparisons": comparisons.to_dicts()})
        return
    recurring = recurring_runs(runs).height
    display.print_wrapped(
        f"{counted(len(found), 'piece')} of advice. Of {counted(runs.height, 'run')}, "
        f"{recurring:,} belong to a recurring job."
    )
    if recurring and not found:
        display.print_wrapped(
            f"Their requests fit, or fewer than {FEWEST_RUNS} of their completed runs were measured."
        )
    elif not found:
        display.print_wrapped(
            f"A job recurs once it has completed {FEWEST_RUNS} times under a name of its own, unlike bash or "
            "interactive. `gpulens jobs import` adds a history from sacct."
        )
    advising.print_advice(found)
    advising.print_comparisons(comparisons)
