"""What a tidying did, or would do."""

from collections.abc import Iterator

import msgspec

from gpulens_core.findings import counted
from gpulens_core.text import size

_UNITS = {"findings": "finding", "jobs": "job"}


class TableReport(msgspec.Struct):
    merged_files: int = 0
    merged_into: int = 0
    rolled_up_files: int = 0  # of `features`
    expired_files: int = 0
    expired_bytes: int = 0
    expired_ids: int = 0
    held: int = 0  # files, or ids, that are old by their date but were stored too lately to go

    def phrases(self, unit: str) -> Iterator[str]:
        """`unit` is what retention counts in this table."""
        if self.merged_files:
            yield f"{counted(self.merged_files, 'file')} merged into {self.merged_into}"
        if self.rolled_up_files:
            yield f"{counted(self.rolled_up_files, 'file')} of features added up"
        if self.expired_files:
            yield f"{counted(self.expired_files, 'file')} ({size(self.expired_bytes)}) removed by retention"
        if self.expired_ids:
            yield f"{counted(self.expired_ids, unit)} removed by retention"
        if self.held:
            yield f"{counted(self.held, unit)} kept despite old dates (stored too lately to expire)"


class Report(msgspec.Struct):
    dry_run: bool = False
    tables: dict[str, TableReport] = {}
    waiting_files: int = 0  # replaced or expired, and on the disk until their grace period is over
    pruned_folders: int = 0  # of commit records
    damaged: list[str] = []
    problems: list[str] = []

    def lines(self) -> list[str]:
        said = (
            (table, "; ".join(report.phrases(_UNITS.get(table, "file"))))
            for table, report in self.tables.items()
        )
        lines = [f"{table}: {text}." for table, text in said if text]
        if self.pruned_folders:
            lines.append(f"{counted(self.pruned_folders, 'folder')} of old commit records pruned.")
        return lines
