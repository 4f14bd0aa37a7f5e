"""`gpulens jobs`, and `jobs show`."""

import sys
from datetime import UTC, datetime
from typing import Annotated

import typer

from gpulens import options, times
from gpulens.commands.jobs_import import import_files
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

_LISTED_ON_A_TERMINAL = 50

jobs = typer.Typer(rich_markup_mode=None)


@jobs.callback(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def list_jobs(
    context: typer.Context,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's.")] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="Only this account's.")] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Only this namespace's.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster's.")] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            "--state", metavar="STATE", help="queued, running, ended, failed... Repeat for several."
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="None that ended before: 12h, 7d, or a date (UTC).")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="0 for all. [default: 50 on a terminal, else all]")
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """List jobs: running, queued, then ended, newest first. Its commands explain one, and import history."""
    if command := context.invoked_subcommand:
        if any(value or value == "" for value in context.params.values()):
            raise UserError(f"Put the options after the command: gpulens jobs {command} ... --store DIR")
        return
    from gpulens import display, job_display, reading
    from gpulens_core import job_choice
    from gpulens_core.findings import row_json
    from gpulens_core.store.read import read

    start = None if since is None else times.moment("--since", since, datetime.now(UTC))
    given = {"user": user, "account": account, "namespace": namespace, "cluster": cluster}
    labels = {name: value and as_text(value) for name, value in given.items()}
    every = read(reading.open_store(store, config), "jobs")
    chosen = job_choice.newest_first(job_choice.filtered(every, labels, state or [], start))
    if limit is None and sys.stdout.isatty() and not as_json:
        limit = _LISTED_ON_A_TERMINAL
    shown = chosen.head(min(limit or chosen.height, chosen.height))
    if as_json:
        display.print_json_list(map(row_json, shown.iter_rows(named=True)))
    elif every.is_empty():
        display.print_wrapped("No jobs: the store has heard of none, and seen no GPU with an owner.")
    elif shown.is_empty():
        display.print_wrapped(f"No jobs match. The filters hide {every.height:,}.")
    else:
        job_display.print_jobs(shown)
        if shown.height < chosen.height:
            display.print_wrapped(f"{shown.height:,} of {chosen.height:,} jobs. --limit 0 lists them all.")


@jobs.command()
def show(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="The scheduler's id, a run id, or a name for its latest run.")
    ],
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Look only in this cluster.")] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Explain one job: what it used, what held it back, its findings, and what to ask for next time."""
    from gpulens import display, job_display, reading
    from gpulens.advising import print_advice
    from gpulens_core import job_choice
    from gpulens_core.findings import counted, row_json
    from gpulens_core.runbooks import finding_with_runbook
    from gpulens_core.store.read import read
    from gpulens_planner.advice.stored import advice_for_run

    opened = reading.open_store(store, config)
    runs = job_choice.filtered(read(opened, "jobs"), {"cluster": cluster and as_text(cluster)}, [], None)
    found = job_choice.named(runs, as_text(name))
    run = found.row(0, named=True)
    findings = job_choice.findings_of(run, read(opened, "findings"))
    advice = advice_for_run(opened, run)
    if as_json:
        told = [finding_with_runbook(finding) for finding in findings.iter_rows(named=True)]
        options.print_json({"job": row_json(run), "findings": told, "advice": advice})
        return
    job_display.print_profile(run)
    if findings.height:
        typer.echo()
        display.print_findings(findings)
    print_advice(advice)
    if found.height > 1:
        typer.echo()
        others = ", ".join(found["run_id"][1:4].drop_nulls())
        display.print_wrapped(
            f"This is the latest of {counted(found.height, 'run')} that match. Before it: {others}"
        )


jobs.command("import")(import_files)
