"""A store of 1,024 GPUs for dashboard_speed.py, made from one simulated hour of 128.

That hour goes through the real pipeline, and is repeated over 8 partitions and back in time, with new names
and ids and with its readings scaled. Jobs and findings have their revisions. The tables of samples are left
out. Earlier hours are written as merged files. The last five come commit by commit, with the real
housekeeping taking its turns, and stop at its worst moment: when the next turn would merge the new files,
merge an hour, and bring `gpu_hourly` up to date.
"""

import math
import os
import shutil
import threading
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
from gpulens_core.settings.housekeeping import HousekeepingSettings
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read
from gpulens_core.store.version import raise_format
from gpulens_core.tables import REVISED_TABLES, SCHEMAS
from gpulens_pipeline.housekeeping import rollup
from gpulens_pipeline.housekeeping.background import patience_of
from gpulens_pipeline.housekeeping.merging import write_revisions
from gpulens_pipeline.housekeeping.tidying import Tidying
from gpulens_producers.simulator import Fault, Scenario

LANES, LANE_GPUS = 8, 128
HOUR = timedelta(hours=1)
COMMIT_S = 30
LIVE_HOURS = 5
# A turn that comes a second too soon for a swap's next step leaves it to the turn after.
TIDYING = HousekeepingSettings(grace_s=HousekeepingSettings().grace_s + 1)
TURN = timedelta(seconds=TIDYING.interval_s)
SWAP_TURNS = 2 * math.ceil(TIDYING.grace_s / TIDYING.interval_s)  # until its files can be replaced in turn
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
            # Kafka deals nodes out by hash, so the range of names in a file must not tell its partition.
            "node": pl.format("{}-rack{}", pl.col("node").str.strip_prefix("sim-"), LANE),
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
            _each("nodes", r"sim-(\w+)", "${1}-rack"),
            _each("gpu_uuids", "GPU-.", "GPU-"),
            pl.col("summary", "action").str.replace_all("sim-", pl.lit("")),
            id=pl.format("{}{}", pl.col("id").str.head(10), _serial()),
            lost_gpu_seconds=pl.col("lost_gpu_seconds") * (1 - LANE / 20),
        )
        return self._revisions(rows, [timedelta(minutes=n) for n in range(60)], ["lost_gpu_seconds"])

    def jobs(self, hours: int) -> pl.DataFrame:
        hourly = self.rows("jobs", range(LANES), range(hours)).filter(START.is_not_null() | (AGO == 0))
        hourly = hourly.with_columns(self._ended(), _each("nodes", r"sim-(\w+)", "${1}-rack")).sort(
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


def _each(column: str, old: str, prefix: str) -> pl.Expr:
    """A list of names, as `Repeater.rows` changes a single one."""
    joined = pl.col(column).list.join(",")
    by_lane = (
        pl.when(lane == LANE).then(joined.str.replace_all(old, f"{prefix}{lane}")) for lane in range(LANES)
    )
    return pl.coalesce(by_lane).str.split(",").alias(column)


def file_of(root: Path, table: str, day: date, lane: str, stored: datetime, *, merged: bool) -> Path:
    stored_s = int(stored.timestamp())
    part = f"{stored_s}_0a_1" if merged else "0"
    path = root / table / f"date={day}" / f"{lane}-{stored_s // COMMIT_S:012}-{part}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def day_and_time(rows: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
    """Each row's folder, and when it was ready to be stored."""
    dated_by = [name for name in ("ts", "start", "submitted") if name in rows]
    return pl.coalesce(dated_by).dt.date().alias("day"), pl.col("ts" if "ts" in rows else "stored")


def write_commits(root: Path, table: str, lane: str, rows: pl.DataFrame, since: datetime) -> None:
    """Those of one turn."""
    day, at = day_and_time(rows)
    stored = at.dt.truncate(f"{COMMIT_S}s") + timedelta(seconds=COMMIT_S)
    due = rows.filter(at.is_between(since, since + TURN, closed="left"))
    for (own_day, moment), part in due.group_by(day, stored.alias("commit")):
        path = file_of(root, table, own_day, lane, moment, merged=False)
        part.select(SCHEMAS[table].names()).write_parquet(path, compression="zstd", compression_level=1)
        os.utime(path, (moment.timestamp(), moment.timestamp()))


def write_merged(path: Path, table: str, parts: list[pl.DataFrame]) -> None:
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


def small_tables(repeater: Repeater, hours: int) -> Tables:
    events = repeater.rows("events", range(LANES), range(hours))
    return {
        "findings": repeater.findings(hours),
        "jobs": repeater.jobs(hours),
        "nodes": repeater.rows("nodes", range(LANES), range(hours)),
        "events": events.filter(pl.col("kind") != "node_stopped"),
    }


def write_earlier(root: Path, tables: Tables, lane: str, until: datetime, today: date) -> None:
    """A file for each hour of today, and for each day before."""
    for table, rows in tables.items():
        day, at = day_and_time(rows)
        hour = pl.when(day == today).then(at.dt.truncate("1h")).alias("hour")
        for (own_day, _), part in rows.filter(at < until).group_by(day, hour):
            stored = part.select(at.max()).item()
            path = file_of(root, table, own_day, lane, stored, merged=True)
            write_merged(path, table, [part])
            if table in REVISED_TABLES:  # housekeeping has its own order for their rows
                write_revisions([path], path.with_suffix(".ordered"))
                path.with_suffix(".ordered").replace(path)


def write_earlier_features(root: Path, repeater: Repeater, lane: int, end: datetime) -> None:
    ts = pl.col("ts")
    files: dict[tuple[date, int | None], list[pl.DataFrame]] = {}
    for ago in reversed(range(LIVE_HOURS, 24)):
        rows = repeater.features(lane, ago).sort(ts.dt.truncate(f"{COMMIT_S}s"), maintain_order=True)
        for (day,), part in rows.group_by(ts.dt.date()):
            files.setdefault((day, None if day < end.date() else ago), []).append(part)
    for (day, _), parts in files.items():
        stored = parts[-1].select(ts.max()).item() + timedelta(seconds=10)
        write_merged(file_of(root, "features", day, f"bench-{lane}", stored, merged=True), "features", parts)


def live_through(store: Store, repeater: Repeater, tables: Tables, end: datetime) -> None:
    """The first tidying rolls up, and so does each after SWAP_TURNS more. The next is due at `end`."""
    root, now = Path(store.root), end - LIVE_HOURS * HOUR
    for ago in reversed(range(LIVE_HOURS)):
        features = [repeater.features(lane, ago) for lane in range(LANES)]
        for _ in range(HOUR // TURN):
            if end - now <= 2 * SWAP_TURNS * TURN:
                report = Tidying(store, TIDYING, now.timestamp, patience_of(TIDYING)).run()
                if report.problems:
                    raise SystemExit(report.problems[0])
            for lane, rows in enumerate(features):
                write_commits(root, "features", f"bench-{lane}", rows, now)
            for table, rows in tables.items():
                write_commits(root, table, "bench-cluster", rows, now)
            now += TURN


def write_past_hours(root: Path, repeater: Repeater, lane: int, end: datetime, hours: int) -> None:
    """Each simulated hour lies across two of the clock's, and is shared out between them."""
    rows = repeater.rows(HOURLY, range(lane, lane + 1), range(24, hours))
    ts, late = pl.col("ts"), (end.minute * 60 + end.second) / 3600
    amounts = pl.col("^.*sampled_s$", "energy_used_j")
    halves = [
        rows.with_columns(ts.dt.truncate("1h") + n * HOUR, amounts * share)
        for n, share in enumerate((1 - late, late))
    ]
    for (day,), part in pl.concat(halves).group_by(ts.dt.date()):
        path = file_of(root, HOURLY, day, f"past-{lane}", part.select(ts.max()).item(), merged=True)
        rollup._combined(part).sort("node", "gpu", "ts").write_parquet(path, compression="zstd")


def add_past(root: Path, repeater: Repeater, last_day: Tables, end: datetime, days: int) -> None:
    """To spare ten gigabytes, its `features` are links to the day's merged files, under earlier dates.

    A reader that opened them would pay for them in full.
    """
    for file in Store.open(str(root)).listing("features").files:
        if file.stored_s:
            day, stored = date.fromisoformat(file.day[5:]), datetime.fromtimestamp(file.stored_s, UTC)
            lane = file.lane.replace("bench", "past")
            for back in (timedelta(days=n) for n in range(1, days)):
                file_of(root, "features", day - back, lane, stored - back, merged=True).hardlink_to(file.path)
    past = {
        table: rows.join(last_day[table], on="id" if "id" in rows else "ts", how="anti")
        for table, rows in small_tables(repeater, 24 * days).items()
    }
    write_earlier(root, past, "past-cluster", end, end.date())
    for lane in range(LANES):
        write_past_hours(root, repeater, lane, end, 24 * days)


def worst_moment(now: datetime) -> datetime:
    """The latest at which the newest file that housekeeping may merge again is the last of its hour."""
    after_the_hour = (SWAP_TURNS + 1) * TURN - timedelta(minutes=5)
    return (now - after_the_hour).replace(minute=0, second=0, microsecond=0) + after_the_hour


def make_stores(day_root: Path, long_root: Path, days: int) -> None:
    """A store of a day, and one of that many, which end within the last hour."""
    end = worst_moment(datetime.now(UTC))
    repeater, store = Repeater(simulated_hour(), end), Store.create(str(day_root))
    raise_format(store.root)
    tables = small_tables(repeater, 24)
    write_earlier(day_root, tables, "bench-cluster", end - LIVE_HOURS * HOUR, end.date())
    for lane in range(LANES):
        write_earlier_features(day_root, repeater, lane, end)
    live_through(store, repeater, tables, end)
    shutil.copytree(day_root, long_root, copy_function=os.link)
    add_past(long_root, repeater, tables, end, days)
