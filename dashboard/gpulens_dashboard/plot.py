"""A chart as markup: SVG marks that stretch with the page, under HTML labels that take the theme's colours.

A chart library would cost the browser two seconds a page. frame.js shows the hints.
"""

import math
import zlib
from base64 import b64encode
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpulens_dashboard import drawing, markup
from gpulens_dashboard.drawing import Span

SIZE = 1000  # of the plot, both ways, in the units of its marks
GUTTER_PX = 44
_VIRIDIS = ("440154", "472d7b", "3b528b", "2c728e", "21918c", "28ae80", "5ec962", "addc30", "fde725")
_SHADES = 64

Point = tuple[float, float]


class Axis(NamedTuple):
    """`start` is the value at the left or at the top."""

    start: float
    end: float
    labels: Mapping[float, str]

    def place(self, value: float) -> float:
        return float(self.places([value])[0])

    def places(self, values: Sequence[float]) -> NDArray[np.float64]:
        shares = (np.array(values, float) - self.start) / (self.end - self.start)
        return np.asarray((SIZE * shares.clip(0, 1)).round(1) + 0.0)  # never -0


class Box(NamedTuple):
    """In the axes' values. `hint` is shown under the pointer. With no `colour`, that is all it does."""

    left: float
    right: float
    top: float
    bottom: float
    hint: str = ""
    colour: str = ""


class Plot(NamedTuple):
    """Plots with one `gutter_px`, the room on their left, have their x axes in line."""

    x: Axis
    y: Axis
    height_px: int
    gutter_px: int = GUTTER_PX

    def line(self, points: Iterable[Point], colour: str, width: float = 1.5, *, dashed: bool = False) -> str:
        """A single point makes a dot."""
        return (
            f'<path d="M{self._path(points)}h0" fill="none" stroke="{colour}" stroke-width="{width}" '
            f'stroke-linecap="round" stroke-linejoin="round" vector-effect="non-scaling-stroke"'
            + ' stroke-dasharray="4 5"' * dashed
            + "/>"
        )

    def area(self, outline: Iterable[Point], colour: str, opacity: float) -> str:
        return f'<path d="M{self._path(outline)}z" fill="{colour}" opacity="{opacity}"/>'

    def html(
        self, title: str, legend: str, marks: str = "", boxes: Sequence[Box] = (), note: str = ""
    ) -> str:
        """Later boxes lie on top. `note` names the x axis."""
        *values, words, colours = zip(*boxes, strict=True) if boxes else [()] * len(Box._fields)
        axes = (self.x, self.x, self.y, self.y)
        edges = [axis.places(edge).tolist() for axis, edge in zip(axes, values, strict=True)]
        hints = _packed([box for box in zip(*edges, words, strict=True) if box[-1]])
        return (
            f'<figure class="gl-chart" style="--gutter:{self.gutter_px}px">'
            f"<figcaption><b>{markup.text(title)}</b>{legend}</figcaption>"
            f'<div class="gl-plot" style="height:{self.height_px}px" data-hints="{hints}">'
            f"{_labels(self.y, 'gl-y', 'top')}{_labels(self.x, 'gl-x', 'left')}"
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {SIZE} {SIZE}" preserveAspectRatio="none">'
            f"{_filled(zip(colours, *edges, strict=True))}{marks}</svg></div>"
            f"{markup.aside(note) if note else ''}</figure>"
        )

    def _path(self, points: Iterable[Point]) -> str:
        # A line along an edge would lose half of its width.
        edge = SIZE / self.height_px
        xs, ys = zip(*points, strict=True)
        across, down = self.x.places(xs), self.y.places(ys).clip(edge, SIZE - edge).round().astype(int)
        return " ".join(map("{:g},{}".format, across.tolist(), down.tolist()))


def _packed(hints: object) -> str:
    """They would be most of a page's bytes, and Streamlit drops an attribute that looks like markup."""
    return b64encode(zlib.compress(msgspec.json.encode(hints), 1)).decode()


def _labels(axis: Axis, style: str, side: str) -> str:
    return "".join(
        f'<div class="{style}" style="{side}:{axis.place(value) / SIZE:.2%}">'
        f"<span><bdi>{markup.text(label)}</bdi></span></div>"
        for value, label in axis.labels.items()
    )


def _filled(boxes: Iterable[tuple[str, float, float, float, float]]) -> str:
    """Each is a colour and four edges. Neighbours of one colour share a path."""
    paths = ((colour, _outlines(alike)) for colour, alike in groupby(boxes, itemgetter(0)) if colour)
    return "".join(f'<path d="{d}" fill="{colour}" shape-rendering="crispEdges"/>' for colour, d in paths)


def _outlines(boxes: Iterable[tuple[str, float, float, float, float]]) -> str:
    """A box that goes on from the one before it only makes that one wider."""
    joined: list[list[float]] = []
    for _, left, right, top, bottom in boxes:
        if joined and joined[-1][1:] == [left, top, bottom]:
            joined[-1][1] = right
        else:
            joined.append([left, right, top, bottom])
    return "".join(f"M{left:g},{top:g}H{right:g}V{bottom:g}H{left:g}z" for left, right, top, bottom in joined)


def time_axis(span: Span, zone: tzinfo, most_ticks: int = 8) -> Axis:
    """In epoch milliseconds."""
    first, last = map(drawing.milliseconds, span)
    return Axis(first, max(last, first + 1), dict(drawing.ticks(span, zone, most_ticks)))


def value_axis(low: float, high: float, most_steps: int = 4, least_step: float = 0) -> Axis:
    """Upwards, between round numbers."""
    ticks = round_numbers(low, high, most_steps, least_step)
    return Axis(ticks[-1], ticks[0], {tick: _short(tick, ticks[-1]) for tick in ticks})


def row_axis(names: Sequence[str]) -> Axis:
    """The nth row lies between n and n + 1."""
    return Axis(0, len(names), {row + 0.5: name for row, name in enumerate(names)})


def round_numbers(low: float, high: float, most_steps: int, least_step: float = 0) -> list[float]:
    """Evenly spaced, from at most `low` to at least `high`."""
    high = high if high > low else low + 1
    rough = max((high - low) / most_steps, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _short(value: float, highest: float) -> str:
    if highest < 10_000 or not value:
        return f"{value:,g}"
    power = min(int(math.log10(highest)) // 3, 4)
    return f"{value / 1000**power:g}{' kMGT'[power]}"


def key(colours: Mapping[str, str], style: str = "gl-stroke", dashed: Container[str] = ()) -> str:
    """A legend. Its `style` is gl-stroke or gl-swatch."""
    return "".join(
        f'<span><i class="{style}{" gl-dashed" * (label in dashed)}" style="background:{colour}"></i>'
        f"{markup.text(label)}</span>"
        for label, colour in colours.items()
    )


def ramp(low: float, high: float) -> str:
    """The legend of `shade`."""
    colours = ",".join(f"#{stop}" for stop in _VIRIDIS)
    first, last = (f"{end:,.0f}" if end >= 100 else f"{end:.3g}" for end in (low, high))
    bar = f'<i class="gl-ramp" style="background:linear-gradient(90deg,{colours})"></i>'
    return f"<span>{first}{bar}{last}</span>"


def shade(value: float, low: float, high: float) -> str:
    share = (value - low) / (high - low) if high > low else 0
    return _RAMP[round(min(max(share, 0), 1) * (_SHADES - 1))]


def _blend(share: float) -> str:
    at = share * (len(_VIRIDIS) - 1)
    below, above = (bytes.fromhex(_VIRIDIS[stop]) for stop in (math.floor(at), math.ceil(at)))
    return "#" + bytes(round(a + (b - a) * (at % 1)) for a, b in zip(below, above, strict=True)).hex()


_RAMP = [_blend(step / (_SHADES - 1)) for step in range(_SHADES)]
