"""`gpulens plan`."""

from importlib import import_module
from importlib.util import find_spec

import typer

plan = typer.Typer(
    help="Try what-ifs beside the scheduler: start times, other policies, other capacity.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
for name in ("when", "replay", "pack"):
    if find_spec(module := f"gpulens.commands.plan_{name}"):
        plan.command(name)(getattr(import_module(module), name))
