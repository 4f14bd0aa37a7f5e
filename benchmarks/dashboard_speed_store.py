"""A store of 1,024 GPUs for dashboard_speed.py, made from one simulated hour of 128.

That hour goes through the real pipeline, and is repeated over 8 partitions and back in time, with new names
and ids and with its readings scaled. The files are those of a live store just before a tidying: the newest
hour in a file per partition and commit, earlier hours merged, and `gpu_hourly` three hours behind. Jobs and
findings have their revisions. The tables of samples are left out.
"""

import os
import threading
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gpulens.simulation import into_store
from gpulens_core.hourly import HOURLY
from gpulens_core.settings import load_settings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_core.store.version import raise_format
from gpulens_core.tables import SCHEMAS
from gpulens_pipeline.housekeeping import rollup
from gpulens_producers.simulator import Fault, Scenario

LANES, LANE_GPUS = 8, 128
HOUR = timedelta(hours=1)
COMMIT_S = 30
ROLLUP_LAG_HOURS = 3
MERGED_GROUP_ROWS = 28_000  # housekeeping's 32 MiB
SEED_START = datetime(2026, 1, 1, tzinfo=UTC)
FAULTS = (
    Fault("thermal_throttling", "cooling", 600, None, 0.6, nodes=2),
    Fault("io_contention", "disk", 420, 900),
    Fault("straggler", None, 1500, None),
    Fault("gpu_memory_pressure", "gpu_leak", 2400, None, 0.25),
    Fault("cpu_contention", "cpu_hog", 1320, 1200),
)
SCALED = ("temperature_c", "temperature_max_c", "power_w", "power_max_w", "sm_active_pct")
TOTALS = ("gpu_time_s", "energy_j", "lost_gpu_seconds", "io_read_bytes", "io_write_bytes")

Tables = dict[str, pl.DataFrame]
LANE, AGO, START, END = pl.col("lane"), pl.col("ago"), pl.col("start"), pl.col("end")


def simulated_hour() -> Tables:
    with TemporaryDirectory() as folder:
        scenario = Scenario(seed=1, gpus=LANE_GPUS, faults=FAULTS, interval_s=5, start=SEED_START)
        into_store(load_settings(None, {"store": folder}), scenario, 3600, threading.Event())
        store = Store.open(folder)
        tables = {name: read(store, name) for name in ("features", "events", "nodes", "findings", "jobs")}
        [update] = rollup.updates(store.listing("features").files, [])
        rollup.write_update(update, Path(folder, "hours"), print)
        tables[HOURLY] = pl.read_parquet(Path(folder, "hours"))
    within = pl.col("ts").is_between(SEED_START, SEED_START + HOUR, closed="left")
    current = (END > SEED_START).fill_null(True)
    return {name: rows.filter(within if "ts" in rows else current) for name, rows in tables.items()}


class Repeater:
    """Gives the simulated hour as that of some partitions (`lane`), so many hours `ago`."""

    def __init__(self, seed: Tables, end: datetime) -> None:
        self._seed, self._end = seed, end
        lasting = seed["jobs"].filter(START <= SEED_START, END.is_null()).sort("gpus", "run_id")["run_id"]
        self._lasting, self._widest = lasting.to_list(), lasting[-1]

    def rows(self, table: str, lanes: range, hours_ago: range) -> pl.DataFrame:
        rows = self._seed[table]
        places = pl.DataFrame({"lane": lanes}).join(pl.DataFrame({"ago": hours_ago[::-1]}), how="cross")
        if table in ("findings", "jobs"):
            rows = rows.with_columns(START.clip(lower_bound=SEED_START))
        shift = pl.lit(self._end - SEED_START) - pl.duration(hours=AGO + 1)
        times = [name for name, kind in rows.schema.items() if kind == pl.Datetime]
        rows = places.join(rows, how="cross", maintain_order="left_right")
        renamed = {
            "node": pl.format("rack{}{}", LANE, pl.col("node").str.strip_prefix("sim")),
            "gpu_uuid": pl.format("GPU-{}{}", LANE, pl.col("gpu_uuid").str.slice(5)),
            "run_id": self._run_id(),
        }
        return rows.with_columns(
            pl.col(times) + shift, **{name: new for name, new in renamed.items() if name in rows}
        )

    def _run_id(self) -> pl.Expr:
        """A run that lasts the hour goes on for a day, and the widest of those spans all partitions."""
        run = pl.col("run_id")
        return pl.format(
            "{}{}{}",
            run.str.head(10),
            pl.when(run == self._widest).then(LANES).otherwise(LANE),
            pl.when(run.is_in(self._lasting)).then(AGO // 24).otherwise(AGO).cast(pl.String).str.zfill(5),
        )

    def features(self, lane: int, ago: int) -> pl.DataFrame:
        rows = self.rows("features", range(lane, lane + 1), range(ago, ago + 1))
        scale = np.random.default_rng([lane, ago]).uniform(0.97, 1, rows.height)
        return rows.with_columns((pl.col(SCALED) * pl.Series(scale)).round(1))

    def findings(self, hours: int) -> pl.DataFrame:
        rows = self.rows("findings", range(LANES), range(hours)).with_columns(
            self._ended(),
            _each("nodes", "rack", "sim"),
            _each("gpu_uuids", "GPU-", "GPU-."),
            pl.col("summary", "action").str.replace_all("sim-", pl.lit("")),
            id=pl.format("{}{}", pl.col("id").str.head(10), _serial()),
            lost_gpu_seconds=pl.col("lost_gpu_seconds") * (1 - LANE / 20),
        )
        return self._revisions(rows, [timedelta(minutes=n) for n in range(60)], ["lost_gpu_seconds"])

    def jobs(self, hours: int) -> pl.DataFrame:
        hourly = self.rows("jobs", range(LANES), range(hours)).filter(START.is_not_null() | (AGO == 0))
        hourly = hourly.with_columns(self._ended(), _each("nodes", "rack", "sim")).sort(
            "ago", descending=True
        )
        found = hourly.select("run_id", "findings", _serial()).explode("findings").drop_nulls()
        found = found.group_by("run_id").agg(findings=pl.col("findings").str.head(10) + pl.col("serial"))
        own = {
            "start": START.min(),
            "end": END.last(),
            "nodes": pl.col("nodes").explode().drop_nulls().unique().sort(),
            **{
                name: pl.first(name) * LANE.n_unique() for name in ("gpus", "gpus_used", "node_count", "cpus")
            },
            **{name: pl.when(pl.count(name) > 0).then(pl.sum(name)) for name in TOTALS},
        }
        run_s = (END.fill_null(self._end) - START).dt.total_seconds().cast(pl.Float64)
        runs = (
            hourly.group_by("run_id")
            .agg(pl.exclude("findings", *own).first(), **own)
            .join(found, on="run_id", how="left")
            .with_columns(
                id=pl.format("{}/{}", "cluster", "run_id"),
                job_id=pl.row_index().cast(pl.String),
                state=pl.when(END.is_not_null(), state="running")
                .then(pl.lit("completed"))
                .otherwise("state"),
                submitted=pl.coalesce(START - pl.duration(seconds=pl.col("wait_s")), "submitted"),
                run_s=run_s,
                gpu_allocated_s=run_s * pl.col("gpus"),
            )
        )
        # The pipeline writes a run again when it has grown by a tenth, or after ten minutes.
        ages = [timedelta(seconds=COMMIT_S)]
        while ages[-1] < 24 * HOUR:
            ages.append(ages[-1] + min(max(ages[-1] / 10, ages[0]), HOUR / 6))
        return self._revisions(runs, ages, [*TOTALS[:3], "run_s", "gpu_allocated_s"])

    def _ended(self) -> pl.Expr:
        return END.fill_null(pl.when(AGO > 0).then(self._end - pl.duration(hours=AGO)))

    def _revisions(self, rows: pl.DataFrame, ages: list[timedelta], growing: list[str]) -> pl.DataFrame:
        last = rows.with_columns(stored=END.fill_null(self._end - timedelta(seconds=1)))
        earlier = (
            last.join(pl.DataFrame({"age": ages}), how="cross")
            .filter(START + pl.col("age") < pl.col("stored"))
            .with_columns(
                pl.col(growing) * (pl.col("age") / (pl.col("stored") - START)),
                pl.lit("running").alias("state"),
                stored=START + pl.col("age"),
                end=pl.lit(None, END_TYPE),
            )
        )
        both = pl.concat([earlier.select(last.columns), last])
        return both.with_columns(revision=pl.col("stored").dt.epoch("us")).sort("revision")


END_TYPE = SCHEMAS["jobs"]["end"]


def _serial() -> pl.Expr:
    return pl.format("{}{}", LANE, AGO.cast(pl.String).str.zfill(5)).alias("serial")


def _each(column: str, prefix: str, old: str) -> pl.Expr:
    """A list of names, as `Repeater.rows` changes a single one."""
    joined = pl.col(column).list.join(",")
    by_lane = (
        pl.when(lane == LANE).then(joined.str.replace_all(old, f"{prefix}{lane}")) for lane in range(LANES)
    )
    return pl.coalesce(by_lane).str.split(",").alias(column)


def file_of(root: Path, table: str, day: date, lane: int, stored: datetime, *, merged: bool) -> Path:
    stored_s = int(stored.timestamp())
    part = f"{stored_s}_0a_1" if merged else "0"
    path = root / table / f"date={day}" / f"bench-{lane}-{stored_s // COMMIT_S:012}-{part}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_commits(root: Path, table: str, lane: int, rows: pl.DataFrame, day: pl.Expr, at: pl.Expr) -> None:
    stored = at.dt.truncate(f"{COMMIT_S}s") + timedelta(seconds=COMMIT_S)
    for (own_day, moment), part in rows.group_by(day.alias("day"), stored.alias("commit")):
        path = file_of(root, table, own_day, lane, moment, merged=False)
        part.select(SCHEMAS[table].names()).write_parquet(path, compression="zstd", compression_level=1)
        os.utime(path, (moment.timestamp(), moment.timestamp()))


def write_merged(path: Path, table: str, parts: Iterator[pl.DataFrame] | list[pl.DataFrame]) -> None:
    """With housekeeping's encodings."""
    names = SCHEMAS[table].names()
    with pq.ParquetWriter(
        path,
        pa.schema(SCHEMAS[table].to_frame().to_arrow().schema),
        compression="zstd",
        compression_level=1,
        use_dictionary=[name for name in names if name != "ts"],
        column_encoding={"ts": "DELTA_BINARY_PACKED"} if "ts" in names else None,
        write_page_checksum=True,
    ) as writer:
        for part in parts:
            writer.write_table(part.select(names).to_arrow(), MERGED_GROUP_ROWS)


def write_small_table(root: Path, table: str, lane: int, rows: pl.DataFrame, end: datetime) -> None:
    at = pl.col("ts" if "ts" in rows else "stored")
    dated_by = [name for name in ("ts", "start", "submitted") if name in rows]
    day = pl.coalesce(dated_by).dt.date().alias("day")
    write_commits(root, table, lane, rows.filter(at >= end - HOUR), day, at)
    hour = pl.when(day == end.date()).then((end - at).dt.total_hours()).alias("hour")
    for (own_day, _), part in rows.filter(at < end - HOUR).group_by(day, hour):
        stored = part.select(at.max()).item()
        write_merged(file_of(root, table, own_day, lane, stored, merged=True), table, [part])


def write_features(root: Path, repeater: Repeater, lane: int, end: datetime) -> None:
    ts = pl.col("ts")
    write_commits(root, "features", lane, repeater.features(lane, 0), ts.dt.date(), ts)
    files: dict[tuple[date, int | None], list[pl.DataFrame]] = {}
    for ago in range(23, 0, -1):
        rows = repeater.features(lane, ago).sort(ts.dt.truncate(f"{COMMIT_S}s"), maintain_order=True)
        for (day,), part in rows.group_by(ts.dt.date()):
            # A day that is over is merged once more, but for what the rollup has yet to count.
            once_more = day < end.date() and ago >= ROLLUP_LAG_HOURS
            files.setdefault((day, None if once_more else ago), []).append(part)
    for (day, _), parts in files.items():
        stored = parts[-1].select(ts.max()).item() + timedelta(seconds=10)
        write_merged(file_of(root, "features", day, lane, stored, merged=True), "features", parts)


def write_hours(root: Path, repeater: Repeater, lane: int, end: datetime, hours: int) -> None:
    """Each simulated hour lies across two of the clock's, and is shared out between them."""
    rows = repeater.rows(HOURLY, range(lane, lane + 1), range(ROLLUP_LAG_HOURS, hours))
    ts, late = pl.col("ts"), (end.minute * 60 + end.second) / 3600
    amounts = pl.col("^.*sampled_s$", "energy_used_j")
    halves = [
        rows.with_columns(ts.dt.truncate("1h") + n * HOUR, amounts * share)
        for n, share in enumerate((1 - late, late))
        if share
    ]
    for (day,), part in pl.concat(halves).group_by(ts.dt.date()):
        stored = min(end - ROLLUP_LAG_HOURS * HOUR, part.select(ts.max()).item() + HOUR)
        path = file_of(root, HOURLY, day, lane, stored, merged=True)
        rollup._combined(part).sort("node", "gpu", "ts").write_parquet(path, compression="zstd")


def write_history(root: Path, repeater: Repeater, end: datetime, days: int) -> None:
    """All but `features`."""
    raise_format(Store.create(str(root)).root)
    hours = 24 * days
    write_small_table(root, "findings", LANES, repeater.findings(hours), end)
    write_small_table(root, "jobs", LANES, repeater.jobs(hours), end)
    write_small_table(root, "nodes", 0, repeater.rows("nodes", range(LANES), range(hours)), end)
    events = repeater.rows("events", range(LANES), range(hours))
    write_small_table(root, "events", 0, events.filter(pl.col("kind") != "node_stopped"), end)
    for lane in range(LANES):
        write_hours(root, repeater, lane, end, hours)


def make_stores(day_root: Path, long_root: Path, days: int) -> datetime:
    """A store of a day, and one of that many, which end at the time returned.

    To spare ten gigabytes, the second's older `features` are links to the day's files, under earlier dates.
    A reader that opened them would pay for them in full.
    """
    end = datetime.fromtimestamp(datetime.now(UTC).timestamp() // 60 * 60, UTC)
    repeater = Repeater(simulated_hour(), end)
    write_history(day_root, repeater, end, 1)
    for lane in range(LANES):
        write_features(day_root, repeater, lane, end)
    write_history(long_root, repeater, end, days)
    for source in (day_root / "features").glob("*/*"):
        day, lane = date.fromisoformat(source.parent.name[5:]), int(source.name.split("-")[1])
        stored = datetime.fromtimestamp(int(source.name.split("-")[2]) * COMMIT_S, UTC)
        merged = "_" in source.name
        for back in (timedelta(days=n) for n in range(days if merged else 1)):
            file_of(long_root, "features", day - back, lane, stored - back, merged=merged).hardlink_to(source)
    return end
