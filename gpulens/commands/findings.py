"""`gpulens findings`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpulens import options, times
from gpulens_core.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from gpulens_core.store.layout import Store


def findings(
    finding_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this finding, with its evidence.")
    ] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Only those still open.")] = False,
    kind: Annotated[
        list[str] | None, typer.Option("--kind", metavar="KIND", help="Only this kind. Repeat for several.")
    ] = None,
    severity: Annotated[
        Literal["info", "warning", "critical"] | None, typer.Option(help="Only this severity or worse.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only those open at any time since: 12h, 7d, or a date (UTC)."),
    ] = None,
    runbook: Annotated[
        str | None, typer.Option(metavar="KIND", help="Print what that kind means and what to do about it.")
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """List a store's findings, open and worst first."""
    from gpulens import display, reading
    from gpulens_core.findings import worst_first
    from gpulens_core.runbooks import finding_with_runbook
    from gpulens_core.store.read import read

    if runbook is not None:
        if finding_id or only_open or kind or severity or since or as_json:
            raise UserError("--runbook prints a page to read. Give it no id, filter or --json.")
        display.print_runbook(runbook)
        return
    opened = reading.open_store(store, config)
    if finding_id is not None:
        if only_open or kind or severity or since:
            raise UserError("Give either a finding's id or filters, not both.")
        finding = reading.find(opened, finding_id)
        if as_json:
            display.print_json_list([finding_with_runbook(finding)])
        else:
            display.print_finding(finding, in_full=True)
            display.print_evidence(finding)
        return
    every = read(opened, "findings")
    chosen = _filter(every, only_open, kind, severity, since)
    if as_json:
        display.print_json_list(map(finding_with_runbook, worst_first(chosen).iter_rows(named=True)))
    else:
        _print_list(chosen, every.height, opened)


def _filter(
    rows: "pl.DataFrame", only_open: bool, kinds: list[str] | None, severity: str | None, since: str | None
) -> "pl.DataFrame":
    import polars as pl

    from gpulens_core.findings import KINDS, SEVERITIES

    if kinds:
        # A misspelt kind would match nothing, and so read as good news.
        known = sorted({*KINDS, *rows["kind"]})
        if unknown := [kind for kind in kinds if kind not in known]:
            raise UserError(
                f"--kind {unknown[0]!r} is not a kind of finding. Use one of: {', '.join(known)}."
            )
        rows = rows.filter(pl.col("kind").is_in(kinds))
    if only_open:
        rows = rows.filter(pl.col("end").is_null())
    if severity:
        rows = rows.filter(pl.col("severity").is_in(SEVERITIES[SEVERITIES.index(severity) :]))
    if since is not None:
        rows = rows.filter(
            pl.col("end").ge(times.moment("--since", since, datetime.now(UTC))).fill_null(True)
        )
    return rows


def _print_list(chosen: "pl.DataFrame", total: int, store: "Store") -> None:
    from gpulens import display
    from gpulens_core.findings import tally
    from gpulens_core.freshness import WAYS_IN, freshness

    fresh = freshness(store, datetime.now(UTC))
    if chosen.height:
        display.print_findings(chosen)
        typer.echo()
    hidden = f" The filters hide {total - chosen.height:,}." if total > chosen.height else ""
    display.print_wrapped(tally(chosen) + hidden)
    display.print_wrapped(str(fresh))
    if fresh.newest is None and not total:
        typer.echo("\nTo get data in, run one of these with the same --store:")
        display.print_labelled(list(WAYS_IN.items()))
