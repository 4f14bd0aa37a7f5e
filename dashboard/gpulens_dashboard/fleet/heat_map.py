"""A row of cells for each node, as plain links: with no chart library to load, 10,000 GPUs draw at once."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from gpulens_core.findings import counted, quantity
from gpulens_core.metrics.model import unit_of
from gpulens_dashboard import markup
from gpulens_dashboard.fleet.standing import NODE

MOST_NODES = 2048
SHADES = 8  # see style.css
_MOST_WITH_FIGURES, _MOST_WITH_NAMES = 24, 192
_BLOCK_NODES = 32
_MOST_SLOTS = 32
_EXTREMES = 3
_OF_CAPACITY = re.compile(r"(^utilization|busy|active|occupancy|used|fan|sampled)_pct$")
_ROUND_TOPS_PCT = (10, 25, 50, 100)

NodeLink = Callable[[str, str], str]


class Scale(NamedTuple):
    low: float
    high: float
    unit: str

    def shade(self, value: float) -> int:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0
        return min(int(share * SHADES), SHADES - 1)


def scale_of(values: pl.Series, metric: str) -> Scale:
    """A share has fixed ends, or a half-idle fleet would look busy, and one above 99% divided.

    A stall or a loss matters long before 100%, so its scale ends at the next round figure.
    """
    low, high = values.to_frame().select(low=pl.all().min(), high=pl.all().max()).row(0)
    low, high, unit = low or 0, high or 0, unit_of(metric)
    if unit != "%":
        return Scale(low, high, unit)
    tops = (100,) if _OF_CAPACITY.search(metric) else _ROUND_TOPS_PCT
    return Scale(min(low, 0), next((top for top in tops if top >= high), high), unit)


def heat_map(readings: pl.DataFrame, troubled: pl.DataFrame, metric: str, link: NodeLink) -> str:
    """A troubled node is drawn even if it is silent."""
    scale = scale_of(readings["value"], metric)
    nodes = (
        readings.sort("gpu")
        .group_by(NODE)
        .agg("gpu", "value", oddness=(pl.col("value") - (readings["value"].median() or 0)).abs().max())
        .join(troubled, on=NODE, how="full", coalesce=True)
    )
    shown = nodes.sort(pl.col("kinds").is_not_null(), "oddness", descending=True, nulls_last=True)
    rows = sorted(shown.head(MOST_NODES).to_dicts(), key=lambda row: _natural(row["cluster"], row["node"]))
    several = nodes["cluster"].n_unique() > 1
    domain = _shared_domain(row["node"] for row in rows)
    rows = [
        row | {"name": f"{row['cluster']} / " * several + row["node"].removesuffix(domain)} for row in rows
    ]
    size = (
        "large" if len(rows) <= _MOST_WITH_FIGURES else "small" if len(rows) <= _MOST_WITH_NAMES else "tiny"
    )
    lines = [_node(row, scale, link(row["cluster"], row["node"]), size) for row in rows]
    cut = f"Of {counted(nodes.height, 'node')}, the {MOST_NODES:,} with findings or furthest from the median."
    if size == "tiny":
        lines = list(_blocks(rows, lines))
    elif size == "large":
        lines.insert(0, _indexes(rows))
    return (
        f'<div class="gl-heat gl-{size}">{"".join(lines)}</div>'
        + _legend(scale, size, known=readings["value"].count() > 0)
        + "".join(_extremes(readings, scale, link))
        + markup.aside(cut) * (nodes.height > MOST_NODES)
    )


def _shared_domain(nodes: Iterable[str]) -> str:
    """It would take the room of the part that differs."""
    names = set(nodes)
    domains = {name.partition(".")[2] for name in names}
    return f".{domains.pop()}" if len(domains) == 1 < len(names) else ""


def _natural(*names: str) -> list[str]:
    """So that node2 comes before node10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]


def _slots(row: dict[str, Any]) -> dict[int | None, float | None]:
    values: dict[Any, float | None] = dict(zip(row["gpu"] or [None], row["value"] or [None], strict=True))
    # A GPU that has fallen silent leaves a hole.
    if None not in values and 0 <= max(values) < _MOST_SLOTS:
        return dict.fromkeys(range(max(values) + 1)) | values
    return values


def _indexes(rows: list[dict[str, Any]]) -> str:
    """A heading for the columns, if all nodes with GPUs have the same."""
    layouts = {tuple(_slots(row)) for row in rows} - {(None,)}
    if len(layouts) != 1:
        return ""
    heads = "".join(f"<small>{'' if gpu is None else gpu}</small>" for gpu in layouts.pop())
    return f'<div class="gl-indexes"><b>GPU</b><span>{heads}</span></div>'


def _node(row: dict[str, Any], scale: Scale, address: str, size: str) -> str:
    values = _slots(row)
    told = (
        f"GPU {gpu}: " * (gpu is not None) + ("no reading" if value is None else quantity(value, scale.unit))
        for gpu, value in values.items()
    )
    hint = "\n".join([*map(markup.text, filter(None, [row["name"], row["kinds"]])), *told])
    cells = "".join(_cell(value, scale, size) for value in values.values())
    name = "" if size == "tiny" else _label(row)
    mark = ' class="gl-troubled"' if row["kinds"] else ""
    return f'<a href="{markup.text(address)}" title="{hint}"{mark}>{name}<span>{cells}</span></a>'


def _label(row: dict[str, Any]) -> str:
    return f"<b><bdi>{markup.text(row['name'])}</bdi></b>"


def _cell(value: float | None, scale: Scale, size: str) -> str:
    if value is None:
        return "<i></i>"
    return f'<i class="s{scale.shade(value)}">{_short(value, scale.unit) if size == "large" else ""}</i>'


def _short(value: float, unit: str) -> str:
    base, prefixes = (1024, ("Ki", "Mi", "Gi", "Ti")) if unit.startswith("bytes") else (1000, "kMGT")
    if abs(value) < 10_000:
        return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2g}"
    power = next((n for n in (1, 2, 3) if abs(value) < 1000 * base**n), 4)
    return f"{value / base**power:.3g}{prefixes[power - 1]}"


def _blocks(rows: list[dict[str, Any]], lines: list[str]) -> Iterator[str]:
    for first in range(0, len(rows), _BLOCK_NODES):
        yield f"<div>{_label(rows[first])}{''.join(lines[first : first + _BLOCK_NODES])}</div>"


def _legend(scale: Scale, size: str, *, known: bool) -> str:
    low, high = (quantity(value, scale.unit) for value in scale[:2])
    steps = "".join(f'<i class="s{shade}"></i>' for shade in range(SHADES))
    ramp = f"{low} {steps} {high}" if scale.high > scale.low else f'<i class="s0"></i> {high}'
    blocks = f"<span>{_BLOCK_NODES} nodes to a block, from the one named</span>" * (size == "tiny")
    return (
        f'<div class="gl-legend">{f"<span>{ramp}</span>" * known}<span><i></i> no reading</span>'
        f'<span class="gl-troubled">open finding</span>{blocks}</div>'
    )


def _extremes(readings: pl.DataFrame, scale: Scale, link: NodeLink) -> Iterator[str]:
    """Names for the cells that stand out, where cells are too small for figures."""
    known = readings.drop_nulls("value")
    if known.select(NODE).n_unique() <= _MOST_WITH_FIGURES:
        return
    usual = scale.shade(known["value"].sort()[known.height // 2])
    for label, descending in (("Highest", True), ("Lowest", False)):
        ranked = known.sort("value", *NODE, "gpu", descending=[descending, False, False, False])
        ends = ranked.unique(NODE, keep="first", maintain_order=True).head(_EXTREMES)
        named = [
            markup.link(node + f" GPU {gpu}" * (gpu is not None), link(cluster, node))
            + f": {quantity(value, scale.unit)}"
            for cluster, node, gpu, value in ends.rows()
            if scale.shade(value) != usual
        ]
        if named:
            yield f'<p class="gl-line"><b>{label}</b> {" · ".join(named)}</p>'
