"""Takes the backlog to the broker, and to disk while the broker is away."""

import logging
import random
import threading

from gpulens_core.text import printable
from gpulens_core.transport.base import MessagesRefused, Outgoing, Transport, TransportUnavailable
from gpulens_producers.agent import metrics
from gpulens_producers.agent.backlog import Backlog

log = logging.getLogger(__name__)

# A message goes to disk only if the broker takes longer than this, so a healthy agent writes nothing.
_PATIENCE_S = 1.0
_FIRST_RETRY_S = 0.5
_LAST_RETRY_S = 15.0
_CLOSE_SEND_S = 2.5
_CLOSE_SAVE_S = 2.0


class Courier:
    def __init__(self, backlog: Backlog, transport: Transport, key: bytes) -> None:
        self._backlog = backlog
        self._transport = transport
        self._key = key
        self._to_send = threading.Event()
        self._to_save = threading.Event()
        self._closing = threading.Event()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._send_forever, name="send", daemon=True)
        self._keeper = threading.Thread(target=self._save_forever, name="spool", daemon=True)
        metrics.SENT.add(0)
        metrics.SEND_FAILURES.add(0)
        self._sender.start()
        self._keeper.start()

    def notify(self) -> None:
        """The backlog has a new message."""
        self._to_send.set()
        self._to_save.set()

    def close(self) -> None:
        """Send what the broker takes in a moment, and save the rest."""
        self._closing.set()
        self._to_send.set()
        self._sender.join(_CLOSE_SEND_S)
        self._closed.set()
        self._to_save.set()
        self._keeper.join(_CLOSE_SAVE_S)

    def _send_forever(self) -> None:
        retry_s = 0.0
        while not self._closed.is_set():
            self._to_send.clear()
            closing = self._closing.is_set()
            if not self._backlog:
                if closing:
                    return
                self._to_send.wait()
            elif (trouble := self._send_oldest(just_one=retry_s > 0)) is None:
                if retry_s:
                    log.info("The broker is back. Messages still to send: %d.", len(self._backlog))
                retry_s = 0.0
            elif closing:
                return
            else:
                metrics.SEND_FAILURES.add(1)
                if not retry_s:
                    log.warning("Cannot send, so samples are kept until later. %s", printable(trouble))
                retry_s = min(2 * retry_s or _FIRST_RETRY_S, _LAST_RETRY_S)
                # At random, so that a cluster's agents do not all return to the broker at once.
                self._closing.wait(retry_s * random.uniform(0.5, 1))

    def _send_oldest(self, *, just_one: bool) -> str | None:
        """What went wrong, if the messages must be sent again."""
        batch = self._backlog.oldest(just_one=just_one)
        entries = [entry for entry, _ in batch]
        refused = []
        try:
            self._transport.publish("samples", [Outgoing(data, self._key) for _, data in batch])
        except MessagesRefused as error:
            log.warning(
                "The broker refused a message, whose samples count as dropped. %s", printable(str(error))
            )
            refused = [entries[index] for index in error.indexes]
        except TransportUnavailable as error:
            return str(error)
        except Exception as error:  # if this thread died, the agent would look alive and send nothing
            return f"{type(error).__name__}: {error}"
        self._backlog.acknowledge(entries, lost=refused)
        metrics.SENT.add(len(entries) - len(refused))
        return None

    def _save_forever(self) -> None:
        failing = last = False
        while not last:
            self._to_save.wait()
            self._closed.wait(_PATIENCE_S)
            self._to_save.clear()
            last = self._closed.is_set()
            try:
                self._backlog.save()
                failing = False
            except OSError as error:
                if not failing:
                    log.warning("Cannot write to the spool (%s), so samples wait in memory.", error.strerror)
                failing = True
