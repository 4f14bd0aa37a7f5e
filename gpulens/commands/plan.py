"""`gpulens plan`."""

import typer

from gpulens.commands.plan_pack import pack
from gpulens.commands.plan_replay import replay
from gpulens.commands.plan_when import when

plan = typer.Typer(
    help="Try what-ifs beside the scheduler: start times, other policies, other capacity.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
for command in (when, replay, pack):
    plan.command()(command)
