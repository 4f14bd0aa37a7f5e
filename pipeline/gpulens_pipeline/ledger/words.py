"""What schedulers have said of runs, taken into their rows."""

from collections.abc import Mapping

import polars as pl

from gpulens_pipeline.hearsay import SKEW_US, Word
from gpulens_pipeline.ledger.runs import HELD_OPEN, VANISHED, WORD, lives

# A node that was cut off may yet bring more of a job from its spool.
KEEP_ENDED_US = 86_400_000_000
_TOLD = pl.Schema({"run_id": pl.String(), "long_over": pl.Boolean(), **WORD})

Complete = Mapping[str, Mapping[str, int]]  # by cluster and scheduler: its last survey of all unfinished runs


def words_frame(words: Mapping[str, Word]) -> pl.DataFrame:
    rows = [(word.job.run_id, _is_long_over(word), *word_row(word)) for word in words.values()]
    return pl.DataFrame(rows, _TOLD, orient="row")


def word_row(word: Word) -> tuple[str | int, ...]:
    said = word.said().decode()
    return said, word.job.scheduler, word.ts, word.standing, word.finished, word.queued, word.simulated


def _is_long_over(word: Word) -> bool:
    """A scheduler may remember a run for longer than we do. A new row would wipe out its profile."""
    last_us = word.job.end or word.job.start or word.job.submitted or word.ts
    return word.finished and last_us < word.ts - KEEP_ENDED_US // 2


def with_words(runs: pl.DataFrame, words: pl.DataFrame, source: str, complete: Complete) -> pl.DataFrame:
    """Of two words the same one stands as in `hearsay.later`."""
    latest = (
        words.lazy()
        .sort("standing", "said", "now_us", descending=[True, True, False])
        .unique("id", keep="first")
        .select("id", "now_us", pl.col(WORD.names()).name.prefix("new_"))
    )
    (standing, new_standing), (said, new_said) = (
        (pl.col(f"{source}_{name}"), pl.col(f"new_{name}")) for name in ("standing", "said")
    )
    beats = (new_standing > standing) | ((new_standing == standing) & (new_said > said))
    taken, news, now_us = pl.col("taken"), pl.col("news"), pl.col("now_us")
    # The same again is no change, if there is no run time to bring up to date.
    matters = taken & (news | pl.col("quiet") | ~(pl.col("new_queued") | pl.col("new_finished")))
    return (
        runs.lazy()
        .join(latest, on="id", how="left")
        .with_columns(taken=new_said.is_not_null() & beats.fill_null(True), had_vanished=VANISHED)
        .with_columns(
            *(
                pl.coalesce(pl.when(taken).then(f"new_{name}"), f"{source}_{name}").alias(f"{source}_{name}")
                for name in WORD
            ),
            news=taken & said.ne_missing(new_said),
        )
        .with_columns(gone_us=pl.when(taken & unlisted(complete)).then("listed_ts").otherwise("gone_us"))
        .with_columns(news=news | (pl.col("had_vanished") != VANISHED))
        .with_columns(**lives(matters, now_us))
        .with_columns(
            at_once=pl.col("at_once") | news,
            heard_us=pl.max_horizontal("heard_us", pl.when(taken).then(now_us)),
        )
        .select(runs.columns)
        .collect(engine="in-memory")
    )


def unlisted(complete: Complete) -> pl.Expr:
    """Whether a complete survey has since been without the run."""
    surveys = {f"{cluster}\0{name}": ts for cluster, each in complete.items() for name, ts in each.items()}
    if not surveys:
        return pl.lit(False)
    surveyed_us = pl.concat_str("cluster", "listed_scheduler", separator="\0").replace_strict(
        surveys, default=0, return_dtype=pl.Int64
    )
    return HELD_OPEN & (pl.col("listed_ts") + SKEW_US < surveyed_us)


def with_losses(runs: pl.DataFrame, gone: pl.DataFrame) -> pl.DataFrame:
    """`gone` has, for runs that their scheduler lists no more, the `last_us` at which it did."""
    lost = pl.col("last_us").is_not_null()
    return (
        runs.join(gone.group_by("id").agg(pl.max("last_us")), on="id", how="left")
        .with_columns(pl.col("changed", "at_once") | lost, gone_us=pl.max_horizontal("gone_us", "last_us"))
        .drop("last_us")
    )
