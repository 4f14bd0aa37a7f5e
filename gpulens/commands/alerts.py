"""`gpulens alerts`."""

import logging
from typing import Annotated

import typer

from gpulens import options
from gpulens.commands.alert_controls import Webhook, ack, send_test, silence, status, unsilence
from gpulens.commands.alert_controls import log as show_log
from gpulens_core.errors import UserError
from gpulens_core.text import printable

log = logging.getLogger(__name__)

alerts = typer.Typer(rich_markup_mode=None)
for command in (status, show_log, ack, silence, unsilence):
    alerts.command()(command)
alerts.command("test")(send_test)


@alerts.callback(invoke_without_command=True, subcommand_metavar="[COMMAND]")
def run(
    context: typer.Context,
    webhook: Webhook = None,
    store: options.Store = None,
    config: options.Config = None,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Not used: findings are read from the store.")
    ] = None,
    duration: options.Duration = None,
    metrics: options.Metrics = None,
) -> None:
    """Tell people of the findings in a store. Its commands show and control that, from any machine."""
    if command := context.invoked_subcommand:
        if any(value is not None for value in context.params.values()):
            raise UserError(f"Put the options after the command: gpulens alerts {command} --store DIR ...")
        return
    from gpulens.parts import stop_signal_for_polars

    stop = stop_signal_for_polars(duration)

    from gpulens_alerts.follower import lanes
    from gpulens_alerts.service import alerting
    from gpulens_core.monitoring import serve
    from gpulens_core.settings import load_settings
    from gpulens_core.store.layout import Store

    flags = {"store": store, "alerts.webhook": webhook, "monitoring.listen": metrics}
    settings = load_settings(config, flags)
    receivers, actions = settings.alerts.all_receivers(), settings.actions
    if not receivers and actions.mode == "off":
        raise UserError(
            "There is no one to tell. Give --webhook URL, or receivers in --config: see docs/alerts.md."
        )
    start = alerting(settings)
    with serve(settings.monitoring):
        opened = Store.create(settings.store)
        names = ", ".join(receiver.name for receiver in receivers) or "no one"
        log.info(printable(f"Alerting on the findings in {opened.root}, to {names}."))
        if actions.mode != "off":
            where = f"{actions.scheduler}, for the findings of cluster {settings.cluster}"
            log.info(printable(f"Actions are {'on' if actions.mode == 'on' else 'a dry run'} in {where}."))
        if not lanes(opened, "summaries-"):
            log.warning("No pipeline has written to this store yet. Alerts need the same --store as it has.")
        work = start(opened)
        work(stop)
    log.info("Stopped.")
