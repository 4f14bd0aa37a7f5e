"""Prints findings as they reach a store."""

from contextlib import suppress
from pathlib import PurePath

import polars as pl
import typer

from gpulens.display import print_finding
from gpulens_core.findings import place
from gpulens_core.store.damage import whole
from gpulens_core.store.layout import Store
from gpulens_core.store.read import reading, scan_files
from gpulens_core.store.s3 import StoreAway
from gpulens_core.text import printable


class Announcer:
    """Tells of a finding when it opens, when its severity changes and when it ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: set[PurePath] = set()
        self._revisions: dict[str, int] = {}
        # Those of earlier runs are no news.
        self._told = {row["id"]: (row["severity"], row["end"]) for row in self._fresh().iter_rows(named=True)}

    def announce(self) -> None:
        with suppress(StoreAway):  # the pipeline tells of that, and waits
            self._tell(self._fresh())

    def _tell(self, findings: pl.DataFrame) -> None:
        for finding in findings.iter_rows(named=True):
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
        """The revisions that are new since the last look. A merged file is new, but brings old ones."""
        listed = self._store.files("findings")
        files = whole(file for file in listed if file not in self._read)
        with reading(self._store):
            revisions = scan_files(files, "findings").sort("revision")
            latest = revisions.unique("id", keep="last").sort("start", "id").collect()
        self._read = set(listed)
        known = pl.Series([self._revisions.get(each, -1) for each in latest["id"]], dtype=pl.Int64)
        fresh = latest.filter(pl.col("revision") > known)
        self._revisions.update(fresh.select("id", "revision").iter_rows())
        return fresh
