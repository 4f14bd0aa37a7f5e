"""Prints findings as they reach a store."""

from pathlib import Path

import polars as pl
import typer

from gpulens.display import print_finding
from gpulens_core.findings import place
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading, scan_files
from gpulens_core.text import printable


class Announcer:
    """Tells of a finding when it opens, when its severity changes and when it ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[Path] = set()
        # Those of earlier runs are no news.
        self._told = {row["id"]: (row["severity"], row["end"]) for row in self._fresh().iter_rows(named=True)}

    def announce(self) -> None:
        for finding in self._fresh().iter_rows(named=True):
            severity, end = self._told.get(finding["id"], (None, None))
            self._told[finding["id"]] = (finding["severity"], finding["end"])
            if finding["severity"] != severity or (end and not finding["end"]):
                typer.echo()
                print_finding(finding)
            elif finding["end"] and not end:
                mark = "  (simulated)" if finding["simulated"] else ""
                typer.echo()
                typer.echo(printable(f"ENDED  {finding['kind']}  {finding['id']}  {place(finding)}{mark}"))

    def _fresh(self) -> pl.DataFrame:
        """The latest revisions in the files that are new since the last look."""
        files = [file for file in self._store.files("findings") if file not in self._read]
        self._read.update(files)
        with reading(self._store):
            revisions = scan_files(files, "findings").sort("revision")
            return revisions.unique("id", keep="last").sort("start", "id").collect()
