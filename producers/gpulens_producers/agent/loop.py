"""The agent's life: sample on time, seal messages, and say goodbye."""

import logging
import math
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from gpulens_core import wire
from gpulens_core.monitoring import watched
from gpulens_core.settings import Settings
from gpulens_core.settings.agent import AgentSettings
from gpulens_core.store.layout import store_identity
from gpulens_core.text import printable, size
from gpulens_core.transport.base import Transport
from gpulens_producers.agent.backlog import MEMORY_MAX_BYTES, Backlog
from gpulens_producers.agent.courier import Courier
from gpulens_producers.agent.messages import MessageWriter
from gpulens_producers.agent.node import Node, system_of
from gpulens_producers.agent.schedulers import find_scheduler, reported_name
from gpulens_producers.agent.spool import Spool
from gpulens_producers.agent.state import KernelCursor, state_folder
from gpulens_producers.collectors.gpus import open_gpus

log = logging.getLogger(__name__)

_MAX_WAIT_S = 1.0
_STUCK_S = 90.0  # above the longest interval


def run_agent(settings: Settings, transport: Transport, stop: threading.Event, *, spool: bool = True) -> None:
    """Sample until `stop`, then send a closing message. Without `spool`, unsent messages wait in memory."""
    name, system = reported_name(settings), system_of(settings.agent)
    boot_id = system.boot_id()
    folder = state_folder(settings)
    # Without a broker, each store has its own history of this node.
    cursor = KernelCursor(folder, "kafka" if spool else store_identity(settings.store), boot_id)
    with ExitStack() as held:
        backlog = _open_backlog(folder if spool else None, settings.agent.spool_max_bytes, held)
        gpus = held.enter_context(closing(open_gpus(settings.agent, system)))
        scheduler = find_scheduler(settings, name)
        node = held.enter_context(closing(Node(settings.agent, gpus, cursor.load(), scheduler)))
        courier = held.enter_context(
            closing(Courier(backlog, transport, wire.node_key(settings.cluster, name)))
        )
        writer = MessageWriter(settings.cluster, name, boot_id, backlog, cursor.save)
        _sample_until(stop, settings.agent, node, writer, courier)
    if backlog:
        fate = "are in the spool for the next run" if backlog.is_saved else "are lost"
        log.warning("Stopped with %d messages unsent, which %s.", len(backlog), fate)


def _open_backlog(folder: Path | None, max_bytes: int, held: ExitStack) -> Backlog:
    if folder:
        try:
            return Backlog(held.enter_context(closing(Spool(folder))), max_bytes)
        except OSError as error:
            log.warning(
                "Cannot use a spool in %s (%s), so up to %s waits in memory. Set agent.spool_dir.",
                *(printable(str(folder)), error.strerror, size(min(MEMORY_MAX_BYTES, max_bytes))),
            )
    return Backlog(None, max_bytes)


def _sample_until(
    stop: threading.Event, settings: AgentSettings, node: Node, writer: MessageWriter, courier: Courier
) -> None:
    wait_s = min(0.6 * settings.interval_s, _MAX_WAIT_S)
    start_s = sample_s = send_s = time.monotonic()
    with watched("agent", _STUCK_S) as turned:
        while not stop.wait(max(min(sample_s, send_s) - time.monotonic(), 0)):
            turned()
            now_s = time.monotonic()
            if now_s >= sample_s:
                writer.add(node.observe(_now_us(), wait_s))
                sample_s = next_beat(start_s, settings.interval_s, time.monotonic())
            if now_s >= send_s or writer.urgent:
                writer.seal(_now_us())
                courier.notify()
                send_s = next_beat(start_s, settings.send_interval_s, now_s)
    writer.add(node.last_events(_now_us(), wait_s))
    writer.seal(_now_us(), closing=True)


def next_beat(start_s: float, interval_s: float, now_s: float) -> float:
    """Beats keep to a grid, so they do not drift, and those missed in a pause are not made up."""
    return start_s + (math.floor((now_s - start_s) / interval_s) + 1) * interval_s


def _now_us() -> int:
    return time.time_ns() // 1000
