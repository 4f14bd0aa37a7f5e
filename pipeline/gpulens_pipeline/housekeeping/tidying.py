"""One tidying of a whole store. Any number may run at once, beside writers and readers, and die anywhere."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePath

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.hourly import HOURLY
from gpulens_core.settings.housekeeping import HousekeepingSettings, KeepDays
from gpulens_core.store import disk
from gpulens_core.store.commit import sweep
from gpulens_core.store.commit_rows import batches
from gpulens_core.store.footers import Damaged
from gpulens_core.store.lane import CommitLost, all_lanes
from gpulens_core.store.layout import Store
from gpulens_core.store.models import remove_models
from gpulens_core.store.swaps import Ledger, Proposal
from gpulens_core.store.version import raise_format
from gpulens_pipeline.housekeeping.report import Report, TableReport
from gpulens_pipeline.housekeeping.retention import cutoff
from gpulens_pipeline.housekeeping.table_work import TableWork

# The rollup comes first, so that the features which it counts may go in the same tidying.
TABLES = (HOURLY, *(table for table in KeepDays.__struct_fields__ if table != HOURLY))
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_SWAP_S = 60.0  # of work, after which it is committed and the other tables have their turn


@dataclass
class Tidying:
    store: Store
    settings: HousekeepingSettings
    clock: Callable[[], float] = time.time
    patience_s: float = 0.0  # how long a lane's new files wait for more
    stopping: Callable[[], bool] = lambda: False
    dry_run: bool = False
    damaged: set[PurePath] = field(default_factory=set)
    report: Report = field(default_factory=Report)
    _ledger: Ledger | None = None  # the one that it is acting on

    def run(self) -> Report:
        """Trouble with one table is reported, and keeps no other from being tidied."""
        self.store.check_present()
        unfinished = list(TABLES)
        while unfinished:
            unfinished = [table for table in unfinished if not self.stopping() and self._tidy(table)]
        with self._reported("the commit records"):
            self._prune()
        self.report.dry_run, self.report.damaged = self.dry_run, sorted(map(str, self.damaged))
        for table in TABLES:
            with suppress(OSError, UserError):  # reported above
                ledger = Ledger.read(self.store.root, table)
                self.report.waiting_files += sum(
                    len(ledger.plan(s).old) for s in ledger.swaps if not s.placed
                )
        return self.report

    def verify(self) -> None:
        """Read every file to its end, and note those that are damaged."""
        for table in TABLES:
            with self._reported(table):
                for path in self.store.files(table):
                    try:
                        for _ in batches(path):
                            pass
                    except Damaged:
                        self.damaged.add(path)

    def _tidy(self, table: str) -> bool:
        """True if there is more to do."""
        more = False
        with self._reported(table):
            try:
                self._advance(table)
                more = self._swap(table)
                if not self.settings.grace_s:
                    self._advance(table)
                    self._advance(table)
            except OSError as error:
                if error.errno in DISK_FULL and not self.dry_run:
                    # Not even a record can be written, so what has expired goes without a grace period.
                    disk.erase(self.store.root, [file.path for file in self._work(table).expired_files()])
                raise
        return more

    def _advance(self, table: str) -> None:
        if not self.dry_run:
            ledger = self._ledger = Ledger.read(self.store.root, table)
            ledger.clear_leftovers()
            ledger.advance(self.clock(), self.settings.grace_s)

    def _work(self, table: str) -> TableWork:
        listing, now_s = self.store.listing(table), self.clock()
        self._ledger = listing.ledger
        proposal = None if self.dry_run else Proposal(listing.ledger)
        ripe_s = now_s - self.patience_s if self.patience_s else float("inf")
        return TableWork(
            self.store, listing, proposal, self.settings.keep_days.of(table), now_s, ripe_s, self.damaged
        )

    def _swap(self, table: str) -> bool:
        work, more = self._work(table), False
        deadline = time.monotonic() + _SWAP_S
        try:
            for step, _ in enumerate(work.steps()):
                if self.stopping() or (work.proposal and step and time.monotonic() > deadline):
                    more = True
                    break
            self.store.check_present()
        except BaseException:
            if work.proposal:
                work.proposal.discard()
            raise
        if work.proposal:
            work.proposal.commit(self.clock())
        before = msgspec.structs.astuple(self.report.tables.get(table, TableReport()))
        total = TableReport(*map(sum, zip(before, msgspec.structs.astuple(work.report), strict=True)))
        self.report.tables[table] = msgspec.structs.replace(total, held=work.report.held)
        return more

    def _prune(self) -> None:
        for lane in all_lanes(self.store.root):
            for number in lane.prunable():
                if not self.dry_run:
                    raise_format(self.store.root)
                    lane.prune(number)
                self.report.pruned_folders += 1
        if not self.dry_run:
            sweep(self.store)
            if days := self.settings.keep_days.gpu_samples:  # old models serve only to replay those
                remove_models(self.store, cutoff(self.clock(), days))

    @contextmanager
    def _reported(self, what: str) -> Iterator[None]:
        self._ledger = None
        try:
            yield
        except CommitLost:
            pass  # another tidying came first, and does the same work
        except (OSError, UserError) as error:
            self.store.check_present()
            # Another that came first may have removed what this one was reading or writing.
            if not (isinstance(error, FileNotFoundError | UserError) and self._was_overtaken()):
                self.report.problems.append(f"Cannot tidy {what}: {str(error).removesuffix('.')}.")

    def _was_overtaken(self) -> bool:
        return self._ledger is not None and not self._ledger.is_current()
