"""Turn one rule's symptoms into episodes that open, grow and end.

Rows are taken in the order in which they became `known` on their node's clock: a window when it closed, an
event when it arrived. That order is the same however the input is cut into batches.
"""

import math
from collections.abc import Iterator

import polars as pl

from gpulens_core.findings import SEVERITIES
from gpulens_detectors.rule import Rule
from gpulens_pipeline.batch import NODE, changes
from gpulens_pipeline.event_time import with_watermark
from gpulens_pipeline.stage import Frames

KEY = [*NODE, "subject"]
IDENTITY = ("gpu", "gpu_uuid", "pci_bus_id")
OWNER = ("job", "run_id", "user")

_TICKS_PER_HALF_LIFE = 1_000_000
_PROGRESS = {level: f"progress_{level}" for level in range(1, len(SEVERITIES) + 1)}


def _where(rows: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Features have hundreds of columns, and mostly no symptom: look at a few of them first."""
    if not rows.height:
        return rows
    holds = rows[list({*condition.meta.root_names()})].select(condition).to_series()
    return rows.filter(holds) if holds.any() else pl.DataFrame()


def symptoms(rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """A row per symptom, shaped as an episode of its own."""
    seconds = pl.col("sampled_s") * rule.share
    most = 1 / (rule.least_windows - 0.6)  # the slack lets that many reach the hold despite some fading
    progress = (seconds / rule.hold_s).clip(0, most) if rule.hold_s else pl.lit(1.0)
    figures = {
        column: value
        for name, figure in rule.evidence.items()
        for column, value in figure.parts(f"evidence_{name}", seconds).items()
    }
    return rows.with_columns(subject=rule.subject.fill_null(""), severity=rule.severity).select(
        *KEY,
        *IDENTITY,
        *(pl.col(rule.owner_prefix + name).alias(name) for name in OWNER),
        "simulated",
        "known",
        "start_us",
        "until_us",
        seconds=seconds,
        count=pl.lit(1, pl.Int64),
        lost_s=(pl.col("sampled_s") * rule.lost_share).cast(pl.Float64),
        **{
            column: pl.when(pl.col("severity") >= level).then(progress).otherwise(0.0)
            for level, column in _PROGRESS.items()
        },
        **figures,
        shared=rule.shared.cast(pl.String),
        order=pl.col("order"),
    )


def recoveries(rule: Rule, sources: Frames, episodes: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows that end an episode at once. One without a subject ends all of its node's."""
    by_event = pl.col("kind").is_in(rule.ended_by) if rule.ended_by else None
    for rows, ending in ((sources.get("features"), rule.recovered), (sources.get("events"), by_event)):
        if rows is not None and rows.height and ending is not None:
            yield (
                rows.lazy()
                .filter(ending)
                .select(*NODE, "known", "order", recovered_us="start_us", only=rule.subject.cast(pl.String))
                .join(episodes.lazy().select(KEY).unique(), on=NODE)
                .filter(pl.col("only").is_null() | (pl.col("only") == pl.col("subject")))
                .drop("only")
                .collect()
            )


def advance(rule: Rule, sources: Frames, saved: pl.DataFrame, clocks: pl.DataFrame) -> pl.DataFrame:
    """The saved episodes and those that start now, each with `closed_at` and whether it `changed`."""
    episodes = accumulate(rule, sources, saved)
    return close(rule, with_watermark(episodes, clocks)) if episodes.height else episodes


def accumulate(rule: Rule, sources: Frames, saved: pl.DataFrame) -> pl.DataFrame:
    rows = sources[rule.source]
    matches = _where(rows, rule.when)
    if not (matches.height or saved.height):
        return pl.DataFrame()
    fresh = symptoms(rule, matches) if matches.height else pl.DataFrame()
    blank = pl.DataFrame(schema=dict.fromkeys(("level", "opened_at", "recovered_us", "order"), pl.Int64))
    blank = blank.with_columns(shared=pl.lit(None, pl.String))
    parts = pl.concat([saved, fresh, blank], how="diagonal_relaxed")
    parts = pl.concat([parts, *recoveries(rule, sources, parts)], how="diagonal_relaxed")
    # Saved episodes have no `order`, and come first.
    parts = parts.sort(*KEY, pl.col("order").is_not_null(), "known", "order")
    return _merge(rule, _number(rule, parts))


def _number(rule: Rule, parts: pl.DataFrame) -> pl.DataFrame:
    """Number the episodes, and add up each one's symptoms, which fade while they are absent."""
    gap_ms = pl.col("known").diff()
    begins = pl.any_horizontal(
        changes(KEY),
        pl.col("recovered_us").shift().is_not_null(),
        gap_ms > (math.inf if rule.clear_s is None else rule.clear_s * 1000),
    )
    # With this half-life, a symptom that is present for `least_share` of the time just reaches its hold.
    half_life_ms = max(rule.hold_s, 1) * 1000 * math.log(2) * (1 / rule.least_share - 1)
    absent_ms = gap_ms - pl.col("seconds").fill_null(0) * 1000
    half_lives = pl.when("begins").then(2000).otherwise((absent_ms / half_life_ms).clip(0, 2000))
    reached = (pl.when(pl.col(column).round(6) >= 1).then(level) for level, column in _PROGRESS.items())
    return (
        parts.with_columns(begins=begins)
        .with_columns(
            episode=pl.col("begins").cum_sum(),
            fade=(half_lives * _TICKS_PER_HALF_LIFE).cast(pl.Int64).cum_sum(),
        )
        .with_columns(
            pl.col(_PROGRESS.values()).fill_null(0).ewm_sum_by("fade", half_life=f"{_TICKS_PER_HALF_LIFE}i")
        )
        .with_columns(level_before="level", level=pl.max_horizontal("level", *reached, 0))
        .with_columns(opened_at=pl.coalesce("opened_at", pl.when(pl.col("level") > 0).then("known")))
    )


def _merge(rule: Rule, parts: pl.DataFrame) -> pl.DataFrame:
    figures = [
        merged
        for name, figure in rule.evidence.items()
        for merged in figure.merged(f"evidence_{name}")
        if merged.meta.output_name() in parts  # a newer release may have added it since the snapshot
    ]
    return (
        parts.group_by("episode", maintain_order=True)
        .agg(
            pl.col(*KEY, "start_us", "level_before").first(),
            pl.col(*IDENTITY, *OWNER, "simulated").last(ignore_nulls=True),
            pl.col("known", "recovered_us", *_PROGRESS.values()).last(),
            pl.col("until_us", "level").max(),
            pl.col("opened_at").first(ignore_nulls=True),
            pl.when(pl.col("level") > 0).then("shared").first(ignore_nulls=True),  # as it was on opening
            pl.col("seconds", "count").sum(),
            pl.when(pl.col("lost_s").count() > 0).then(pl.col("lost_s").sum()),
            *figures,
            changed=pl.col("order").count() > 0,
        )
        .filter(pl.col("count") > 0)
    )


def close(rule: Rule, episodes: pl.DataFrame) -> pl.DataFrame:
    """Add `closed_at` to episodes that have a `watermark`."""
    closed_at = pl.when(pl.col("recovered_us").is_not_null()).then("known")
    if rule.clear_s is not None:
        expiry = pl.col("known") + round(rule.clear_s * 1000)
        closed_at = closed_at.when(pl.col("watermark") > expiry).then(expiry)  # type: ignore[assignment]
    return episodes.with_columns(closed_at=closed_at).drop("episode", "watermark")


def still_open(episodes: pl.DataFrame) -> pl.DataFrame:
    """What to pass as `saved` next time."""
    if not episodes.height:
        return episodes
    return episodes.filter(pl.col("closed_at").is_null()).drop("closed_at", "changed", "level_before")
