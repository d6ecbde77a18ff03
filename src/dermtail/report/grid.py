"""Many small panels on sheets that fit a page.

They are laid out in inches and drawn as plain lines and text. matplotlib's axes, with their ticks and their automatic
layout, cost several times as much, and there can be hundreds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox
from numpy.typing import ArrayLike

from dermtail.report.canvas import COLOURS, FONT_SIZE, PAGE_WIDTH, text_width, wrapped
from dermtail.report.wording import digits

# In inches: a panel's margins for its scales, a line of text, and the most that fits A4 at the page's width.
_LEFT, _RIGHT, _BELOW, _TICK, _LINE, _SHEET = 0.64, 0.16, 0.52, 0.04, 0.16, 11.5
_SHAPE = 0.92


@dataclass(frozen=True)
class Scale:
    label: str
    low: float = 0.0
    high: float = 1.0
    ticks: Sequence[float] = (0, 0.5, 1)

    @staticmethod
    def over(label: str, values: ArrayLike, integer: bool = False, steps: int = 4) -> "Scale":
        """A scale that holds all the finite values, with at most so many ``steps`` between ticks."""
        finite = np.asarray(values, dtype=float)[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        if high - low < 1e-9:
            low, high = (low - 1, high + 1) if integer else (low - 0.01, high + 0.01)
        ticks = MaxNLocator(steps, integer=integer).tick_values(low, high)
        return Scale(label, low, high, [tick for tick in ticks if low - 1e-12 <= tick <= high + 1e-12])

    def place(self, values: ArrayLike, start: float, length: float) -> np.ndarray:
        shares = (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)
        return start + length * (0.04 + 0.92 * shares)


@dataclass(frozen=True)
class Line:
    """A NaN breaks the line. ``dots`` is the size of its marks, and a line with a ``label`` is in the legend."""

    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    dashes: str = "-"
    width: float = 1.2
    dots: float = 0
    label: str = ""


@dataclass(frozen=True)
class Panel:
    """``note`` stands in the lower right corner."""

    title: str
    x: Scale
    y: Scale
    lines: Sequence[Line]
    note: str = ""


def sheets(panels: Sequence[Panel], columns: int = 4, paged: bool = True, narrow: bool = False) -> list[Figure]:
    """The panels in rows, on as many sheets as they need or, if not ``paged``, on one.

    Each has the legend, for which a sheet of one panel is widened, unless it must stay ``narrow``.
    """
    width = PAGE_WIDTH / columns
    legend = {line.label: line for panel in panels for line in panel.lines if line.label}
    pages: list[list[Sequence[Panel]]] = []
    for start in range(0, len(panels), columns):
        row = panels[start : start + columns]
        if not pages or (paged and sum(_row_height(each, width) for each in [*pages[-1], row]) > _SHEET):
            pages.append([])
        pages[-1].append(row)
    return [_sheet(rows, width, list(legend.values()), narrow) for rows in pages]


def _sheet(rows: Sequence[Sequence[Panel]], width: float, legend: Sequence[Line], narrow: bool) -> Figure:
    whole = width * max(2, len(rows[0])) if legend and not narrow else width * len(rows[0])
    entry = min(whole, 0.7 + max((text_width(line.label) for line in legend), default=0))
    labels, across = [wrapped(line.label, entry - 0.69) for line in legend], int(whole / entry)
    step = 0.04 + _LINE * max((label.count("\n") + 1 for label in labels), default=0)
    foot = step * -(-len(legend) // across)
    top = 0.05 + foot + sum(_row_height(row, width) for row in rows)
    figure = Figure(figsize=(whole, top))
    for row in rows:
        top -= _row_height(row, width)
        for at, panel in enumerate(row):
            _panel(figure, panel, Bbox.from_bounds(at * width + _LEFT, top + _BELOW, *_plot_size(width)))
    for at, (line, label) in enumerate(zip(legend, labels, strict=True)):
        x, y = 0.2 + entry * (at % across), 0.05 + foot - step * (at // across + 0.5)
        _draw(figure, line, [x, x + 0.3] if line.dashes else [x + 0.15], [y, y] if line.dashes else [y])
        _write(figure, x + 0.38, y, label, "left", "center")
    return figure


def _plot_size(width: float) -> tuple[float, float]:
    across = width - _LEFT - _RIGHT
    return across, _SHAPE * across


def _title(panel: Panel, width: float) -> str:
    return wrapped(panel.title, width - 0.3)


def _row_height(row: Sequence[Panel], width: float) -> float:
    lines = max(_title(panel, width).count("\n") + 1 for panel in row)
    return _BELOW + _plot_size(width)[1] + _LINE * lines + 0.14


def _panel(figure: Figure, panel: Panel, box: Bbox) -> None:
    left, bottom, right, top = box.extents
    for line in panel.lines:
        drawn = _draw(figure, line, panel.x.place(line.x, left, box.width), panel.y.place(line.y, bottom, box.height))
        drawn.set_clip_box(TransformedBbox(box, figure.dpi_scale_trans))
    frame = [(left, top), (left, bottom), (right, bottom)]
    for tick, x in zip(panel.x.ticks, panel.x.place(panel.x.ticks, left, box.width), strict=True):
        frame += [(np.nan, np.nan), (x, bottom), (x, bottom - _TICK)]
        _write(figure, x, bottom - 0.17, digits(tick, 5), size=FONT_SIZE - 1)
    for tick, y in zip(panel.y.ticks, panel.y.place(panel.y.ticks, bottom, box.height), strict=True):
        frame += [(np.nan, np.nan), (left, y), (left - _TICK, y)]
        _write(figure, left - 1.5 * _TICK, y - 0.04, digits(tick, 5), "right", size=FONT_SIZE - 1)
    corners = np.array(frame)
    _draw(figure, Line((), (), "black", width=0.7), corners[:, 0], corners[:, 1])
    _write(figure, (left + right) / 2, bottom - 0.35, panel.x.label)
    _write(figure, left - _LEFT + 0.12, (bottom + top) / 2, panel.y.label, up="center", turn=90)
    _write(figure, left - _LEFT + 0.24, top + 0.05, _title(panel, box.width + _LEFT + _RIGHT), "left", "bottom")
    if panel.note:
        _write(figure, right, bottom + 0.07, panel.note, "right", "bottom")


def _draw(figure: Figure, line: Line, x: ArrayLike, y: ArrayLike) -> Line2D:
    drawn = Line2D(x, y, linewidth=line.width, color=line.colour, marker="o" if line.dots else "", markersize=line.dots)
    drawn.set(linestyle=line.dashes or "none", transform=figure.dpi_scale_trans)
    figure.add_artist(drawn)
    return drawn


def _write(
    figure: Figure,
    x: float,
    y: float,
    text: str,
    across: Literal["left", "center", "right"] = "center",
    up: Literal["baseline", "bottom", "center"] = "baseline",
    size: float = FONT_SIZE,
    turn: float = 0,
) -> None:
    figure.text(x, y, text, ha=across, va=up, fontsize=size, rotation=turn, transform=figure.dpi_scale_trans)
