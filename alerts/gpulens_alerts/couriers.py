"""Sends each receiver's messages in a thread apart, so that one which stalls delays no other."""

import queue
import threading
from collections.abc import Iterable
from contextlib import suppress

from gpulens_alerts.notification import DeliveryError, Notification, Receiver, TryAgain
from gpulens_alerts.receivers import make_receiver
from gpulens_alerts.receivers.pagerduty import PagerDuty
from gpulens_alerts.state import Delivery
from gpulens_core.settings.receivers import ReceiverSettings

Result = tuple[Delivery, DeliveryError | None]


class Couriers:
    def __init__(self, receivers: dict[str, Receiver]) -> None:
        self.receivers = receivers
        self.busy: set[str] = set()
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()

    @classmethod
    def of(cls, settings: Iterable[ReceiverSettings]) -> "Couriers":
        return cls({each.name: make_receiver(each) for each in settings})

    @property
    def pagers(self) -> set[str]:
        return {name for name, receiver in self.receivers.items() if isinstance(receiver, PagerDuty)}

    @property
    def refresh_s(self) -> dict[str, float]:
        return {name: each.refresh_s for name, each in self.receivers.items() if each.refresh_s}

    def start(self, delivery: Delivery) -> None:
        def send() -> None:
            self._results.put((delivery, try_once(self.receivers[delivery.receiver], delivery.notification)))

        self.busy.add(delivery.receiver)
        threading.Thread(target=send, name=f"alerts-{delivery.receiver}", daemon=True).start()

    def results(self, timeout_s: float) -> list[Result]:
        """Waits for the first."""
        results: list[Result] = []
        with suppress(queue.Empty):
            while True:
                results.append(self._results.get(timeout=0 if results else timeout_s))
        self.busy -= {delivery.receiver for delivery, _ in results}
        return results


def try_once(receiver: Receiver, message: Notification) -> DeliveryError | None:
    try:
        receiver.send(message)
    except DeliveryError as error:
        return error
    except Exception as error:  # its text may hold the URL
        return TryAgain(f"a fault in gpulens ({type(error).__name__})")
    return None
