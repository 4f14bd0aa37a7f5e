"""The Efficiency page over made-up stores."""

import csv
import io

import pytest

from gpulens_dashboard import hours, ui
from gpulens_dashboard.efficiency.page import MOST_GROUPS
from gpulens_dashboard.plot import Plot
from gpulens_dashboard.spreadsheet import safe_csv
from support.job_history import HOUR, jobs_of, node, run, waiting, watched
from support.pages import html_of, links_of, open_page, text_of
from support.results import HOSTILE, at, commit, features, finding, gpulens, table


@pytest.fixture
def busy(store):
    jobs = jobs_of(
        watched(0, 2 * HOUR, gpus=5, utilization_pct=60, findings=["slow"], account="vision"),
        run(0, 2 * HOUR, user="=bob", gpus=3, account="vision", submitted=at(-600)),
    )
    slow = finding("slow", kind="io_contention", start=at(0), end=at(2 * HOUR), lost_gpu_seconds=3 * HOUR)
    commit(store, jobs=jobs, findings=table("findings", [slow]))
    return store


@pytest.fixture
def handed(monkeypatch):
    """The charts and the downloads of the last page, by name."""
    things = {}
    monkeypatch.setattr(Plot, "html", lambda _, title, legend, boxes: things.update({title: boxes}) or "")
    monkeypatch.setattr(ui, "download_csv", lambda rows, name, label: things.update({name: rows}))
    return things


def test_hours_energy_and_waits_are_added_up_and_priced(busy):
    app = open_page(busy, page="efficiency", gpu_hour_price="2.5", kwh_price="0.2")
    text = text_of(app)
    assert "Allocated 16.0 2 runs, costing 40.00 Used 6.0 60% of the 10.0 measured" in text
    assert "Lost to findings 3.0 30% of the 10.0 measured, costing 7.50" in text
    assert "Energy 5.0 kWh GPUs only, costing 1.00 Median wait 5 min" in text
    assert "idle 1.0 (6% of allocated) no kernel ran" in text
    assert "which <code>gpulens poller</code> records" in html_of(app)
    assert "ada 1 10.0 6.0 3.0 1.0 0.0 62.5% 5.0 25.00 7.50 1.00" in text
    assert "=bob 1 6.0 - - - 6.0 37.5% - 15.00 - -" in text
    assert {"?page=job&since=7d&user=ada", "?page=incident&since=7d&kind=io_contention"} <= {*links_of(app)}


def test_the_controls_and_the_filters_change_the_rows(busy):
    app = open_page(busy, page="efficiency")
    app.selectbox(key="filter-by").select("account").run()
    app.number_input(key="filter-gpu_hour_price").set_value(2.0).run()
    assert "vision 2 16.0 6.0 3.0 1.0 6.0 100.0% 5.0 32.00" in text_of(app)
    assert "Allocated 10.0 1 run" in text_of(open_page(busy, page="efficiency", user="ada"))
    assert "No job held or waited" in text_of(open_page(busy, page="efficiency", cluster="other"))


def test_the_charts_stack_up_to_the_gpus_held_and_give_their_power(busy, handed):
    open_page(busy, page="efficiency")
    gpus, power = (
        {
            (box.hint.split()[-3], round(box.bottom, 3), round(box.top, 3))
            for box in boxes
            if box.top > box.bottom
        }
        for boxes in (handed["GPUs held, on average"], handed["Their mean power, kW"])
    )
    assert gpus == {("Used:", 0, 3), ("Lost:", 3, 4.5), ("Idle:", 4.5, 5), ("Unmeasured:", 5, 8)}
    assert power == {("Energy:", 0, 2.5)}
    assert handed["trend"]["allocated_gpu_h"].sum() == pytest.approx(16, abs=1e-3)


def test_no_power_is_drawn_before_the_agent_came(store, handed):
    windows = features(range(1800, HOUR, 60), run_id="r", sampled_s=60, wait_pct=0, energy_used_j=30_000)
    job = watched(0, run_id="r", gpu_time_s=1800, energy_j=900_000)
    commit(store, features=windows, jobs=jobs_of(job))
    open_page(store, page="efficiency", until=at(HOUR).isoformat())
    power = handed["Their mean power, kW"]
    assert {round(box.top, 3) for box in power} == {0.5}
    assert min(box.left for box in power) == at(1800).timestamp() * 1000


def test_the_download_is_the_commands(busy, handed):
    def cells(text):
        return [
            [float(cell) if cell[:1].isdigit() else cell.lower() for cell in row]
            for row in csv.reader(io.StringIO(text))
        ]

    open_page(busy, page="efficiency")
    saved = cells(safe_csv(handed["by-user"]).decode("utf-8-sig"))
    assert saved == cells(gpulens("report", "--store", busy.root, "--csv", "groups").stdout)
    assert "'=bob" in saved[2]


def test_what_was_not_measured_is_unknown_and_simulated_hours_stand_apart(store):
    commit(store, jobs=jobs_of(run(0, user=HOSTILE), watched(0, gpus=4, cluster="demo", simulated=True)))
    app = open_page(store, page="efficiency")
    real, simulated = text_of(app).split("GPU-hours (simulated)")
    assert "Allocated 1.0 1 run Used unknown" in real
    assert "Energy unknown" in real
    assert "Allocated 4.0 1 run Used 3.6 90% of allocated" in simulated
    assert "<img src=x" in real
    assert "<img" not in html_of(app)


def test_a_small_loss_in_a_large_fleet_is_not_shown_as_nothing(store):
    slow = finding("slow", start=at(0), end=at(HOUR), lost_gpu_seconds=20 * HOUR)
    commit(
        store, jobs=jobs_of(watched(0, gpus=10_000, findings=["slow"])), findings=table("findings", [slow])
    )
    assert "Lost to findings 20.0 0.2% of allocated" in text_of(open_page(store, page="efficiency"))


def test_a_period_in_which_jobs_only_waited_or_failed_at_once_is_shown(store):
    commit(store, jobs=jobs_of(waiting(0), run(HOUR, 0, user="bob", submitted=at(0))))
    assert "Allocated 0.0" in text_of(open_page(store, page="efficiency"))


def test_fragmentation_names_the_obstacle(store):
    nodes = [
        node(second, name, gpus_allocated=held)
        for second in range(0, HOUR + 1, 60)
        for name, held in (("a", 8), ("b", 5))
    ]
    commit(store, jobs=jobs_of(run(0, gpus=8)), nodes=table("nodes", nodes))
    assert "16.0 3.0 3.0 18.8% too few GPUs 100%" in text_of(open_page(store, page="efficiency"))


def test_a_long_table_is_cut_and_its_total_and_download_are_not(store, handed):
    commit(store, jobs=jobs_of(*(run(0, user=f"u{n}") for n in range(60))))
    text = text_of(open_page(store, page="efficiency"))
    assert f"the {MOST_GROUPS} largest of 60" in text
    assert "(all) 60 60.0" in text
    assert handed["by-user"].height == 60


@pytest.mark.parametrize("query", [{"by": "gpu"}, {"kwh_price": "nan"}, {"gpu_hour_price": "2,50"}])
def test_a_bad_address_is_explained(busy, query):
    ((name, value),) = query.items()
    assert f"The address has {name}={value}, which is" in text_of(open_page(busy, page="efficiency", **query))


def test_a_small_loss_is_not_shown_as_none():
    assert [*map(hours.amount, (0, 0.001, 0.25, 1234.5))] == ["0.0", "under 0.01", "0.25", "1,234"]
