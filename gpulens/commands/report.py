"""`gpulens report`."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpulens import options, times
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

if TYPE_CHECKING:
    from gpulens_planner.report.period import Period


def report(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The period's start: 30d, or a date (UTC). [default: all]"),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Its end, which is not included. [default: all]")
    ] = None,
    by: Annotated[
        Literal["user", "account", "namespace", "partition", "cluster"], typer.Option(help="A row for each.")
    ] = "user",
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")] = None,
    gpu_hour_price: Annotated[
        float | None, typer.Option(metavar="PRICE", help="Of an allocated GPU-hour, in any currency.")
    ] = None,
    kwh_price: Annotated[float | None, typer.Option(metavar="PRICE", help="Of a kWh, likewise.")] = None,
    as_csv: Annotated[
        Literal["groups", "fragmentation"] | None,
        typer.Option("--csv", help="Print that table as CSV, and nothing else."),
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Tell where a period's GPU-hours went, what they cost, and which free GPUs no job could use."""
    from gpulens import display, reading, reporting
    from gpulens_core.store.read import read
    from gpulens_planner.report import wording
    from gpulens_planner.report.reading import read_report
    from gpulens_planner.report.totals import Prices, by_group, overall

    if as_csv and as_json:
        raise UserError("Give --csv or --json, not both.")
    prices = Prices(_price("--gpu-hour-price", gpu_hour_price), _price("--kwh-price", kwh_price))
    period = _period(since, until)
    opened = reading.open_store(store, config)
    jobs = read(opened, "jobs")
    if cluster is not None and (jobs := jobs.filter(cluster=as_text(cluster))).is_empty():
        raise UserError(f"No job in {opened.root} is of the cluster {cluster!r}. `--by cluster` lists them.")
    covered, accounts, fragmentation = read_report(opened, period, jobs)
    groups, totals = by_group(accounts, by, prices), overall(accounts, by, prices)
    fragmentation = wording.rounded(fragmentation)
    if as_json:
        options.print_json(
            {
                "since": covered.since if since or groups.height else None,
                "until": covered.until if until or groups.height else None,
                "by": by,
                "groups": wording.records(groups),
                "totals": wording.records(totals),
                "fragmentation": fragmentation.to_dicts(),
            }
        )
    elif as_csv == "groups":
        reporting.print_csv(*wording.flat_groups(groups))
    elif as_csv:
        reporting.print_csv(fragmentation.columns, fragmentation.rows())
    elif groups.is_empty():
        display.print_wrapped(f"{wording.NO_JOBS} `gpulens jobs` lists the runs.")
    else:
        reporting.print_period(covered)
        reporting.print_groups(groups, totals, by)
        reporting.print_fragmentation(fragmentation)


def _price(flag: str, price: float | None) -> float | None:
    if price is not None and not (math.isfinite(price) and price >= 0):
        raise UserError(f"{flag} must be a number, 0 or more, not {price}.")
    return price


def _period(since: str | None, until: str | None) -> "Period":
    from gpulens_planner.report.period import ALWAYS, Period

    now = datetime.now(UTC)
    first = ALWAYS.since if since is None else max(ALWAYS.since, times.moment("--since", since, now))
    last = ALWAYS.until if until is None else min(ALWAYS.until, times.moment("--until", until, now))
    if first >= last:
        raise UserError("The period is empty: --since must be before --until, between 1970 and 2200.")
    return Period(first, last)
