"""A tiny cluster: its settings, its senders and its workers."""

import json
import signal
import threading
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpulens_core.settings import Settings

from .places import Folder
from .processes import Process, environment
from .tapes import write_tape
from .workload import Tapes, rough_tape

CUT_OFF = "cut-off"  # its spool is the smallest allowed, and it is never killed
RESTARTED = "restarted"  # each kill costs it what it had in memory
FIRST_MESSAGES = 12  # of each steady node, which are due from the start
_ROOMY_SPOOL_BYTES, _SMALL_SPOOL_BYTES = 2**26, 2**16


def settings_of(bootstrap: str, store: str, *, short: bool) -> dict[str, Any]:
    name = f"faults-{uuid.uuid4().hex[:8]}"
    return {
        "store": store,
        "kafka": {
            **{"bootstrap": bootstrap, "topic_prefix": name, "group": name},
            **{"partitions": 2 if short else 3, "timeout_s": 5, "session_timeout_s": 4},
        },
        "worker": {
            "gather_s": 3 if short else 2,
            "commit_interval_s": 1,
            "snapshot_interval_s": 7,
            "tick_interval_s": 2,
        },
        # The tapes run faster than the clock. No fault lasts until these, in the time of either.
        "pipeline": {"silence_s": 3600, "job_end_s": 3600, "cluster_deadline_s": 3600},
        "detectors.anomaly": {"enabled": False},
        "housekeeping": {"interval_s": 5, "grace_s": 2},
    }


def _toml(settings: dict[str, Any]) -> str:
    lines = []
    for name, value in settings.items():
        keys = (
            {f"{name}.{key}": each for key, each in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
        lines += [f"{key} = {json.dumps(each, ensure_ascii=False)}\n" for key, each in keys.items()]
    return "".join(lines)


class Site:
    def __init__(
        self, folder: Path, place: Folder, brokers: Sequence[Any], tapes: Tapes, seed: int, *, short: bool
    ) -> None:
        self.folder, self.place, self.brokers = folder, place, brokers
        self.journals = folder / "journals"
        self.journals.mkdir()
        self.rough_tape = rough_tape(seed)
        self.locks: defaultdict[str, threading.Lock] = defaultdict(
            threading.Lock
        )  # one fault at a time on each
        self._tape_length = max(map(len, tapes.values()))
        self.release(0)

        config, bootstrap = folder / "gpulens.toml", ",".join(broker.bootstrap for broker in brokers)
        config.write_text(_toml(settings_of(bootstrap, place.store, short=short)))
        self.settings = msgspec.toml.decode(config.read_bytes(), type=Settings)

        def process(name: str, *arguments: object) -> Process:
            return Process(name, arguments, folder, environment(**place.environment))

        self.senders: dict[str, Process] = {}
        for node, tape in (tapes | dict.fromkeys((CUT_OFF, RESTARTED), self.rough_tape)).items():
            write_tape(folder / f"{node}.tape", tape)
            spool = (place.spools / node, _SMALL_SPOOL_BYTES if node == CUT_OFF else _ROOMY_SPOOL_BYTES)
            self.senders[node] = process(
                node, "faults.sender", folder, node, *spool, *["--steady"][: node in tapes]
            )
        *self.workers, self.visitor = (
            process(name, "gpulens", "pipeline", "--config", config)
            for name in ("worker-a", "worker-b", "visitor")
        )
        self.tidier = process("tidy", "gpulens", "tidy", "--config", config)
        self.last_tidier = process("last-tidy", "gpulens", "tidy", "--now", "--config", config)
        self.processes = [*self.senders.values(), *self.workers, self.visitor, self.tidier, self.last_tidier]

    def release(self, share: float) -> None:
        """Let the steady nodes send that share of their tapes."""
        with (self.folder / "progress").open("ab") as progress:
            progress.truncate(max(progress.tell(), FIRST_MESSAGES, round(share * self._tape_length)))

    def workers_said(self, words: str) -> int:
        return sum(worker.said(words) for worker in (*self.workers, self.visitor))

    def stop(self, processes: Sequence[Process]) -> None:
        for process in processes:
            process.signal(signal.SIGTERM)
        for process in processes:
            process.wait()

    def close(self) -> None:
        for process in self.processes:
            process.kill()
