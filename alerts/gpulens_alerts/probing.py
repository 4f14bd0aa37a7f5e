"""`gpulens alerts test`: a made-up alert and its resolution, sent from here or by the alerting process."""

import time
from collections.abc import Collection, Sequence

from gpulens_alerts import history, outbox, status, wording
from gpulens_alerts.controls import Probe, submit, whoami
from gpulens_alerts.couriers import Couriers, try_once
from gpulens_alerts.folder import Folder
from gpulens_alerts.journal import Journal
from gpulens_alerts.state import Delivery, Entry, Outcome
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings

_ANSWER_S = 60.0
_POLL_S = 0.2


def from_here(settings: Settings, names: Sequence[str]) -> list[Entry]:
    configured = {each.name: each for each in settings.alerts.all_receivers()}
    probe = Probe(at=time.time(), by=whoami(), receivers=_chosen(names, configured))
    messages = wording.probe(probe.id, probe.by, settings.cluster, settings.alerts.dashboard_url, probe.at)
    couriers, entries = Couriers.of(configured[name] for name in probe.receivers), []
    for name, receiver in couriers.receivers.items():
        for message in messages:
            delivery = Delivery(name, outbox.identified(message, name, probe.at), tries=1)
            error = try_once(receiver, delivery.notification)
            outcome: Outcome = "failed" if error else "delivered"
            entries.append(outbox.entry_of(delivery, outcome, str(error) if error else None, time.time()))
            if error:
                break
    return entries


def through_store(folder: Folder, names: Sequence[str]) -> list[Entry]:
    journal = Journal(folder)
    if not status.is_running(folder, time.time()):
        raise UserError(
            f"No alerting process is running on {folder.store.root}. Start one, "
            "or test from here with --webhook URL or --config FILE."
        )
    probe = Probe(at=time.time(), by=whoami(), receivers=_chosen(names, journal.state.channels))
    submit(folder, probe)
    deadline = time.monotonic() + _ANSWER_S
    while True:
        journal.catch_up()
        recent = history.entries(folder, journal.state, since=probe.at - _ANSWER_S)
        entries = sorted((each for each in recent if each.key.endswith(probe.id)), key=lambda each: each.at)
        if not (
            late := {*probe.receivers} - {each.receiver for each in entries if each.status == "resolved"}
        ):
            return entries
        if time.monotonic() > deadline:
            raise UserError(
                f"The test has not reached {', '.join(sorted(late))} in {_ANSWER_S:.0f} s. "
                "See `gpulens alerts status` and `gpulens alerts log`."
            )
        time.sleep(_POLL_S)


def _chosen(names: Sequence[str], configured: Collection[str]) -> tuple[str, ...]:
    if any(name not in configured for name in names):
        # Not the name itself: it may be a URL that was meant for --webhook.
        raise UserError(f"There is no receiver of that name. There are: {', '.join(configured)}.")
    return tuple(dict.fromkeys(names or configured))
