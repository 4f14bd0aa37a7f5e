"""Lays faults over recordings of healthy H100s. It shares no code with the simulator or the detectors.

A fault sets each GPU's clock, and the shares of its time that it works and that it spins in a collective.
Every column follows from those, as a change to what was recorded, so the recording's own noise remains.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import polars as pl

RECORDINGS = {
    "training": ("h100x8-training-power-capped",),
    "pipeline": ("h100x16-pipeline-node0", "h100x16-pipeline-node1"),
    "inference": ("h100-inference-renamed",),
}


@dataclass(frozen=True)
class Overlay:
    kind: str
    strikes: str  # a "gpu", a "node" or the "job"
    levels: tuple[float, float, float]  # mild, moderate and severe
    recordings: tuple[str, ...] = ("training", "pipeline")


OVERLAYS = {
    # The share of the clock that is left.
    "heat": Overlay("thermal_throttling", "gpu", (0.92, 0.8, 0.6), tuple(RECORDINGS)),
    "power brake": Overlay("clock_slowdown", "node", (0.5, 0.35, 0.25)),
    "slow GPU": Overlay("straggler", "gpu", (0.85, 0.7, 0.5)),
    "slow node": Overlay("straggler", "node", (0.85, 0.7, 0.5), ("pipeline",)),
    # The share of the time for which the host has work ready.
    "late rank": Overlay("straggler", "gpu", (0.85, 0.7, 0.5)),
    "starvation": Overlay("gpu_starvation", "job", (0.35, 0.25, 0.12)),
    # The share of the SMs that a waiting collective occupies.
    "hang": Overlay("hang", "job", (0.24, 0.12, 0.03)),
    # The seconds until memory is full.
    "leak": Overlay("gpu_memory_pressure", "job", (2400, 1500, 900), tuple(RECORDINGS)),
}

_CONTEXT_W = 120  # with a model loaded and no kernel running
_SPINNING_SMS, _SPINNING_W_PER_SMS = 0.12, 250
_POWER_EXPONENT = 2.4
_DIE_C_PER_W, _SINK_C_PER_W, _SINK_HALF_LIFE = 0.023, 0.03, "11s"
_LIMIT_C, _HEATING_S = 87, 30
_STARVED_CYCLE_S = 6
_POWER_CAP, _THERMAL, _BRAKE = 0x4, 0x20, 0x88
_ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
_POWER, _TEMPERATURE, _USED = r"^power\.draw.*$", r"^temperature\.gpu.*$", r"^memory\.used.*$"


def load(path: Path, seconds: float = math.inf) -> pl.DataFrame:
    """A recording with `t` in seconds. Its steady phase is played to and fro until it lasts `seconds`."""
    rows = pl.read_csv(path, infer_schema_length=None)
    if rows["timestamp"].dtype == pl.String:
        rows = rows.with_columns(
            pl.col("timestamp").str.to_datetime("%Y/%m/%d %H:%M:%S%.f").dt.epoch("ms") / 1000
        )
    if "phase" in rows and math.isfinite(seconds):
        time, steady = pl.col("timestamp"), rows.filter(phase="steady")
        parts = [rows.filter(pl.col("phase") != "cooldown")]
        lacking_s = rows["timestamp"][0] + seconds - steady["timestamp"][-1]
        for _ in range(math.ceil(lacking_s / (steady["timestamp"][-1] - steady["timestamp"][0]))):
            steady = steady.with_columns(timestamp=2 * time.max().over("index") + 0.1 - time).sort(
                "timestamp", "index"
            )
            parts.append(steady)
        rows = pl.concat(parts)
    return rows.with_columns(t=pl.col("timestamp") - pl.min("timestamp")).filter(pl.col("t") < seconds)


def lay(rows: pl.DataFrame, name: str, level: float, onset_s: float, struck: pl.Expr) -> pl.DataFrame:
    """One node's rows with the fault from `onset_s` on. `struck` picks the GPUs that are at fault."""
    since_s = pl.col("t") - onset_s
    if name == "leak":
        return _leaking(rows, (since_s / level).clip(0, 1))
    on = since_s >= (_HEATING_S if name == "heat" else 0)
    clock, work, spin = _conduct(name, level, struck, since_s)
    rows = rows.with_columns(
        clock=pl.when(on).then(clock).otherwise(1.0),
        work=pl.when(on).then(work).otherwise(1.0),
        spin=pl.when(on).then(spin).otherwise(0.0),
    )
    flag = {"heat": _THERMAL, "power brake": _BRAKE}.get(name, 0)
    rows = _following(rows, level if name == "hang" else _SPINNING_SMS, (on & struck) * flag)
    if name == "heat":
        # The driver holds it at its limit, and the sensor's noise remains.
        recorded = pl.col(_TEMPERATURE)
        held = _LIMIT_C + (recorded - _smoothed(recorded, "2s")).clip(-1, 1)
        warming = struck * (since_s / _HEATING_S).clip(0, 1)
        rows = rows.with_columns((recorded + warming * (held - recorded)).round())
    if name == "hang":
        rows = rows.with_columns(pl.when(~on).then(pl.col(_USED)).forward_fill().over("index"))
    return rows


def _conduct(name: str, level: float, struck: pl.Expr, since_s: pl.Expr) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """The clock, and the shares of time at work and spinning. A job goes at the pace of its slowest GPU."""
    whole, none = pl.lit(1.0), pl.lit(0.0)
    if name == "hang":
        return whole, none, whole
    if name == "starvation":
        return whole, (since_s % _STARVED_CYCLE_S > (1 - level) * _STARVED_CYCLE_S).cast(pl.Float64), none
    spin = pl.when(struck).then(0.0).otherwise(1 - level)
    if name == "late rank":
        return whole, pl.lit(level), spin
    return pl.when(struck).then(level).otherwise(1.0), 1 - spin, spin


def _following(rows: pl.DataFrame, spinning_sms: float, flags: pl.Expr) -> pl.DataFrame:
    clock, work, spin, saved_w = pl.col("clock"), pl.col("work"), pl.col("spin"), pl.col("saved_w")
    kernels_w = (pl.col(rows.select(_POWER).columns[0]) - _CONTEXT_W).clip(0)
    noise_w = 0.05 * (1 - work) * (kernels_w - _smoothed(kernels_w, "2s"))
    # The board reports a mean over about a second.
    rows = rows.with_columns(
        saved_w=kernels_w * (1 - _smoothed(work * clock**_POWER_EXPONENT, "300ms"))
        - _smoothed(spin, "300ms") * spinning_sms * _SPINNING_W_PER_SMS
        - noise_w
    )
    reasons, uncapped = pl.col(r"^clocks_event_reasons\.active$"), saved_w > 30
    cooled_c = _DIE_C_PER_W * saved_w + _SINK_C_PER_W * _smoothed(saved_w, _SINK_HALF_LIFE)
    return rows.with_columns(
        (pl.col(_POWER) - saved_w).round(1),
        (pl.col(_TEMPERATURE) - cooled_c).round(),
        (pl.col(r"^utilization\.gpu.*$") * work + 100 * spin).round(),
        (pl.col(r"^utilization\.memory.*$") * work * clock).round(),
        (pl.col(r"^gpu\.frequency.*$") * clock).round(),
        # Shares of cycles do not change with the clock. Traffic does.
        pl.col("^.*SM_ACTIVE$") * work + spinning_sms * spin,
        pl.col("^.*TENSOR_ACTIVE$") * work,
        pl.col("^.*DRAM_ACTIVE$") * work * clock,
        (pl.col("^.*NVLINK_.._BYTES$") * work * clock).round(),
        # Reading the counters is some traffic too.
        (pl.col("^.*PCIE_.._BYTES$") * work * clock + 7e5 * (1 - work * clock)).round(),
        (reasons & pl.when(uncapped).then(~_POWER_CAP).otherwise(-1)) | flags,
        pl.when(flags == _THERMAL)
        .then(pl.lit("Active"))
        .otherwise(pl.col("^.*sw_thermal_slowdown$"))
        .name.keep(),
        pl.when(uncapped).then(pl.lit("Not Active")).otherwise(pl.col("^.*sw_power_cap$")).name.keep(),
    ).drop("clock", "work", "spin", "saved_w")


def _leaking(rows: pl.DataFrame, progress: pl.Expr) -> pl.DataFrame:
    """The room that was left goes in segments of 20 MiB."""
    used, total = (pl.col(rows.select(pattern).columns[0]) for pattern in (_USED, r"^memory\.total.*$"))
    leaked = (progress * (total - 500 - used.max().over("index")) // 20 * 20).cast(pl.Int64)
    return rows.with_columns(used + leaked, pl.col(r"^memory\.free.*$") - leaked)


def _smoothed(value: pl.Expr, half_life: str) -> pl.Expr:
    time = (pl.col("t") * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
    return value.ewm_mean_by(time, half_life=half_life).over("index")


def save(rows: pl.DataFrame, path: Path) -> None:
    """As the recorder wrote it, with the energy that the power now adds up to."""
    if _ENERGY in rows:
        used_mj = (1000 * pl.col("power.draw [W]") * pl.col("t").diff().fill_null(0)).cum_sum()
        rows = rows.with_columns((pl.first(_ENERGY) + used_mj).over("index").cast(pl.Int64))
    rows.drop("t").write_csv(path, float_precision=6)
