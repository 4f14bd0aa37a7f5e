"""A run's course, from what pollers and agents say of it and what its GPUs show."""

import random

import polars as pl
import pytest

from gpulens_core.settings.pipeline import PipelineSettings
from gpulens_pipeline.ledger import book, shelf
from gpulens_pipeline.ledger.charges import Charge
from gpulens_pipeline.packed_rows import encode_rows
from gpulens_pipeline.released_usage import usage_frame
from gpulens_pipeline.summary import Summary
from support.ledgers import Books, from_agent, job, roster, usage
from support.stages import micros

DAY = 86_400
COURSE = ("state", "start", "end")


def test_a_job_is_queued_runs_and_ends_on_the_schedulers_times():
    books = Books().step(10, roster(10, job("queued", start=9000, gpus=2, reason="Priority")))
    assert books.get(*COURSE, "reason", "wait_s", "gpus") == ("queued", None, None, "Priority", None, 2)
    books.step(130, roster(130, job("running", start=100, gpus=2, nodes=("n1", "n2"))), usage(110, 120))
    assert books.get(*COURSE, "reason", "wait_s", "run_s") == ("running", 100, None, None, 100, 30)
    books.step(500, roster(500, job("timeout", start=100, end=480, gpus=2, nodes=("n1", "n2"))))
    books.step(520, usage(120, 490))
    assert books.get(*COURSE, "gpu_allocated_s", "gpu_time_s") == ("timeout", 100, 480, 760, 380)
    assert books.get("nodes", "findings", "lost_gpu_seconds") == (["n1", "n2"], [], 0)


def test_only_a_poller_keeps_a_run_open_without_samples():
    listed, local = job("running", start=0), job("running", run_id="local", start=0)
    books = Books().step(60, roster(5, listed), from_agent(5, local), usage(0, 60), usage(0, 60, "local"))
    books.step(3600)
    assert books.get(*COURSE) == ("running", 0, None)
    assert books.get(*COURSE, run_id="local") == ("ended", 0, 60)
    assert books.step(8 * DAY).get(*COURSE) == ("ended", 0, 60)  # that poller is not coming back


def test_a_job_that_vanishes_ends_when_it_was_last_known_and_can_come_back():
    books = Books().step(0, roster(0, job("running", start=0), job("queued", run_id="q")))
    books.step(120, roster(120, gone={"r": micros(90), "q": micros(90), "never-told": micros(90)}))
    assert books.get(*COURSE) == ("ended", 0, 90)
    assert books.get(*COURSE, run_id="q") == ("ended", None, 90)
    assert len(books.rows) == 2
    assert books.step(150, roster(150, job("running", start=0))).get(*COURSE) == ("running", 0, None)


def test_what_vanished_while_the_poller_was_down_ends_at_its_next_complete_survey():
    jobs = [job("running", start=0), job("queued", run_id="q"), job("running", run_id="stays", start=0)]
    books = Books().step(10, roster(10, *jobs), from_agent(10, job("running", run_id="local", start=0)))
    books.step(2000, usage(0, 2000), usage(0, 2000, "local"))
    books.step(2100, roster(2100, complete="kubernetes"))
    assert [row["end"] for row in books.rows.values()] == [None] * 4
    books.step(2200, roster(2200, jobs[2]), roster(2200, complete="slurm"), usage(2000, 2200, "local"))
    books.step(2400)
    ends = {name: row["end"] for name, row in books.rows.items()}
    assert ends == {"r": 2000, "q": 10, "stays": None, "local": None}


def test_a_workload_that_is_scaled_up_again_runs_again():
    books = Books().step(100, roster(100, job("cancelled", start=0, end=90)))
    assert books.step(110, roster(110, job("running", start=0))).get("end") == (90,)  # a second poller lags
    assert books.step(900, roster(900, job("running", start=0))).get("state", "end") == ("running", None)


def test_an_agent_or_a_sample_shows_a_start_before_the_poller_does():
    books = Books().step(10, roster(10, job("queued", gpus=8), job("queued", run_id="s")))
    books.step(40, from_agent(20, job("running", start=15, gpus=8)), usage(20, 40, "s"))
    assert books.get(*COURSE) == ("running", 15, None)
    assert books.get(*COURSE, run_id="s") == ("running", 20, None)


def test_an_old_job_that_the_scheduler_still_remembers_keeps_its_profile():
    done = job("completed", start=0, end=60)
    books = Books().step(70, usage(0, 60), roster(70, done)).step(2 * DAY)
    assert books.state["jobs.ended"].is_empty()
    books.step(3 * DAY, roster(3 * DAY, done))  # a poller starts afresh
    assert (books.written, *books.get("gpu_time_s")) == (1, 60)


def test_a_refresh_rewrites_no_queued_job_and_repacks_no_ended_one(monkeypatch):
    monkeypatch.setattr(shelf, "PAGE_RUNS", 256)
    queued = [job("queued", run_id=f"q{n}") for n in range(600)]
    ended = [job("completed", run_id=f"e{n}", start=0, end=5) for n in range(600)]
    books = Books().step(10, roster(10, *queued, *ended))
    before = books.state["jobs.ended"]
    books.step(310, roster(310, *queued), roster(310, complete="slurm"))
    assert books.written == 1200
    assert books.state["jobs.ended"].equals(before)
    assert books.state["jobs.queued"].height == 3
    assert books.state["jobs.running"].is_empty()
    books.step(320, usage(0, 5, "e300"))
    assert books.get("state", "gpu_time_s", run_id="e300") == ("completed", 5)


def test_a_cost_that_moves_to_another_run_is_taken_from_the_first():
    books = Books().step(100, usage(0, 100), usage(0, 100, "next"))
    books.step(110, findings=[({"id": "f"}, {"r": Charge("thermal_throttling", 30)})])
    assert books.get("findings", "lost_gpu_seconds") == (["f"], 30)
    books.step(120, findings=[({"id": "f", "end": 1}, {"next": Charge("thermal_throttling", 500)})])
    assert books.get("findings", "lost_gpu_seconds") == ([], 0)
    assert books.get("findings", "lost_gpu_seconds", run_id="next") == (["f"], 100)  # all the time it had


@pytest.mark.parametrize("seed", range(6))
def test_order_cuts_and_repeats_change_nothing(seed):
    chance, told, used = random.Random(seed), [], []
    for number in range(12):
        name, start = f"r{number}", chance.randrange(40, 100)
        end, fate = start + chance.randrange(20, 100), chance.choice(["failed", "gone", "unlisted", "local"])
        running = job("running", name, start, gpus=2, account="a")
        told.append(from_agent(start + 1, running))
        used += [usage(start, start + 10, name), usage(start + 10, end, name, node="n2")]
        for skew_s in () if fate == "local" else (0, chance.uniform(-20, 20)):  # two pollers
            told += [roster(start - 5 + skew_s, job("queued", name)), roster(start + 5 + skew_s, running)]
            if fate == "failed":
                told.append(roster(end + skew_s, job("failed", name, start, end, gpus=2)))
            elif fate == "gone":
                told.append(roster(end + 30 + skew_s, gone={name: micros(end + skew_s)}))
    told.append(roster(290, complete="slurm"))
    whole = Books().step(300, *told, *used).step(1000)

    inputs, books = [*told, *chance.sample(told, 20), *used], Books()
    chance.shuffle(inputs)
    while inputs:
        cut = chance.randrange(1, 25)
        books.step(300, *inputs[:cut])
        del inputs[:cut]
    assert books.step(1000).rows == whole.rows
    assert [row["end"] is not None for row in whole.rows.values()] == [True] * 12


def test_a_run_that_was_given_up_keeps_its_profile_for_a_day():
    books = Books().step(60, roster(5, job("running", start=0)), usage(0, 60)).step(8 * DAY).step(8.5 * DAY)
    books.step(8.6 * DAY, roster(8.6 * DAY, job("running", start=0)))
    assert books.get("state", "gpu_time_s") == ("running", 60)


def test_pages_stay_full_and_lose_no_run_as_runs_come_and_go(monkeypatch):
    monkeypatch.setattr(shelf, "PAGE_RUNS", 4)
    books = Books()
    for turn in range(5):
        ended = (job("completed", f"e{turn}-{n}", start=0, end=5) for n in range(3))
        books.step(10 + turn, roster(10, *ended), *(usage(0, 5, f"e{each}-0") for each in range(turn + 1)))
    assert [books.get("gpu_time_s", run_id=f"e{turn}-0")[0] for turn in range(5)] == [25, 20, 15, 10, 5]
    assert books.state["jobs.ended"].height == 4


def test_running_jobs_do_not_hold_on_to_old_summaries(monkeypatch):
    monkeypatch.setattr(book, "_COPY_EVERY", 4)
    ledger, sizes = book.Ledger(PipelineSettings(), {}), []
    halves = [usage_frame(usage(0, 10, f"{n:060}") for n in range(half, 200, 2)) for half in (0, 1)]
    for turn in range(16):
        ledger.take(Summary("lane", turn, micros(turn), [], on_gpus=encode_rows(halves[turn % 2])))
        ledger.drain()
        held = ledger.state()["jobs.running"].to_arrow(compat_level=pl.CompatLevel.newest())
        sizes.append(held.get_total_buffer_size())
    assert sizes[15] <= 1.1 * sizes[3]
