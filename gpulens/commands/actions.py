"""`gpulens actions`."""

import time
from typing import Annotated

import typer

from gpulens import options
from gpulens_core.errors import UserError

actions = typer.Typer(rich_markup_mode=None)
_ID = "The id of an action or of a finding, or a node's name."


@actions.callback(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def overview(
    context: typer.Context,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Show which nodes gpulens has drained or cordoned, and why, or put one back."""
    if not (command := context.invoked_subcommand):
        show(None, False, store, config, as_json)
    elif store or config or as_json:
        raise UserError(f"Put the options after the command: gpulens actions {command} --store DIR ...")


@actions.command("list")
def show(
    name: Annotated[str | None, typer.Argument(metavar="ID", help=f"{_ID} Shows its every step.")] = None,
    every_step: Annotated[bool, typer.Option("--all", help="Every step of every action.")] = False,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """List each action's last step, or the whole audit record."""
    from gpulens.display import print_table, print_wrapped
    from gpulens.reading import open_store
    from gpulens_alerts.actions.asking import is_named, record_json
    from gpulens_alerts.actions.audit import HELD, Audit
    from gpulens_core.findings import clock, counted

    audit = Audit(open_store(store, config))
    with audit.folder.using():
        audit.catch_up()
    records = [each for each in audit.records if name is None or is_named(each, name)]
    if not (name or every_step):
        records = [each for each in records if each is audit.latest[each.action.id]]
    rows = [record_json(each) for each in records]
    if as_json:
        options.print_json(rows)
    elif not rows:
        print_wrapped(f"No {'such ' if name else ''}action is on record. See docs/actions.md.")
    else:
        cells = ([row["id"], clock(row["at"]), row["step"], row["finding"], row["text"]] for row in rows)
        print_table(("ACTION", "TIME (UTC)", "STEP", "FINDING", "WHAT"), cells)
        for finding, summary in {row["finding"]: row["summary"] for row in rows if name}.items():
            print_wrapped(f"Finding {finding}: {summary}")
        held = sum(each.step in HELD for each in audit.latest.values())
        print_wrapped(f"gpulens holds {counted(held, 'node')} out of service.")


@actions.command()
def undo(
    name: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the audit record.")] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Put a node back in service, if it is still gpulens that holds it out."""
    from gpulens.display import print_wrapped
    from gpulens_alerts.actions import asking
    from gpulens_alerts.actions.audit import Audit
    from gpulens_alerts.actions.opening import open_scheduler
    from gpulens_core.settings import load_settings
    from gpulens_core.store.layout import Store

    settings = load_settings(config, {"store": store})
    audit = Audit(Store.open(settings.store))
    with audit.folder.using():
        last = asking.undo(
            audit, name, note, settings.cluster, lambda kind: open_scheduler(kind, settings), time.time
        )
    shown = asking.record_json(last)
    if as_json:
        options.print_json(shown)
    else:
        print_wrapped(shown["text"])
