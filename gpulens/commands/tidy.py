"""`gpulens tidy`."""

from typing import Annotated

import typer

from gpulens import options


def tidy(
    store: options.Store = None,
    config: options.Config = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")
    ] = False,
    now: Annotated[
        bool, typer.Option("--now", help="Remove old files at once. A query that is reading them fails.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="First read every file, and name damaged ones.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Merge a store's small files, update gpu_hourly and apply retention, once.

    `gpulens pipeline` and `gpulens up` do this on their own. It is safe to run beside them.
    """
    import time

    from gpulens_core.errors import UserError
    from gpulens_core.findings import counted
    from gpulens_core.settings import load_settings
    from gpulens_core.store.layout import Store
    from gpulens_core.text import duration, printable
    from gpulens_pipeline.housekeeping.background import store_clock
    from gpulens_pipeline.housekeeping.tidying import Tidying

    settings = load_settings(config, {"store": store, "housekeeping.grace_s": 0 if now else None})
    opened = Store.open(settings.store)
    if not dry_run:
        opened.check_writable(allow_full=True)
    tidying = Tidying(
        opened, settings.housekeeping, time.time if dry_run else store_clock(opened), dry_run=dry_run
    )
    if verify:
        tidying.verify()
    report = tidying.run()
    lines = report.lines() or ["Nothing to merge or remove."]
    lines += [
        f"{path} is damaged, and is left alone. Restore it from a backup, or delete it."
        for path in report.damaged
    ]
    if verify and not (report.damaged or report.problems):
        lines.append("Every file can be read.")
    if report.waiting_files:
        lines.append(
            f"For the sake of running queries, {counted(report.waiting_files, 'old file')} will stay for "
            f"{duration(settings.housekeeping.grace_s)}, and go at the first tidying after that. "
            "--now does not wait."
        )
    if dry_run:
        lines.append("This was a dry run: nothing was changed.")
    if as_json:
        options.print_json(report)
    else:
        typer.echo("\n".join(map(printable, lines)))
    if report.problems:
        raise UserError(" ".join(report.problems))
