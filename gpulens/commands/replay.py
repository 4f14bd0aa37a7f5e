"""`gpulens replay`."""

import tomllib
from dataclasses import replace
from datetime import UTC, datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer

from gpulens import options, times
from gpulens.progress import progress_bar
from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings

if TYPE_CHECKING:
    from gpulens_pipeline.replay.period import Period

Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A setting to try, as in detectors.thermal.hold_s=60. Repeatable."
    ),
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From then: 12h, 7d, or a date (UTC).")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to then, spelled the same way.")]
WarmUp = Annotated[str, typer.Option(metavar="LENGTH", help="How much before --since to learn from.")]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")]


def replay(
    tried: Set = None,
    since: Since = None,
    until: Until = None,
    warm_up: WarmUp = "1d",
    cluster: Cluster = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run a stored period again with other settings, and show which findings would come and go.

    With --set it runs twice, with and without those settings. Otherwise it runs once, with the settings of
    --config, and compares with the stored findings. It leaves the store as it is.
    """
    from gpulens import differences
    from gpulens_core.store.layout import Store
    from gpulens_pipeline.replay import run

    values = dict(map(_assignment, tried or []))
    present, settings = (load_settings(config, {"store": store} | more) for more in ({}, values))
    period = _period(since, until, warm_up, cluster)
    opened = Store.open(present.store)
    with progress_bar("Replaying") as (show, _):
        replayed = run.replay(
            opened, period, settings, present if values else None, lambda share: show("Replaying", share)
        )
    changes = {key: (attrgetter(key)(present), attrgetter(key)(settings)) for key in values}
    (differences.print_json if as_json else differences.print_differences)(replayed, changes)


def _assignment(text: str) -> tuple[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, as in detectors.thermal.hold_s=60, not {text!r}.")
    # Lateness and silence are judged on arrival, and the store keeps only the outcome.
    if not (key == "pipeline.window_s" or (key.startswith("detectors.") and key.count(".") == 2)):
        raise UserError(f"--set takes detectors.SECTION.KEY or pipeline.window_s: {key!r} changes no replay.")
    if not value.startswith("["):
        return key, value
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise UserError(f'--set takes a list as TOML spells it, such as ["a", "b"], not {value!r}.') from None


def _period(since: str | None, until: str | None, warm_up: str, cluster: str | None) -> "Period":
    from gpulens_core.text import as_text
    from gpulens_pipeline.replay.period import Period

    now = datetime.now(UTC)
    period = Period(warm_up=times.length("--warm-up", warm_up), cluster=cluster and as_text(cluster))
    if since is not None:
        period = replace(period, since=times.moment("--since", since, now))
    if until is not None:
        period = replace(period, until=times.moment("--until", until, now))
    if since is not None and until is not None and period.since >= period.until:
        raise UserError(f"--since {since} is not before --until {until}.")
    return period
