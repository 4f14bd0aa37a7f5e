"""`gpulens dashboard`."""

from pathlib import Path
from typing import Annotated

import typer

from gpulens import options
from gpulens_core.errors import UserError

_POLL_S = 0.2


def dashboard(
    store: options.Store = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 8501,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. Beyond loopback it is read-only until sign-in is set up.",
        ),
    ] = "127.0.0.1",
    config: options.Config = None,
) -> None:
    """Serve the dashboard over a store."""
    from gpulens_core.settings import load_settings
    from gpulens_core.store.layout import Store
    from gpulens_dashboard.server import dashboard_url, is_listening, start_dashboard

    settings = load_settings(config, {"store": store})
    # An empty folder may be about to become a store, and the page waits for that.
    if not _is_empty_folder(Path(settings.store)):
        Store.open(settings.store)
    announced = False
    with start_dashboard(settings, host, port) as server:
        stop = options.stop_signal(None)
        while not stop.wait(_POLL_S):
            if server.poll() is not None:
                raise UserError(
                    f"The dashboard stopped with status {server.returncode}. See the lines above."
                )
            if not announced and is_listening(host, port):
                typer.echo(f"Dashboard: {dashboard_url(settings, host, port)}  (Ctrl-C stops it)")
                announced = True


def _is_empty_folder(path: Path) -> bool:
    try:
        return not any(path.iterdir())
    except OSError:
        return False
