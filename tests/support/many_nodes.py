"""Many timelines in one run, each on a node of its own: a run costs far more than its rows."""

import polars as pl

from support.traces import findings


def tables_of(cases):
    """`cases` maps a name to its tables. Runs are renamed too, so that no two cases make one incident."""
    tables = {}
    for name, case in cases.items():
        for table, frames in case.items():
            for rows in frames if isinstance(frames, list) else [frames]:
                own = {"run_id": name + pl.col("run_id")} if "run_id" in rows else {}
                tables.setdefault(table, []).append(rows.with_columns(node=pl.lit(name), **own))
    return {table: pl.concat(frames, how="diagonal_relaxed") for table, frames in tables.items()}


def findings_by_node(cases):
    found = findings(**tables_of(cases))
    return {name: [finding for finding in found if finding["node"] == name] for name in cases}


def raised(found):
    return [(finding["kind"], finding["severity"]) for finding in found if finding["severity"] != "info"]
