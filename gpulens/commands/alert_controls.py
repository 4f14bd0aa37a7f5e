"""The commands under `gpulens alerts`. They reach the alerting process only through the store."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from gpulens import options
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

if TYPE_CHECKING:
    from gpulens_alerts.folder import Folder


Webhook = Annotated[
    str | None, typer.Option(metavar="URL", help="Send alerts here: a webhook, Slack or an Apprise URL.")
]
Names = Annotated[list[str] | None, typer.Option(metavar="NAME", help="May be repeated, and have * and ?.")]
_ID = "The id of an alert or of a finding."


@contextmanager
def _folder(store: str | None, config: Path | None) -> Iterator["Folder"]:
    from gpulens.reading import open_store
    from gpulens_alerts.folder import Folder

    folder = Folder(open_store(store, config))
    with folder.using():
        yield folder


def _confirm(folder: "Folder", sentence: str, as_json: bool, value: object) -> None:
    from gpulens.display import print_wrapped
    from gpulens_alerts.status import is_running

    if as_json:
        options.print_json(value)
        return
    print_wrapped(sentence)
    if not is_running(folder, time.time()):
        print_wrapped("No alerting process is running on this store. This takes effect when one does.")


def status(store: options.Store = None, config: options.Config = None, as_json: options.Json = False) -> None:
    """Show what is firing, silenced, waiting or undelivered."""
    from gpulens.alert_tables import print_status
    from gpulens_alerts.status import overview

    with _folder(store, config) as folder:
        found = overview(folder, time.time())
    (options.print_json if as_json else print_status)(found)


def log(
    name: Annotated[str | None, typer.Argument(metavar="ID", help=_ID)] = None,
    receiver: Annotated[str | None, typer.Option(metavar="NAME", help="Only this receiver's.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only what did not get through.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show the last N.")] = 50,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """List the tries at delivery, and how each went."""
    from gpulens.alert_tables import print_log
    from gpulens_alerts.status import deliveries

    with _folder(store, config) as folder:
        entries = deliveries(folder, name, receiver, failed, limit)
    (options.print_json if as_json else print_log)(entries)


def ack(
    name: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What you are doing about it.")] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Say that you are on it: the alert is not repeated."""
    from gpulens_alerts.asking import acknowledge
    from gpulens_alerts.status import acknowledgement_json

    with _folder(store, config) as folder:
        made = acknowledge(folder, name, note, time.time())
        sentence = f"Acknowledged alert {made.key}. You will hear if it changes, and when it ends."
        _confirm(folder, sentence, as_json, {"key": made.key} | acknowledgement_json(made))


def silence(
    length: Annotated[str, typer.Option("--for", metavar="LENGTH", help="Such as 30m, 12h or 7d.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for others to read.")],
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help=_ID)] = None,
    kind: Names = None,
    cluster: Names = None,
    node: Names = None,
    job: Names = None,
    user: Names = None,
    namespace: Names = None,
    severity: Annotated[
        Literal["info", "warning", "critical"] | None, typer.Option(help="Only findings of this severity.")
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """For a while, tell no one of the findings that match."""
    from gpulens_alerts import asking
    from gpulens_alerts.status import matching, silence_json
    from gpulens_core.findings import clock, counted
    from gpulens_core.settings.alerts import Match

    given = {"kinds": kind, "clusters": cluster, "nodes": node, "jobs": job, "users": user}
    given |= {"namespaces": namespace, "severities": [severity] if severity else None}
    match = msgspec.convert({key: list(map(as_text, names or ())) for key, names in given.items()}, Match)
    with _folder(store, config) as folder:
        made, covered = asking.silence(folder, ids or [], match, length, reason, time.time())
        shown = silence_json(made)
        sentence = (
            f"Silence {made.id} holds until {clock(shown['until'])} UTC, for {matching(shown)}. "
            f"It covers {counted(covered, 'open finding')} now."
        )
        _confirm(folder, sentence, as_json, shown)


def unsilence(
    name: Annotated[str, typer.Argument(metavar="ID", help="The silence's id.")],
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """End a silence early."""
    from gpulens_alerts import asking
    from gpulens_alerts.status import silence_json

    with _folder(store, config) as folder:
        ended = asking.unsilence(folder, name, time.time())
        sentence = f"Ended silence {ended.id}. What it hid and is still open will be told."
        _confirm(folder, sentence, as_json, silence_json(ended))


def send_test(
    receivers: Annotated[list[str] | None, typer.Argument(metavar="RECEIVER", help="[default: all]")] = None,
    remote: Annotated[
        bool, typer.Option("--remote", help="Have the running process send it, as with no receivers here.")
    ] = False,
    webhook: Webhook = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Send a made-up alert and its resolution."""
    from gpulens.alert_tables import print_log
    from gpulens_alerts import history, probing
    from gpulens_alerts.status import entry_json
    from gpulens_core.settings import load_settings

    settings = load_settings(config, {"store": store, "alerts.webhook": webhook})
    if any("://" in name for name in receivers or ()):
        raise UserError("RECEIVER is a name from the settings. To test a URL, give --webhook URL.")
    if remote and webhook is not None:
        raise UserError("With --remote the running process uses its own receivers. Leave out --webhook.")
    has_store = store or config or "://" in settings.store or Path(settings.store).exists()
    if not (remote or settings.alerts.all_receivers() or has_store):
        raise UserError("Give --webhook URL, receivers in --config, or the --store on which alerting runs.")
    if remote or not settings.alerts.all_receivers():
        with _folder(store, config) as folder:
            entries = probing.through_store(folder, receivers or [])
    else:
        entries = probing.from_here(settings, receivers or [])
        with suppress(UserError), _folder(store, config) as folder:  # a test needs no store
            folder.prepare()
            history.archive(folder, entries)
    (options.print_json if as_json else print_log)([entry_json(entry) for entry in entries])
    if failed := sorted({entry.receiver for entry in entries if entry.error}):
        raise UserError(f"The test did not reach {', '.join(failed)}.")
