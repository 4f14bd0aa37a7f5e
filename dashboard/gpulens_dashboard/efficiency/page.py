"""The Efficiency page. Its address takes the flags of `gpulens report`, and its tables are that command's."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import polars as pl
import streamlit as st

from gpulens_core.errors import UserError
from gpulens_core.findings import counted
from gpulens_core.store.read import read
from gpulens_core.text import duration
from gpulens_dashboard import hours, markup, ui
from gpulens_dashboard.efficiency.trends import gpus_chart, power_chart
from gpulens_dashboard.markup import Tile
from gpulens_dashboard.queries import accounts_reach
from gpulens_dashboard.view import View
from gpulens_planner.report import wording
from gpulens_planner.report.period import Period
from gpulens_planner.report.reading import Report, read_report
from gpulens_planner.report.totals import GROUPINGS, Accounts, Prices, by_group, overall
from gpulens_planner.report.trend import steps_of, trend

MOST_GROUPS = 50
_PRICES = {"gpu_hour_price": "Price of a GPU-hour", "kwh_price": "Price of a kWh"}


def read_ahead(view: View, query: Mapping[str, str]) -> None:
    hours.for_a_minute(_report, view)


def show(view: View) -> None:
    st.html(f"<style>{hours.STYLE}</style>")
    by, prices = _choices()
    period, accounts, fragmentation = hours.for_a_minute(_report, view)
    accounts = accounts.only(view.filters.of_user())
    groups = by_group(accounts, by, prices)
    if groups.is_empty():
        ui.html(
            markup.aside(wording.NO_JOBS),
            markup.link("Try the last 365 days", view.link("efficiency", since="365d", until=None)),
        )
        return
    steps, trends = steps_of(period, view.zone, hourly=accounts.stretches["hourly"].any()), []
    for total in wording.records(overall(accounts, by, prices)):
        simulated = total["simulated"]
        note = f"{view.clock(period.since)} to {view.clock(period.until)}"
        heading = markup.section(f"GPU-hours{' (simulated)' * simulated}", note)
        ui.html(heading, markup.tiles(_tiles(wording.as_measured(total))), hours.bar(total))
        over_time = _trend(view, accounts.only(pl.col("simulated") == simulated), steps)
        trends.append(over_time.select(pl.lit(simulated).alias("simulated"), pl.all()))
        _tables(view, wording.records(groups.filter(simulated=simulated)), total, by)
    _fragmentation(fragmentation)
    header, rows = wording.flat_groups(groups)
    with st.container(horizontal=True):
        ui.download_csv(
            pl.DataFrame(rows, header, orient="row", infer_schema_length=None), f"by-{by}", f"CSV by {by}"
        )
        ui.download_csv(wording.rounded(pl.concat(trends)), "trend", "CSV over time")
        if fragmentation.height:
            ui.download_csv(wording.rounded(fragmentation), "fragmentation", "CSV of fragmentation")


def _report(view: View) -> Report:
    since, until = view.span
    current = (pl.col("end") >= accounts_reach(view.store, since, view.findings)).fill_null(True)
    jobs = read(view.store, "jobs", view.filters.in_cluster(), current)
    return read_report(view.store, Period(since, until), jobs, view.findings, for_trend=True)


def _choices() -> tuple[str, Prices]:
    by = ui.asked("by", GROUPINGS) or GROUPINGS[0]
    prices = {name: _price(name) for name in _PRICES}
    with st.container(horizontal=True, gap="xsmall"):
        shown: dict[str, Any] = {"label_visibility": "visible", "width": 170}
        st.selectbox("A row for each", GROUPINGS, **ui.bound("by", by) | shown)
        for name, label in _PRICES.items():
            bound = ui.bound(name, prices[name], _price_writer(name)) | shown
            st.number_input(label, 0.0, value=None, format="%g", placeholder="In any currency", **bound)
    return by, Prices(*prices.values())


def _price_writer(name: str) -> Callable[[float | None], None]:
    return lambda price: ui.set_query(**{name: None if price is None else repr(price)})


def _price(name: str) -> float | None:
    if not (text := st.query_params.get(name)):
        return None
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 <= price < 1e12:
        raise UserError(f"The address has {name}={text}, which is not a price such as 2.50.")
    return price


def _tiles(total: wording.Row) -> list[Tile]:
    def priced(cost: str, note: str) -> str:
        return note if total[cost] is None else f"{note}, costing {total[cost]:,.2f}"

    def part(name: str) -> tuple[str, str]:
        gpu_h = total[f"{name}_gpu_h"]
        if gpu_h is None:
            return "unknown", "nothing was measured"
        # Against all that was allocated, a cluster with few agents would look idle.
        measured = total["allocated_gpu_h"] - total["unmeasured_gpu_h"]
        whole = f"the {hours.amount(measured)} measured" if total["unmeasured_gpu_h"] else "allocated"
        return hours.amount(gpu_h), f"{hours.percent(gpu_h / measured)} of {whole}"

    kwh, wait_s = total["energy_kwh"], total["wait_median_s"]
    lost, lost_share = part("lost")
    return [
        Tile(
            "Allocated",
            hours.amount(total["allocated_gpu_h"]),
            priced("gpu_cost", counted(total["runs"], "run")),
        ),
        Tile("Used", *part("used")),
        Tile("Lost to findings", lost, priced("lost_cost", lost_share)),
        Tile(
            "Energy",
            "unknown" if kwh is None else f"{hours.amount(kwh)} kWh",
            priced("energy_cost", "GPUs only"),
        ),
        Tile("Median wait", "unknown")
        if wait_s is None
        else Tile("Median wait", duration(wait_s), f"95% within {duration(total['wait_p95_s'])}"),
    ]


def _trend(view: View, accounts: Accounts, steps: pl.DataFrame) -> pl.DataFrame:
    rows = trend(accounts, steps)
    if accounts.entries.height:
        has_energy = rows["energy_kwh"].count() > 0
        left, *right = st.columns([1.6, 1] if has_energy else 1, gap="large")
        with left:
            ui.html(gpus_chart(rows, view.zone))
        for column in right:
            with column:
                ui.html(power_chart(rows, view.zone))
    return rows


def _tables(view: View, groups: list[dict[str, Any]], total: wording.Row, by: str) -> None:
    table = wording.group_table(groups[:MOST_GROUPS], total, by)
    # The address can filter by these two alone.
    links = [view.link("job", since=view.since, **{by: row[by]}) if row[by] else None for row in groups]
    addresses = [*links[:MOST_GROUPS], None] if by in ("user", "cluster") else None
    cut = f": the {MOST_GROUPS} largest of {len(groups):,}; the CSV has all" * (len(groups) > MOST_GROUPS)
    main = f'<div class="gl-totalled">{_table(table, range(1, len(table.header)), addresses)}</div>'
    fairness = markup.aside(wording.fairness(total, by) or "")
    sections = [markup.section(f"By {by}", f"in GPU-hours{cut}") + main + fairness]
    if kinds := total["lost_by_cause"]:
        addresses = [hours.cause_link(view, kind) for kind in kinds]
        causes = _table(wording.cause_table(groups, total, by), (1, 3), addresses)
        sections.insert(0, markup.section("Losses by cause") + causes)
    ui.html('<div class="gl-tables">', *(f"<div>{each}</div>" for each in sections), "</div>")


def _fragmentation(fragmentation: pl.DataFrame) -> None:
    table = _table(wording.fragmentation_table(fragmentation), range(3, 7))
    heading = markup.section("Fragmentation", "free GPUs that jobs cannot use")
    ui.html(heading, table if fragmentation.height else markup.remark(wording.NO_CAPACITY))


def _table(table: wording.Table, numbers: Collection[int], addresses: list[str | None] | None = None) -> str:
    """The first column leads to `addresses`."""

    def line(tag: str, cells: list[str], address: str | None = None) -> str:
        drawn = (
            f'<{tag} class="{"gl-number" * (place in numbers)}">'
            f"{markup.link(cell, None if place else address)}</{tag}>"
            for place, cell in enumerate(cells)
        )
        return f"<tr>{''.join(drawn)}</tr>"

    body = (line("td", row, addresses[place] if addresses else None) for place, row in enumerate(table.rows))
    return f'<div class="gl-table"><table>{line("th", table.header)}{"".join(body)}</table></div>'
