"""The dashboard's process: `python -m gpulens_dashboard.child ADDRESS PORT`, with the settings on standard input."""

import os
import pickle
import sys
import threading
from pathlib import Path

from gpulens_dashboard import serving

_OPTIONS = {
    "server.headless": "true",  # also no prompt for an e-mail address
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": "false",
    "client.toolbarMode": "minimal",  # no deploy button
    "client.showErrorLinks": "false",
    "client.showErrorDetails": "none",
    "theme.light.primaryColor": "#0072b2",
    "theme.dark.primaryColor": "#3a9bd5",
    "theme.baseFontSize": "15",
    "server.maxUploadSize": "100",
    "global.developmentMode": "false",
    "logger.hideWelcomeMessage": "true",
    "logger.level": "warning",
    "runner.magicEnabled": "false",
}


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(address: str, port: str) -> None:
    serving.settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from streamlit import net_util
    from streamlit.web import cli

    # Streamlit asks an outside service for this machine's address when it meets an unknown origin,
    # and has no option against it.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    options = _OPTIONS | {"server.address": address, "server.port": port}
    flags = [f"--{name}={value}" for name, value in options.items()]
    cli.main(["run", str(Path(__file__).with_name("app.py")), *flags])


if __name__ == "__main__":
    main(*sys.argv[1:])
