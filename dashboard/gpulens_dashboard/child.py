"""The dashboard's process: `python -m gpulens_dashboard.child ADDRESS PORT`, with settings as its input."""

import gc
import io
import logging
import os
import pickle
import sys
import threading
from importlib import import_module
from urllib.parse import urlsplit

_OPTIONS = {
    "server.headless": True,  # also no prompt for an e-mail address
    "server.fileWatcherType": "none",
    "server.maxUploadSize": 100,
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "minimal",  # no deploy button
    "client.showErrorDetails": "none",
    "client.showErrorLinks": "false",
    "client.disableDataExport": True,  # a table's own download would leave formulas in
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "theme.light.primaryColor": "#0072b2",
    "theme.dark.primaryColor": "#2b8cc4",
    "theme.baseFontSize": 15,
}


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _start_polars() -> None:
    """Its threads start, and its code is read from disk, on first use."""
    import numpy as np
    import polars as pl

    pl.Series(np.empty(0))  # it loads NumPy then too, and fails if two threads come to that at once
    file = io.BytesIO()
    pl.DataFrame({"name": ["a", "b"], "value": [1.0, None]}).write_parquet(file)
    rows = pl.scan_parquet(file.getvalue()).filter(pl.col("name").is_in(["a"]))
    rows.group_by("name").agg(pl.mean("value")).join(rows, on="name").sort("name").unique().collect()


def _warm_up() -> None:
    """So that the first reader of a page, who may have been paged, waits for no import."""
    from gpulens_dashboard.filter_bar import zones
    from gpulens_dashboard.navigation import MENU

    for module in ("pyarrow", *(f"gpulens_dashboard.{page.module}" for page in MENU.values())):
        import_module(module)
    zones()
    _start_polars()
    gc.freeze()  # Streamlit collects after each page, to free its frames, and would walk these modules too


def main(address: str, port: str) -> None:
    settings, access = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    from streamlit import delta_generator, net_util

    from gpulens_dashboard.app import make_app

    # Streamlit asks an outside service for this machine's address when it meets an unknown origin,
    # and has no option against it.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    # Else the first page waits while it looks through every module, to see whether this is a REPL.
    delta_generator._use_warning_has_been_displayed = True
    options = _OPTIONS | {"server.address": address, "server.port": int(port)}
    url = urlsplit(settings.dashboard.url or "")
    base_path = url.path.rstrip("/")
    if url.netloc:
        origin = f"{url.scheme}://{url.netloc}"
        options |= {"server.baseUrlPath": base_path, "server.corsAllowedOrigins": [origin]}
    _warm_up()
    sys.setswitchinterval(0.001)  # or a busy page would hold up each script on its way out
    make_app(settings, access, base_path).run(config=options)


if __name__ == "__main__":
    main(*sys.argv[1:])
