"""The command line."""

import io
import re
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpulens.runtime import start_logging
from gpulens_core.errors import UserError
from gpulens_core.text import printable

COMMANDS = (
    "up",
    "analyze",
    "findings",
    "resolve",
    "jobs",
    "advice",
    "report",
    "workload",
    "plan",
    "query",
    "dashboard",
    "agent",
    "poller",
    "pipeline",
    "alerts",
    "actions",
    "tidy",
    "replay",
    "simulate",
    "doctor",
)
_NOT_WITH_THE_AGENT = {"apprise", "duckdb", "numpy", "obstore", "polars", "pyarrow", "sklearn", "streamlit"}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A complaint about usage quotes the stray argument, which may be a webhook's URL: a secret."""
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = re.sub(r"://[^\s']+", "://…", error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Tells which GPU job is slow or about to die, why, what it costs and what to do.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    command = getattr(import_module(f"gpulens.commands.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(name)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gpulens {version('gpulens')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    start_logging()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    try:
        app(prog_name="gpulens")
    except (UserError, OSError) as error:  # the latter for a full disk under standard output, say
        lines = map(printable, str(error).splitlines())
        print("gpulens:", "\n".join(lines), file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        if error.name not in _NOT_WITH_THE_AGENT:
            raise
        print(
            f"gpulens: This command needs {error.name}, but only the agent is installed here, with `poller` "
            "and `doctor`. Run it where all of gpulens is: see docs/deploy.md.",
            file=sys.stderr,
        )
        sys.exit(2)
