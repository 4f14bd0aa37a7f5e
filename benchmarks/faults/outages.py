"""Faults of processes, brokers and disks. Each mends what it broke, and says whether it truly struck."""

import random
import signal
import time
from typing import Any

from gpulens_core.transport.base import TransportUnavailable
from gpulens_core.transport.kafka_connection import Connection
from gpulens_core.transport.kafka_topics import topic_name

from .processes import Process, Stalled, comes_true, wait_for
from .site import CUT_OFF, Site

_TOOK = "Took samples"
_REFUSED = 2


def _await_a_random_point(worker: Process, chance: random.Random) -> None:
    """Mostly within a commit, which a moment picked by the clock would seldom hit."""
    in_commit = chance.random() < 0.7
    if in_commit:
        worker.catch_writing(within_s=6)
    time.sleep(chance.uniform(0, 0.03 if in_commit else 2))


def _kill(process: Process) -> None:
    if process.kill() != -signal.SIGKILL:
        raise Stalled(f"{process.name} had ended by itself: see {process.log}.")


def _start(site: Site, worker: Process) -> None:
    worker.start()
    try:
        worker.wait_to_say(_TOOK)
    except Stalled:
        if not (site.place.stops_a_start and worker.kill() == _REFUSED):
            raise
        with site.locks["store"]:  # as a supervisor would, and this time while the store works
            worker.start()
            worker.wait_to_say(_TOOK)


def kill_worker(site: Site, chance: random.Random) -> bool:
    worker = chance.choice(site.workers)
    with site.locks[worker.name]:
        _await_a_random_point(worker, chance)
        _kill(worker)
        _start(site, worker)
    return True


def pause_worker(site: Site, chance: random.Random) -> bool:
    """Until the other has taken partitions and had time to commit to them."""
    sleeper, other = chance.sample(site.workers, 2)
    with site.locks["pause"], site.locks[sleeper.name]:
        _await_a_random_point(sleeper, chance)
        sleeper.signal(signal.SIGSTOP)
        try:
            time.sleep(site.settings.kafka.session_timeout_s * 0.8)
            taken = site.workers_said(_TOOK)
            struck = comes_true(lambda: site.workers_said(_TOOK) > taken, within_s=30)
            other.catch_writing(within_s=4)
            time.sleep(chance.uniform(0, 0.5))
        finally:
            sleeper.signal(signal.SIGCONT)
    return struck


def join_and_leave(site: Site, chance: random.Random) -> bool:
    with site.locks["visitor"]:
        _start(site, site.visitor)
        _await_a_random_point(site.visitor, chance)
        site.stop([site.visitor])
    return True


def kill_compaction(site: Site, chance: random.Random) -> bool:
    """That of `gpulens tidy`. The workers compact too, and die in the middle of it by chance."""
    with site.locks["tidy"]:
        comes_true(site.place.has_files_to_merge, within_s=15, every_s=0.5)
        site.tidier.start()
        for _ in range(chance.choice((1, 1, 2, 4))):
            site.tidier.catch_writing(within_s=60)
        time.sleep(chance.uniform(0, 0.05))
        return site.tidier.kill() == -signal.SIGKILL


def kill_agent(site: Site, chance: random.Random) -> bool:
    """Half the time it is cut off first, so that it dies with messages in its spool."""
    sender = chance.choice([each for node, each in site.senders.items() if node != CUT_OFF])
    cut = site.folder / f"{sender.name}.cut"
    with site.locks[sender.name]:
        if chance.random() < 0.5:
            cut.touch()
        time.sleep(chance.uniform(0, 3))
        _kill(sender)
        cut.unlink(missing_ok=True)
        sender.start()
        sender.wait_to_say("Sending.")
    return True


def fill_spool(site: Site, chance: random.Random) -> bool:
    sender, cut = site.senders[CUT_OFF], site.folder / f"{CUT_OFF}.cut"
    with site.locks[CUT_OFF]:
        enough = sender.said("Dropped samples.") + chance.randint(1, 6)
        cut.touch()
        wait_for("the spool to overflow", lambda: sender.said("Dropped samples.") >= enough)
        cut.unlink()
    return True


def fail_store(site: Site, chance: random.Random) -> bool:
    with site.locks["store"]:
        complaints = site.workers_said(site.place.complaint)
        with site.place.failing(chance):
            struck = comes_true(lambda: site.workers_said(site.place.complaint) > complaints, within_s=20)
            time.sleep(chance.uniform(0.5, 3))
        time.sleep(3)  # for the workers to get something done before the next
    return struck


def restart_broker(site: Site, chance: random.Random) -> bool:
    """The first, which is also the controller. So no other can take over its partitions."""
    with site.locks["brokers"]:
        _await_replicas(site)
        site.brokers[0].stop(kill=chance.random() < 0.5)
        site.brokers[0].start()
    return True


def lose_leader(site: Site, chance: random.Random) -> bool:
    """Kill the leader of a partition of the samples, and bring it back once another leads."""
    with site.locks["brokers"]:
        _await_replicas(site)
        by_id = {broker.port: broker for broker in site.brokers[1:]}
        if not comes_true(lambda: _leaders(site) & by_id.keys(), within_s=20, every_s=1):
            return False
        lost = chance.choice(sorted(_leaders(site) & by_id.keys() or by_id))
        by_id[lost].stop(kill=True)
        wait_for("a new leader", lambda: (now := _leaders(site)) and not now & {lost, -1}, every_s=1)
        time.sleep(chance.uniform(0, 3))
        by_id[lost].start()
    return True


def _partitions(site: Site) -> list[dict[str, Any]]:
    kafka = site.settings.kafka
    try:
        (topic,) = Connection(kafka).administer(
            lambda admin: admin.describe_topics([topic_name(kafka, "samples")])
        )
    except TransportUnavailable:
        return []
    return list(topic["partitions"])


def _leaders(site: Site) -> set[int]:
    return {partition["leader_id"] for partition in _partitions(site)}


def _await_replicas(site: Site) -> None:
    """Kafka promises nothing for a second failure during the first."""
    whole = {len(site.brokers)}
    wait_for(
        "all replicas", lambda: {len(each["isr_nodes"]) for each in _partitions(site)} == whole, every_s=1
    )
