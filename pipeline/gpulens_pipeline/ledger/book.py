"""Keeps every run that may yet change, and chooses when to write its row."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import polars as pl

from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_core.tables import conform
from gpulens_pipeline.intake import SECOND
from gpulens_pipeline.ledger.charges import Charge, with_charges
from gpulens_pipeline.ledger.measured import with_hosts, with_usage
from gpulens_pipeline.ledger.news import News
from gpulens_pipeline.ledger.released import SavedJob, released_runs
from gpulens_pipeline.ledger.row import job_rows
from gpulens_pipeline.ledger.runs import (
    AT_FIRST,
    HAS_ROW,
    HELD_OPEN,
    HOST_NODES,
    NAMES,
    RUNS,
    SOURCES,
    STALE,
    WAITING,
    has_ended,
)
from gpulens_pipeline.ledger.shelf import Shelf
from gpulens_pipeline.ledger.words import KEEP_ENDED_US, unlisted, with_losses, with_words
from gpulens_pipeline.packed_rows import decode_rows, encode_rows
from gpulens_pipeline.stage import Frames
from gpulens_pipeline.summary import Summary, from_frame, to_frame

log = logging.getLogger(__name__)

MAX_RUNS = 2_000_000  # queued, running and lately ended
_HOUR_US = 3600 * SECOND
_COPY_EVERY = 32  # filings
_NO_RUNS = RUNS.to_frame()
_UNCHANGED = {"changed": False, "at_once": False}


class _Saved(msgspec.Struct):
    charged: dict[str, dict[str, Charge]] = {}  # by open finding and run
    complete_us: dict[str, dict[str, int]] = {}  # by cluster and scheduler
    read_to_us: int = 0  # the watermark of the last summary
    in_columns: bool = False  # the runs, which earlier releases saved as objects


class Ledger:
    def __init__(self, timing: PipelineSettings, state: Frames, released: Iterable[SavedJob] = ()) -> None:
        self._job_end_us = timing.job_end_s * SECOND
        self._give_up_us = timing.forget_silent_s * SECOND
        self._has_ended = has_ended(self._job_end_us)
        self._saved = from_frame(state.get("jobs"), _Saved)
        self._news, self._due = News(), _NO_RUNS
        self._filings = 0
        self._warned_us: float = -math.inf
        if self._saved.in_columns:
            self._running = conform(state["jobs.running"], RUNS)
            self._queued, self._ended = Shelf(state["jobs.queued"]), Shelf(state["jobs.ended"])
        else:
            self._running, self._queued, self._ended = _NO_RUNS, Shelf(), Shelf()
            for runs in released_runs(state, released):
                self._file(runs.with_columns(**_UNCHANGED))
            self._saved.in_columns = True

    def state(self) -> Frames:
        return {
            "jobs": to_frame(self._saved),
            "jobs.running": self._running,
            "jobs.queued": self._queued.state(),
            "jobs.ended": self._ended.state(),
        }

    @property
    def has_output(self) -> bool:
        """As of the last `end_quiet`."""
        return bool(self._due.height)

    def drain(self) -> pl.DataFrame | None:
        self._update()
        due, self._due = self._due, _NO_RUNS
        return job_rows(due) if due.height else None

    def take(self, summary: Summary) -> None:
        """If its usage is malformed, this raises MalformedMessage once it has taken the rest."""
        now_us = self._saved.read_to_us = summary.watermark_us
        for cluster, hearsay in summary.hearsay.items():
            self._news.add_hearsay(cluster, hearsay, now_us)
            complete_us = self._saved.complete_us.setdefault(cluster, {})
            for scheduler, ts in hearsay.complete.items():
                if ts > complete_us.get(scheduler, 0):
                    complete_us[scheduler], self._news.surveyed = ts, True
        self._news.add_usage(summary)

    def charge(self, finding: Mapping[str, Any], charges: dict[str, Charge]) -> None:
        """`charges` are by run id, and replace the finding's earlier ones."""
        name, still_open = finding["id"], finding["end"] is None
        before = self._saved.charged.pop(name, {})
        if still_open:
            self._saved.charged[name] = charges
        for run_id in before | charges:
            if not still_open or before.get(run_id) != charges.get(run_id):
                kind, lost_s = (
                    (charge.kind, charge.lost_s) if (charge := charges.get(run_id)) else (None, None)
                )
                at_once = not still_open or (run_id in before) != (run_id in charges)
                self._news.charges.append((finding["cluster"], run_id, name, kind, lost_s, at_once))

    def end_quiet(self, horizon_us: int) -> None:
        """A job has ended once every partition has been read well past its last sign of life."""
        self._update()
        heard_us, given_up_us = pl.col("heard_us"), round(horizon_us - self._give_up_us)
        silent = heard_us < round(horizon_us - self._job_end_us)
        quiet = self._take_running(silent & ((heard_us < given_up_us) | ~HELD_OPEN))
        if parts := [*quiet, *self._queued.take_older(given_up_us)]:
            self._file(pl.concat(parts).filter(HAS_ROW).with_columns(quiet=True, changed=True, at_once=True))
        self._ended.take_older(horizon_us - KEEP_ENDED_US, slack_us=_HOUR_US)

    def _update(self) -> None:
        news, self._news = self._news, News()
        if frames := news.frames():
            self._file(self._with_news(self._open(frames), frames))
        if news.surveyed:
            wanted = unlisted(self._saved.complete_us)
            columns = (pl.col(NAMES.names()), pl.col("listed_ts").alias("last_us"))
            running = self._running.lazy().filter(wanted).select(columns).collect(engine="in-memory")
            if (gone := pl.concat([running, *self._queued.look_up(wanted, *columns)])).height:
                self._file(with_losses(self._open({"gone": gone}), gone))
        if news.stopped_nodes:
            is_stopped = pl.element().is_in(news.stopped_nodes)
            stopped = pl.any_horizontal(
                each.list.eval(is_stopped).list.any() for each in (pl.col("nodes"), HOST_NODES)
            )
            for runs in self._take_running(pl.col("unwritten") & stopped.fill_null(False)):
                self._file(runs.with_columns(changed=True, at_once=True))

    def _with_news(self, runs: pl.DataFrame, news: Frames) -> pl.DataFrame:
        for source in SOURCES:
            if source in news:
                runs = with_words(runs, news[source], source, self._saved.complete_us)
        adders = {"gone": with_losses, "usage": with_usage, "hosts": with_hosts, "charges": with_charges}
        for name, add in adders.items():
            if name in news:
                runs = add(runs, news[name])
        return runs.with_columns(pl.col("heard_us").fill_null(self._saved.read_to_us))

    def _open(self, news: Frames) -> pl.DataFrame:
        """The runs that `news` is of, out of their places until they are filed."""
        named = pl.concat(
            rows.select(*NAMES, long_over="long_over" if name in SOURCES else False)
            for name, rows in news.items()
        )
        room = MAX_RUNS - self._running.height - len(self._queued) - len(self._ended)
        found = self._take_running(pl.col("id").is_in(named["id"].implode()))
        for shelf in (self._queued, self._ended):
            named = _without(named, found[-1:])
            found += shelf.take(named["id"])
        new = _without(named, found[-1:]).filter(~pl.col("long_over")).unique("id", maintain_order=True)
        if new.height > room:
            self._warn(new["id"][-1])
        new = new.head(max(room, 0))
        if new.height:
            found.append(pl.concat([_NO_RUNS, new.select(*NAMES, **AT_FIRST)], how="diagonal_relaxed"))
        return pl.concat(found or [_NO_RUNS], rechunk=True).with_columns(**_UNCHANGED)

    def _take_running(self, wanted: pl.Expr) -> list[pl.DataFrame]:
        chosen = self._running.select(wanted).to_series()
        if not chosen.any():
            return []
        taken, self._running = self._running.filter(chosen), self._running.filter(~chosen)
        return [taken]

    def _warn(self, refused: str) -> None:
        if self._saved.read_to_us - self._warned_us >= _HOUR_US:
            self._warned_us = self._saved.read_to_us
            log.warning(
                f"The limit of {MAX_RUNS} runs is reached. New ones, such as {refused!r}, are left out of "
                "`jobs` until older ones have ended. Their samples and findings are kept."
            )

    def _file(self, runs: pl.DataFrame) -> None:
        """Put them in their places, and those whose row is due among the output."""
        changed, ended, due = pl.col("changed"), pl.col("ended"), pl.col("due")
        pressing = pl.col("at_once") | STALE | ended | pl.col("id").is_in(self._due["id"].implode())
        runs = (
            runs.lazy()
            .with_columns(ended=self._has_ended)
            .with_columns(due=changed & HAS_ROW & pressing, waiting=WAITING & ~ended)
            .with_columns(
                unwritten=(pl.col("unwritten") | changed) & ~due,
                written_s=pl.when(due).then(pl.col("gpu_time_s").fill_null(0)).otherwise("written_s"),
                written_us=pl.when(due).then("heard_us").otherwise("written_us"),
            )
            .collect(engine="in-memory")
        )
        ended_now, waiting, kept = runs["ended"], runs["waiting"], runs[RUNS.names()]
        if runs["due"].any():
            fresh = runs.filter(runs["due"])
            self._due = pl.concat([_without(self._due, [fresh]), fresh]) if self._due.height else fresh
        if ended_now.any():  # one that was given up after a long silence is kept for its day too
            self._ended.put(
                kept.filter(ended_now).with_columns(pl.col("heard_us").clip(self._saved.read_to_us))
            )
        self._queued.put(kept.filter(waiting))
        self._running = pl.concat([self._running, kept.filter(~(ended_now | waiting))], rechunk=True)
        # A frame's strings keep alive the buffers of all the summaries that they ever came from.
        self._filings += 1
        if self._filings % _COPY_EVERY == 0:
            self._running = decode_rows(encode_rows(self._running), RUNS, self._running.height)


def _without(rows: pl.DataFrame, others: list[pl.DataFrame]) -> pl.DataFrame:
    for other in others:
        rows = rows.filter(~rows["id"].is_in(other["id"].implode()))
    return rows
