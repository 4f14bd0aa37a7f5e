"""One swap's worth of work on one table."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath

import polars as pl

from gpulens_core.errors import UserError
from gpulens_core.hourly import HOURLY
from gpulens_core.store import disk
from gpulens_core.store.damage import is_whole
from gpulens_core.store.footers import Damaged
from gpulens_core.store.layout import Listing, Store
from gpulens_core.store.names import TableFile
from gpulens_core.store.space import stored_s
from gpulens_core.store.swaps import Ledger, Proposal
from gpulens_core.tables import REVISED_TABLES, SCHEMAS
from gpulens_pipeline.housekeeping import compaction, retention, rollup
from gpulens_pipeline.housekeeping.merging import write_merged, write_revisions
from gpulens_pipeline.housekeeping.report import TableReport


@dataclass
class TableWork:
    """It writes only within the proposal's folder, and with no proposal it only counts."""

    store: Store
    listing: Listing
    proposal: Proposal | None
    keep_days: int | None
    now_s: float
    ripe_s: float  # new files wait for more until the oldest was stored before this
    damaged: set[PurePath]  # known so far, and added to
    report: TableReport = field(default_factory=TableReport)

    def steps(self) -> Iterator[None]:
        """After any step the proposal is fit to be committed."""
        taken = set(self._expire())
        yield
        if self.listing.ledger.table == HOURLY:
            yield from self._roll_up(taken)
            return
        today = retention.folder_of(datetime.fromtimestamp(self.now_s, UTC).date())
        files = (file for file in self.listing.files if self.listing.is_settled(file) and file not in taken)
        room = _room(self.store)
        sound = (file for file in files if file.path not in self.damaged)
        early = not self.listing.ledger.table.endswith("_samples")  # no page waits for those
        for run in compaction.merges(sound, today, self.ripe_s, early=early):
            if (room := room - _size(run)) < 0:
                return
            self._merge(run)
            yield

    def expired_files(self) -> list[TableFile]:
        """Those that go whole. Features wait until they are rolled up, and their rollup waits for them."""
        table = self.listing.ledger.table
        if self.keep_days is None or table in REVISED_TABLES:
            return []
        files, self.report.held, _ = retention.expired_files(self.listing, self.now_s, self.keep_days)
        if files and table == "features" and self.proposal:
            hours = (file for file in self.store.listing(HOURLY).files if is_whole(file.path))
            counted = {(file.day, file.lane): file.number for file in hours}
            return [file for file in files if file.number <= counted.get((file.day, file.lane), -1)]
        if files and table == HOURLY:
            sources = compaction.by_day_and_lane(self.store.listing("features").files)
            return [file for file in files if (file.day, file.lane) not in sources]
        return files

    def _expire(self) -> list[TableFile]:
        if self.keep_days is not None and self.listing.ledger.table in REVISED_TABLES:
            return self._expire_revisions(self.keep_days)
        files = self.expired_files()
        self.report.expired_files, self.report.expired_bytes = len(files), _size(files)
        if self.proposal:
            self.proposal.replace(files)
        return files

    def _expire_revisions(self, keep_days: int) -> list[TableFile]:
        try:
            files, self.report.held, ids = retention.expired_revisions(self.listing, self.now_s, keep_days)
            # All are written before any is proposed, or an older revision could outlive a later one.
            written = [self._write(self.proposal, [file], ids) for file in files] if self.proposal else []
        except Damaged as error:
            self.damaged.add(error.path)
            return []
        if self.proposal:
            self.proposal.replace(files, *filter(None, written))
        self.report.expired_ids = 0 if ids is None else ids.len()
        return files

    def _merge(self, files: list[TableFile]) -> None:
        self.damaged.update(file.path for file in files if not is_whole(file.path) and disk.exists(file.path))
        while len(files := [file for file in files if file.path not in self.damaged]) > 1:
            try:
                if self.proposal:
                    self.proposal.replace(files, *filter(None, [self._write(self.proposal, files)]))
            except Damaged as error:
                self.damaged.add(error.path)
            else:
                self.report.merged_files += len(files)
                self.report.merged_into += 1
                return

    def _write(
        self, proposal: Proposal, files: list[TableFile], without_ids: pl.Series | None = None
    ) -> str | None:
        """The new file's name, or None if no row is left for it."""
        name, path = proposal.new_name(files[-1], max(map(stored_s, files)))
        paths = [file.path for file in files]
        if self.listing.ledger.table in REVISED_TABLES:
            return name if write_revisions(paths, path, without_ids) else None
        return name if write_merged(paths, path) else None

    def _roll_up(self, expired: set[TableFile]) -> Iterator[None]:
        for update in rollup.updates(self.store.listing("features").files, self.listing.files):
            old = [update.old] if update.old else []
            busy = any(not self.listing.is_settled(f) or f in expired or f.path in self.damaged for f in old)
            if busy or stored_s(update.features[0]) > self.ripe_s:
                continue
            if self.proposal:
                name, path = self.proposal.new_name(
                    update.features[-1], max(map(stored_s, old + update.features))
                )
                try:
                    rollup.write_update(update, path, self.damaged.add)
                except Damaged as error:
                    self.damaged.add(error.path)
                    continue
                self.proposal.replace(old, name)
            self.report.rolled_up_files += len(update.features)
            yield


def _room(store: Store) -> float:
    """Half of what would be free but for the new files of all swaps so far. The rest is the pipeline's."""
    free, waiting = disk.free_bytes(store.root), 0
    if math.isinf(free):
        return free
    for table in SCHEMAS:
        with suppress(OSError, UserError):  # that table's own tidying tells of it
            ledger = Ledger.read(store.root, table)
            new = (
                ledger.staged(s, name) for s in ledger.swaps if not s.placed for name in ledger.plan(s).new
            )
            waiting += sum(disk.stat(path).st_size for path in new)
    return (free - waiting) / 2


def _size(files: list[TableFile]) -> int:
    return sum(disk.stat(file.path).st_size for file in files)
