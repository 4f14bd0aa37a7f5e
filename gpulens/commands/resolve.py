"""`gpulens resolve`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gpulens import options


def resolve(
    finding_id: Annotated[str, typer.Argument(metavar="ID", help="As `gpulens findings` shows it.")],
    store: options.Store = None,
    config: options.Config = None,
) -> None:
    """End an open finding, such as a hardware fault that has been repaired."""
    import polars as pl

    from gpulens import display, reading
    from gpulens_core.findings import clock, place
    from gpulens_core.store.commit import Import
    from gpulens_core.tables import SCHEMAS

    opened = reading.open_store(store, config)
    finding = reading.find(opened, finding_id)
    name = f"{finding['kind']} on {place(finding)}{' (simulated)' if finding['simulated'] else ''}"
    if finding["end"] is not None:
        display.print_wrapped(f"Nothing to do: {name} ended at {clock(finding['end'])} UTC.")
        return
    now = datetime.now(UTC)
    # The clocks of the node and of the pipeline may both be ahead of this one.
    ended = finding | {
        "end": max(now, finding["start"]),
        "revision": max(round(now.timestamp() * 1e6), finding["revision"] + 1),
    }
    with Import(opened, f"resolve {finding_id} {finding['revision']}") as change:
        if not change.already_done:
            change.add({"findings": pl.DataFrame([ended], schema=SCHEMAS["findings"])})
    display.print_wrapped(f"Resolved {name}.")
