"""One run: deal faults until enough have struck, let the cluster settle, and check."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import duckdb

from . import checker, outages, workload
from .checker import Glob, Sent
from .journal import entries
from .mischief import ESCAPED, Mischief
from .places import Folder
from .processes import PATIENCE_S, Stalled, comes_true, wait_for
from .site import CUT_OFF, FIRST_MESSAGES, Site

Fault = Callable[[Site, random.Random], bool]
Deck = dict[str, tuple[Fault, int]]  # by name, with how many of it a round has

_AT_ONCE = 8
_GLOB_EVERY = 10  # faults


@dataclass
class Outcome:
    struck: Counter[str] = field(default_factory=Counter)
    missed: Counter[str] = field(default_factory=Counter)  # such as a tidying that ended before its kill
    figures: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def deck_of(site: Site, mischief: Mischief) -> Deck:
    deck: Deck = {
        "worker killed": (outages.kill_worker, 6),
        "worker paused": (outages.pause_worker, 2),
        "worker joined and left": (outages.join_and_leave, 3),
        "compaction killed": (outages.kill_compaction, 4),
        "agent killed": (outages.kill_agent, 7),
        "spool overflowed": (outages.fill_spool, 3),
        "duplicate messages": (mischief.duplicate, 4),
        "late messages": (mischief.late, 3),
        "messages out of order": (mischief.out_of_order, 3),
        "clock hours wrong": (mischief.wrong_clock, 3),
        "node named like a path": (mischief.path_name, 2),
        "malformed message": (mischief.malformed, 3),
        "future version": (mischief.future_version, 1),
        "oversized message": (mischief.oversized, 1),
        "batch that expands hugely": (mischief.expanding, 1),
    }
    if len(site.brokers) >= 3:
        deck |= {"broker restarted": (outages.restart_broker, 1), "leader lost": (outages.lose_leader, 1)}
    if site.place.fault:
        deck[site.place.fault] = (outages.fail_store, 2)
    return deck


def dealt(deck: Deck, seed: int) -> Iterator[str]:
    """One of each kind first, so that even a short run has them all. Then shuffled rounds."""
    chance = random.Random(seed)
    yield from chance.sample(list(deck), len(deck))
    cards = [name for name, (_, copies) in deck.items() for _ in range(copies)]
    while True:
        yield from chance.sample(cards, len(cards))


@dataclass
class Sweep:
    """The seed fixes the data, the faults and their order. Their timing is the machine's."""

    folder: Path
    place: Folder
    brokers: Sequence[Any]
    seed: int
    faults: int | None  # None is the short form: one of each kind, on a smaller cluster
    say: Callable[[str], None] = lambda line: None
    outcome: Outcome = field(default_factory=Outcome)

    def run(self) -> Outcome:
        short = self.faults is None
        tapes = workload.steady_tapes(self.seed, short=short)
        site = Site(self.folder, self.place, self.brokers, tapes, self.seed, short=short)
        try:
            with closing(site), closing(Mischief(site)) as mischief:
                self._start(site, tapes)
                self._inject(site, deck_of(site, mischief))
                self._settle(site, mischief)
        except Stalled as error:
            self.outcome.problems.append(str(error))
            return self.outcome
        self.outcome.problems += self.check()
        self.outcome.problems += [
            f"{each.log} has a traceback" for each in site.processes if each.said("Traceback")
        ]
        self.outcome.figures |= {
            "commits lost to another worker": site.workers_said("Another worker committed"),
            "merges by workers": site.workers_said(" merged into "),
        }
        return self.outcome

    def _start(self, site: Site, tapes: workload.Tapes) -> None:
        """A job's node that is not heard from in its first 30 s is not waited for, so those come first."""
        for sender in site.senders.values():
            sender.start()
        workload.run_undisturbed(site.settings, tapes, self.folder / "undisturbed")

        def acknowledged(node: str) -> int:
            return len({data for fate, data in entries(site.journals, node) if fate == "acknowledged"})

        wait_for("the first messages", lambda: min(map(acknowledged, tapes)) >= FIRST_MESSAGES, 0.5)
        for sender in site.senders.values():
            sender.wait_to_say("Sending.")
        for worker in site.workers:
            worker.start()
        for worker in site.workers:
            worker.wait_to_say("Took samples")

    def _inject(self, site: Site, deck: Deck) -> None:
        wanted, names, outcome = self.faults or len(deck), dealt(deck, self.seed), self.outcome
        under_way: dict[Future[bool], str] = {}
        again: list[str] = []
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for number in count():
                while under_way and (
                    len(under_way) >= _AT_ONCE or outcome.struck.total() + len(under_way) >= wanted
                ):
                    for done in wait(under_way, return_when=FIRST_COMPLETED).done:
                        name = under_way.pop(done)
                        (outcome.struck if done.result() else outcome.missed)[name] += 1
                        again += [] if done.result() else [name]
                if outcome.struck.total() >= wanted:
                    return
                if outcome.missed.total() > wanted:
                    raise Stalled(f"Too many faults missed their mark: {dict(outcome.missed)}.")
                name = again.pop() if again else next(names)
                self.say(f"{number + 1}: {name}")
                under_way[pool.submit(deck[name][0], site, random.Random(f"{self.seed}/{number}"))] = name
                site.release(0.9 * (outcome.struck.total() + len(under_way)) / wanted)
                time.sleep(1 if self.faults else 0.4)
                if number % _GLOB_EVERY == _GLOB_EVERY - 1:
                    outcome.problems += self._look(checker.check_repeats) or []

    def _look(self, question: Callable[[Glob], list[str]]) -> list[str] | None:
        """None if compaction took a file away under the glob."""
        with suppress(duckdb.IOException, FileNotFoundError), self.place.globbed() as (connection, root):
            return question(Glob(connection, root))
        return None

    def _settle(self, site: Site, mischief: Mischief) -> None:
        self.say("Settling.")
        site.release(1)
        site.stop(list(site.senders.values()))
        mischief.finish()
        ends = {
            f"partition {bad.partition}, offset {bad.offset}"
            for bad in Sent(site.journals).bad[-site.settings.kafka.partitions :]
        }

        def unread(glob: Glob) -> list[str]:
            return list(ends - {detail.partition(":")[0] for detail in glob.rejections()})

        wait_for("the workers to read each partition to its end", lambda: self._look(unread) == [], every_s=1)
        # Nothing tells when the cluster stage is done. If it never agrees, the check says how.
        comes_true(lambda: self._look(self._differing_findings) == [], PATIENCE_S / 2, every_s=1)
        site.stop(site.workers)
        site.last_tidier.start()  # it finishes what killed ones began, of which a glob may miss some
        site.last_tidier.wait()

    def _differing_findings(self, glob: Glob) -> list[str]:
        with duckdb.connect(config={"threads": 1}) as connection:
            return checker.check_findings(
                glob, Glob(connection, str(self.folder / "undisturbed")), workload.STEADY
            )

    def check(self) -> list[str]:
        """All that is wrong with the store, once nothing runs."""
        sent = Sent(self.folder / "journals")
        with self.place.globbed() as (connection, root):
            glob, undisturbed = Glob(connection, root), Glob(connection, str(self.folder / "undisturbed"))
            stored, drops = glob.samples(), checker.counted_drops(glob)
            compared = undisturbed.findings(workload.STEADY).values()
            unseen = {each.kind for each in workload.troubles(short=self.faults is None)}
            unseen -= {finding["kind"] for finding in compared}
            self.outcome.figures |= {
                "samples acknowledged": sent.rows("acknowledged").total(),
                "samples stored": stored.total(),
                "samples dropped and counted": drops.total(),
                "messages set aside": len(glob.rejections()),
                "findings compared": len(compared),
            }
            return [
                *checker.check_samples(sent, stored, CUT_OFF),
                *checker.check_drops(sent, stored, drops, CUT_OFF),
                *checker.check_rejections(sent, glob),
                *checker.check_repeats(glob),
                *checker.check_windows(glob, undisturbed, workload.STEADY),
                *checker.check_findings(glob, undisturbed, workload.STEADY),
                *(f"The undisturbed run has no {kind} to compare" for kind in sorted(unseen)),
                *(f"A node's name made the file {path}" for path in self.folder.rglob(f"*{ESCAPED}*")),
            ]
