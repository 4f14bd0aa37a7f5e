"""Messages that wait for their receivers: which is next, and what follows from a try."""

from collections import Counter

from msgspec.structs import replace

from gpulens_alerts.notification import DeliveryError, Notification, TryAgain
from gpulens_alerts.state import RANK, Channel, Delivery, Entry, Outcome, State, digest, thread
from gpulens_core.settings.alerts import AlertSettings
from gpulens_core.text import duration

MOST_WAITING = 2000  # for each receiver
_MOST_FAILED = 1000
_LONGEST_WAIT_S = 60.0
_ROUTINE = ("refresh", "heartbeat")  # another is coming, so these get one try and stay out of the log
_TRIED_ONCE = (*_ROUTINE, "test")


def add(state: State, receiver: str, message: Notification, now: float) -> None:
    message = identified(message, receiver, now)
    for waiting in list(state.outbox.values()):
        if waiting.notification.reason in _ROUTINE and _thread(waiting) == thread(receiver, message.key):
            del state.outbox[waiting.notification.id]
    state.outbox[message.id] = Delivery(receiver, message)


def identified(message: Notification, receiver: str, now: float) -> Notification:
    return replace(message, id=f"msg_{digest(receiver, message.key, message.status, message.reason, now)}")


def take(state: State, receiver: str, now: float) -> Delivery | None:
    """The next to try. One that has failed waits for the back-off, and keeps only its own alert waiting."""
    _drop_unheard(state, receiver, now)
    channel = state.channels[receiver]
    heads: dict[str, Delivery] = {}
    for delivery in state.outbox.values() if now >= channel.blocked_until else ():
        if delivery.receiver == receiver:
            heads.setdefault(delivery.notification.key, delivery)
    due = (each for each in heads.values() if not each.tries or now >= channel.retry_at)
    if (chosen := min(due, key=lambda each: _urgency(each, channel), default=None)) is None:
        return None
    state.outbox[chosen.notification.id] = chosen = replace(chosen, tries=chosen.tries + 1)
    return chosen


def _urgency(delivery: Delivery, channel: Channel) -> tuple[int, ...]:
    """The worst first. But while tries fail they take turns, since one message may be what fails."""
    routine, rank = delivery.notification.reason in _ROUTINE, -RANK[delivery.notification.severity]
    return (routine, delivery.tries, rank) if channel.failures else (routine, rank, delivery.tries)


def settle(state: State, delivery: Delivery, error: DeliveryError | None, now: float) -> None:
    message, channel = delivery.notification, state.channels[delivery.receiver]
    state.channels[delivery.receiver] = _after(channel, error, now)
    if error is None and message.reason != "heartbeat":
        _note_heard(state, delivery, now)
    if message.reason in _ROUTINE:
        state.outbox.pop(message.id, None)
        if error and not channel.error:
            _log(state, delivery, "retrying", str(error), now)
    elif error is None:
        state.outbox.pop(message.id, None)
        _log(state, delivery, "delivered", None, now)
    elif message.id not in state.outbox:
        pass  # it was given up during the try
    elif isinstance(error, TryAgain) and message.reason not in _TRIED_ONCE:
        _log(state, delivery, "retrying", str(error), now)
    else:
        _fail(state, delivery, str(error), now)


def _after(channel: Channel, error: DeliveryError | None, now: float) -> Channel:
    if error is None:
        return Channel(address=channel.address, delivered=now)
    # First tries go out during a back-off too. They must not lengthen it, or a blip would cost a minute.
    if not isinstance(error, TryAgain) or (now < channel.retry_at and not error.retry_after_s):
        return replace(channel, error=str(error))
    # A receiver that says when to come back needs no guess on top of that.
    wait_s = min(2.0 ** min(channel.failures, 30), _LONGEST_WAIT_S)
    blocked_until = now + max(error.retry_after_s, 1) if error.retry_after_s else 0
    retry_at = blocked_until or now + wait_s
    return replace(
        channel,
        failures=channel.failures + 1,
        retry_at=retry_at,
        blocked_until=blocked_until,
        error=str(error),
    )


def expire(state: State, settings: AlertSettings, now: float) -> None:
    """Give up what has waited too long, or the oldest of too many."""
    waiting = Counter(delivery.receiver for delivery in state.outbox.values())
    for delivery in list(state.outbox.values()):
        age_s = now - delivery.notification.created.timestamp()
        is_due = age_s > settings.give_up_s or waiting[delivery.receiver] > MOST_WAITING
        waiting[delivery.receiver] -= 1
        if is_due and delivery.notification.id in state.outbox:
            channel = state.channels.get(delivery.receiver)
            cause = (channel.error or "too many were waiting") if channel else "no such receiver is set up"
            _fail(state, delivery, f"given up after {duration(age_s)}: {cause}", now)
    for number, (name, entry) in enumerate(reversed(list(state.failed.items()))):
        if number >= _MOST_FAILED or now - entry.at > settings.keep_log_s:
            del state.failed[name]


def _drop_unheard(state: State, receiver: str, now: float) -> None:
    """An alert of which no firing message got through is not resolved or acknowledged either."""
    reachable = set(state.heard)
    for delivery in [each for each in state.outbox.values() if each.receiver == receiver]:
        message, name = delivery.notification, _thread(delivery)
        if message.status == "firing" and message.reason != "acknowledged":
            reachable.add(name)
        elif name not in reachable:
            del state.outbox[message.id]
            _log(state, delivery, "skipped", "the alert itself was not delivered", now)


def _fail(state: State, delivery: Delivery, error: str, now: float) -> None:
    message, name = delivery.notification, _thread(delivery)
    del state.outbox[message.id]
    entry = _log(state, delivery, "failed", error, now)
    if message.reason not in _TRIED_ONCE:
        state.failed[message.id] = entry
    if message.status == "resolved":
        state.heard.pop(name, None)
    elif name in state.told:
        state.told[name] = replace(state.told[name], lost=True)


def _note_heard(state: State, delivery: Delivery, now: float) -> None:
    if delivery.notification.status == "firing":
        state.heard.setdefault(_thread(delivery), now)
    else:
        state.heard.pop(_thread(delivery), None)


def _thread(delivery: Delivery) -> str:
    return thread(delivery.receiver, delivery.notification.key)


def _log(state: State, delivery: Delivery, outcome: Outcome, error: str | None, now: float) -> Entry:
    entry = entry_of(delivery, outcome, error, now)
    state.log[entry.name] = entry
    return entry


def entry_of(delivery: Delivery, outcome: Outcome, error: str | None, now: float) -> Entry:
    message = delivery.notification
    return Entry(
        at=now,
        id=message.id,
        key=message.key,
        receiver=delivery.receiver,
        status=message.status,
        reason=message.reason,
        severity=message.severity,
        title=message.title,
        findings=tuple(finding.id for finding in message.findings),
        outcome=outcome,
        tries=delivery.tries,
        error=error,
    )
