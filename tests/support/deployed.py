"""What gpulens makes of a command line that a unit, a pod or a container would run."""

import typer.main

from gpulens.cli import app
from gpulens_core.settings import load_settings

CONFIG = "/etc/gpulens/gpulens.toml"
_COMMANDS = typer.main.get_command(app).commands


def options_of(arguments):
    """By the command's own parser, which raises at a flag that it does not know."""
    name, *flags = arguments
    return _COMMANDS[name].make_context(name, flags).params


def settings_of(arguments, environ, config=None):
    """`config` stands for the file at CONFIG."""
    options = options_of(arguments)
    assert str(options["config"]) == (CONFIG if config else "None")
    flags = {"monitoring.listen": options.get("metrics"), "kafka.bootstrap": options.get("kafka")}
    return load_settings(config, flags, environ)
