"""How much a GPU waits, and which stall on the host explains it."""

import re

import polars as pl

from gpulens_core.feature_columns import FEATURE_DOCS
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.settings.waiting import Contention
from gpulens_pipeline.features.history import (
    History,
    faded,
    faded_mean,
    latest,
    total,
)
from gpulens_pipeline.features.pace import add_calm_level

LAYERS = ("io", "cpu", "memory")
CORRELATION_HALF_LIFE_S = 120
USUAL_HALF_LIFE_S = 300
STALL_HALF_LIFE_S = 120
STIRRING_PCT = 3
HEAVY_STALL_PCT = 60
_HOST_FIGURES = [name for name in FEATURE_DOCS if name.startswith(("host_", "job_"))]


def add_waiting(history: History, settings: DetectorSettings) -> None:
    names = "|".join(re.escape(name) for name in settings.starvation.serving_names if name)
    named = pl.concat_str("job", "command", separator=" ", ignore_nulls=True)
    serving = named.str.contains(f"(?i)(^|[^a-z])({names})([^a-z]|$)") if names else pl.lit(False)
    history.add(wait_pct=100 - pl.col("activity_pct"), serving=serving.fill_null(False))
    for layer in LAYERS:
        if history.has(*_HOST_FIGURES, f"{layer}_n"):
            _add_correlation(history, layer)
        else:
            history.add_unknown(f"wait_{layer}_correlation")
    _add_cause(history, settings)


def add_sure_wait(history: History, scope: str, counted: pl.Expr, half_life_s: int) -> None:
    """Add `{scope}_sure_wait_pct`: the mean wait, less its standard error if samples are all or nothing."""
    mean, samples = f"{scope}_mean_wait_pct", f"{scope}_samples"
    faded_mean(history, mean, pl.col("wait_pct"), pl.when(counted).then("sampled_s"), half_life_s, scope)
    history.carry(**{samples: faded(pl.when(counted).then("moments"), half_life_s, scope)})
    history.add(**{f"{scope}_sure_wait_pct": pl.col(mean) - 50 / pl.col(samples).sqrt()})


def _add_correlation(history: History, layer: str) -> None:
    x, y = pl.col("wait_pct"), pl.col(f"{layer}_stall_pct")
    weight = pl.when(x.is_not_null() & y.is_not_null()).then("sampled_s")
    terms = {"n": pl.lit(1.0), "x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}
    history.carry(
        **{f"{layer}_{k}": faded(term * weight, CORRELATION_HALF_LIFE_S, "run") for k, term in terms.items()}
    )
    mean = {k: pl.col(f"{layer}_{k}") / pl.col(f"{layer}_n") for k in terms}
    spread_x, spread_y = mean["xx"] - mean["x"] ** 2, mean["yy"] - mean["y"] ** 2
    correlation = (mean["xy"] - mean["x"] * mean["y"]) / (spread_x * spread_y).sqrt()
    # Series that hardly move correlate by chance.
    moving = (weight > 0) & (spread_x >= 1) & (spread_y >= 1)
    history.add(**{f"wait_{layer}_correlation": pl.when(moving).then(correlation.clip(-1, 1))})


def _add_cause(history: History, settings: DetectorSettings) -> None:
    """Add `stall_cause`: the layer that makes this GPU wait more than it otherwise would, if any."""
    limits = settings.contention
    io, cpu, wait = pl.col("io_stall_pct"), pl.col("cpu_stall_pct"), pl.col("wait_pct")
    own_io, own_cpu = pl.col("own_io_stall_pct"), pl.col("own_cpu_stall_pct")
    # Thrashing shows as I/O too, so memory comes first.
    history.add(
        stalled_on=pl.when(pl.col("memory_stall_pct") >= settings.host_memory.stall_pct)
        .then(pl.lit("memory"))
        .when((cpu >= limits.cpu_stall_pct) & ((cpu >= io) | (io < limits.io_stall_pct)).fill_null(True))
        .then(pl.lit("cpu"))
        .when(io >= limits.io_stall_pct)
        .then(pl.lit("io"))
    )
    layer = pl.col("stalled_on")
    calm = layer.is_null() & pl.col("started")
    faded_mean(
        history, "usual_wait_pct", wait, pl.when(calm).then("sampled_s"), USUAL_HALF_LIFE_S, "allocation"
    )
    history.carry(stirred_at=latest(pl.when(pl.col("activity_pct") >= STIRRING_PCT).then("window")))

    # A lone sample catches the GPU either working or waiting, so slow series are judged over the whole stall.
    history.scope("stalled", layer.is_null(), longest_step_s=10)
    add_sure_wait(history, "stalled", layer.is_not_null(), STALL_HALF_LIFE_S)
    typical = pl.when(pl.col("moments") > 2).then(wait).otherwise("stalled_sure_wait_pct")
    usual = pl.col("usual_wait_pct")
    waits_more = pl.coalesce(typical - usual >= limits.extra_wait_pct, typical >= limits.wait_pct)
    _add_work_lost(history, calm, limits)
    slowed = waits_more | pl.col("lost_work_pct").is_not_null()
    own_stall = (
        pl.when(layer == "io").then(own_io >= limits.io_stall_pct).otherwise(own_cpu >= limits.cpu_stall_pct)
    )
    # With only the node's figures, a GPU that has gone quiet may simply have no work. A server always may.
    wants_work = own_stall | (layer == "memory") | (pl.col("window") - pl.col("stirred_at") <= 20_000)
    # A slow file server touches every job that has it mounted. A loader that fetches ahead holds its GPU
    # back only once it is waiting for most of the time.
    remote = (layer == "io") & pl.col("slow_storage").is_in(["NFS", "Lustre"])
    slowed &= ~(remote & (pl.col("recent_stall_pct") < 50)).fill_null(False)
    harmed = layer.is_not_null() & pl.col("started") & slowed & wants_work & ~pl.col("serving")
    extra_wait = pl.coalesce(
        pl.col("lost_work_pct") * pl.col("usual_busy_pct") / 100, wait - usual.fill_null(0)
    ).clip(0, 100)
    history.add(harmed=harmed.fill_null(False), extra_wait_pct=extra_wait)
    saving = (layer == "io") & pl.col("writing")
    history.scope("stall", ~(pl.col("harmed") & saving).fill_null(False))
    history.carry(harmed_s=total(pl.when("harmed").then("sampled_s"), "stall"))
    checkpoint = saving & (pl.col("harmed_s") < limits.checkpoint_s)
    history.add(stall_cause=pl.when(pl.col("harmed") & ~checkpoint).then(layer))
    history.carry(stalled_at=latest(pl.when(pl.col("stall_cause").is_not_null()).then("window"), "run"))
    history.add(lately_stalled=(pl.col("window") - pl.col("stalled_at") <= 180_000).fill_null(False))


def _add_work_lost(history: History, calm: pl.Expr, limits: Contention) -> None:
    """Utilization is too noisy to show a mild stall. For a steady job, the work that it gets done does."""
    going, stalled = ~pl.col("paused"), pl.col("stalled_on").is_not_null()
    seconds, moments = pl.col("sampled_s"), pl.col("moments")
    add_calm_level(history, "calm_work", pl.col("work"), calm, ordinary=pl.col("sudden_slack_pct") < 15)
    for name in ("work", "activity_pct"):
        faded_mean(
            history, f"stalled_{name}", pl.col(name), pl.when(stalled & going).then(seconds), 20, "stalled"
        )
    lost = (1 - pl.col("stalled_work") / pl.col("calm_work")).fill_nan(None) * 100
    clear = lost >= pl.max_horizontal(limits.lost_work_pct, 2 * pl.col("slack_noise_pct"))
    # A lighter phase does less work too, but leaves the GPU no more idle. Slow samples take minutes to show
    # that, so a heavy stall stands in for it.
    idler = pl.col("usual_busy_pct") - pl.col("stalled_activity_pct") >= lost / 4
    faded_mean(history, "recent_stall_pct", pl.max_horizontal("io_stall_pct", "cpu_stall_pct"), seconds, 10)
    idler |= (moments <= 2) & (pl.col("recent_stall_pct") >= HEAVY_STALL_PCT)
    history.add(lost_work_pct=pl.when(stalled & going & clear & idler).then(lost))
