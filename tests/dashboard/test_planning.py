"""The Planning page."""

from dataclasses import replace

import pytest

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store
from gpulens_dashboard.planning import outcomes, page, shape
from gpulens_dashboard.planning import study as studies
from gpulens_dashboard.planning.study import Choices, replayed, study
from gpulens_planner.workload.accounts import read_store
from gpulens_planner.workload.demand import Demand, Period
from support.job_history import HOUR, jobs_of, node, run, waiting
from support.pages import READER, hints_in, html_of, open_page, text_of
from support.results import HOSTILE, at, commit, table

TRACE = b"submit_s,run_s,gpus\n0,600,4\n60,600,4\n120,600,8\n"


@pytest.fixture
def busy(store):
    """On one node of eight GPUs, the second of two jobs must wait an hour."""
    jobs = jobs_of(run(0, gpus=8), run(0, 3 * HOUR, gpus=8), run(HOUR, gpus=2, cluster=HOSTILE))
    commit(store, jobs=jobs, nodes=table("nodes", [node(0, "n1")]))
    return store


@pytest.fixture
def unconfined(monkeypatch):
    """The test of uploads starts a real process. The others save its imports."""
    started = []
    monkeypatch.setattr(page, "confined", lambda work, limits: started.append(work) or work())
    return started


def press(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def test_the_shape_is_of_the_chosen_cluster(busy):
    assert study(read_store(busy), None).description.gpu_hours == 34
    found = study(read_store(busy), "lab").description
    tiles = {tile.label: tile for tile in shape.tiles(found)}
    assert tiles["GPU-hours"].value == "32.0"
    assert tiles["GPUs needed"][1:] == ("16", "95% of the time; there are 8")
    shares = shape.band_shares(found.run_times, "GPU", shape.time_range).filter(band="1 h to 4 h")
    assert dict(shares.select("of", "share").rows()) == {"Jobs": 0.5, "GPU-hours": 0.75}


def test_demand_keeps_the_jobs_that_still_run_and_owns_up_to_those_that_wait(store):
    unfinished = {"end": None, "state": "running", "submitted": at(0)}
    jobs = [
        run(0, 60),
        run(HOUR, HOUR - 300, gpus=8, wait_s=HOUR, **unfinished),
        run(0, 600, gpus=32, imported=True, **unfinished),  # listed long ago
        run(2 * HOUR, 60),
        waiting(HOUR, gpus=64),
    ]
    commit(store, jobs=jobs_of(*jobs))
    found = study(read_store(store), None).description
    assert [step.mean for step in found.demand.over_time[50:]] == [8] * 150
    assert found.gpu_hours == pytest.approx(12.7)
    assert "95% of the time; leaves out 1 job not started" in text_of(open_page(store, page="planning"))


def test_demand_is_drawn_over_the_time_that_it_covers():
    periods = [Period(86_400.0 * day, 1, 1) for day in (30, 31, 32)]
    chart = shape.demand_chart(Demand(None, 1, 1, 1, 1, 1, periods), "GPU", None)
    first, _, last = hints_in(chart)
    assert (first[:4], first[4][:9]) == ([0, 333.3, 0, 1000], "Day 30.00")
    assert (last[:4], last[4][:9]) == ([666.7, 1000, 0, 1000], "Day 32.00")


def test_comparisons_take_only_the_latest_jobs(busy, monkeypatch):
    monkeypatch.setattr(studies, "MOST_JOBS", 1)
    found = study(read_store(busy), None)
    assert (found.description.jobs, found.older_jobs, found.recent.jobs["gpus"].to_list()) == (3, 2, [2])


def test_more_gpus_end_the_wait(busy):
    workload = study(read_store(busy), "lab").recent
    workload = replace(workload, jobs=workload.jobs.sort("run_s"))
    rows = outcomes.replay_table(replayed(workload, Choices(("fcfs",), ("gpus=+8",), "")))
    assert rows.select("What if", "GPUs", "Mean wait, min").rows() == [
        ("as it is", 8, 30),
        ("gpus=+8", 16, 0),
    ]
    with pytest.raises(UserError, match="up to 4 what-ifs"):
        replayed(workload, Choices(("fcfs",), ("route",) * 5, ""))


def test_choices_live_in_the_address_and_run_only_on_the_button(busy, unconfined):
    app = open_page(busy, READER, page="planning", cluster="lab", policy="fcfs", what_if="gpus=+8")
    assert "GPU-hours 32.0" in text_of(app)
    assert not unconfined
    assert not app.file_uploader
    app.multiselect("planning-policy").select("profile")
    press(app, "Compare")
    assert app.query_params["policy"] == ["fcfs", "profile"]
    assert "gpus=+8 profile 16 0" in text_of(app)
    press(app, "Compare placements")
    assert "gpus=+8 profile 16 0" in text_of(app)
    assert "fgd 100 0 1 0" in text_of(app)
    assert len(unconfined) == 2


def test_a_mistaken_what_if_is_shown_as_text_and_the_page_stands(busy, unconfined):
    app = press(open_page(busy, page="planning", cluster=HOSTILE, what_if="<img src=x>"), "Compare")
    assert "'<img src=x>' is not a what-if" in text_of(app)
    assert "<img" not in html_of(app)
    assert "GPU-hours 2.0" in text_of(app)


def test_a_folder_with_no_store_says_how_to_get_jobs_in_and_takes_a_trace(tmp_path):
    app = open_page(Store(tmp_path), page="planning")
    assert "There is no gpulens store" in text_of(app)
    assert f"gpulens jobs import FILE --store {tmp_path}" in app.code[0].value
    app.file_uploader[0].set_value([("trace.csv", TRACE, "text/csv")]).run()
    assert "Jobs 3" in text_of(app)


def test_a_trace_needs_no_jobs_in_the_store(store):
    app = open_page(store, page="planning")
    assert "There is no job that has run" in text_of(app)
    app.file_uploader[0].set_value([("../<b>.csv", TRACE, "text/csv")]).run()
    assert "From .._<b>.csv. Jobs 3" in text_of(app)
    assert "GPU-hours 2.7" in text_of(app)
