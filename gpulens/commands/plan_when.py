"""`gpulens plan when`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gpulens import options
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

Text = str | None


def _text(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def _count(description: str, *names: str) -> Any:
    return typer.Option(*names, metavar="N", min=1, max=10**6, help=description)


def when(
    job: Annotated[Text, typer.Argument(metavar="[JOB]", help="A waiting job, instead of a new one.")] = None,
    queue: Annotated[bool, typer.Option("--queue", help="Every waiting job, instead of a new one.")] = False,
    time: Annotated[Text, _text("TIME", "Its time limit: 8:00:00, 2-00 or 8h.", "--time", "-t")] = None,
    gpus: Annotated[Text, _text("[MODEL:]N", "GPUs in all.", "--gpus", "-G")] = None,
    gres: Annotated[Text, _text("[gpu:][MODEL:]N", "GPUs on each node.", "--gres", "--gpus-per-node")] = None,
    nodes: Annotated[int | None, _count("[default: what starts it soonest]", "--nodes", "-N")] = None,
    ntasks: Annotated[int | None, _count("[default: one for each node]", "--ntasks", "-n")] = None,
    cpus_per_task: Annotated[int | None, _count("[default: 1]", "--cpus-per-task", "-c")] = None,
    mem: Annotated[Text, _text("SIZE", "Memory on each node: 64G.")] = None,
    partition: Annotated[Text, _text("NAMES", "[default: any]", "--partition", "-p")] = None,
    account: Annotated[
        Text, _text("NAME", "Its account or namespace, for --rules.", "--account", "-A")
    ] = None,
    user: Annotated[Text, _text("NAME", "Its user, for --rules.")] = None,
    licenses: Annotated[Text, _text("NAME[:N],...", "Licences of --rules.", "--licenses", "-L")] = None,
    begin: Annotated[Text, _text("TIME", "Start no sooner: 12h from now, or a date (UTC).")] = None,
    deadline: Annotated[Text, _text("TIME", "End no later, likewise.")] = None,
    rules: Annotated[Path | None, _text("FILE", "Reservations, limits and licences, as TOML.")] = None,
    drain: Annotated[Text, _text("NODES", "What if these nodes went out: gpu[01-04].")] = None,
    resume: Annotated[Text, _text("NODES", "What if these nodes came back.")] = None,
    cancel: Annotated[Text, _text("JOBS", "What if these jobs ended now, or left the queue.")] = None,
    default_time: Annotated[str, _text("TIME", "How much longer a job with no time limit runs.")] = "1d",
    cluster: Annotated[Text, _text("NAME", "If the store has several.")] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Tell when a job would start, on which nodes, and what it waits for. Describe it as for sbatch."""
    from gpulens import plan_display, reading
    from gpulens_planner.plan import asking
    from gpulens_planner.plan.outlook import Job, Outlook
    from gpulens_planner.plan.rules import Rules, read_rules
    from gpulens_planner.plan.stored import read_snapshot

    flags = asking.Flags(
        time,
        gpus,
        gres,
        nodes,
        ntasks,
        cpus_per_task,
        mem,
        partition,
        account,
        user,
        licenses,
        begin,
        deadline,
    )
    described = any(flag is not None for flag in flags)
    if [described, job is not None, queue].count(True) != 1:
        raise UserError("Give one of these: a new job's flags (--gpus 4 --time 8h), a job's id, or --queue.")
    default_s = asking.time_limit_s("--default-time", default_time)
    now = datetime.now(UTC).replace(microsecond=0)
    snapshot = read_snapshot(reading.open_store(store, config), cluster and as_text(cluster), now)
    site = read_rules(rules, snapshot.as_of) if rules else Rules()
    rule_notes = asking.check_rules(site, snapshot)
    requests = asking.requests_of(flags, snapshot, site, default_s) if described else []
    outlook = Outlook(snapshot, site, default_s)
    notes = [*outlook.notes, *rule_notes, *asking.suppose(outlook, snapshot, drain, resume, cancel)]
    request = asking.soonest(outlook, requests) if requests else None
    if request:
        fits_now_s = asking.longest_now_s(outlook, request)
        outlook.plan.add(new := Job(None, user), request)
        answers = outlook.answers([new])
    else:
        fits_now_s = None
        answers = outlook.answers(
            outlook.waiting if job is None else asking.waiting_as(outlook, as_text(job))
        )
    if as_json:
        options.print_json(plan_display.as_json(snapshot, answers, fits_now_s, notes))
        return
    plan_display.print_heading(snapshot, now)
    if len(answers) == 1 and not queue:
        plan_display.print_answer(snapshot, answers[0], request, fits_now_s)
    else:
        plan_display.print_queue(snapshot, answers)
    plan_display.print_notes(notes)
