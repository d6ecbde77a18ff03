"""One kind of table, which the page, the card, the terminal, CSV and LaTeX all render."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from dermtail.evaluation.intervals import Estimate
from dermtail.report import wording

# In characters, at the style sheet's size for print: an A4 page, the widest name, and a turned heading.
_PAGE, _WIDEST, _TALLEST = 101, 24, 28
_LOWER_IS_BETTER = ("total_cost", "cost_per_image", "brier", "calibration_error", "set_size")
_NEITHER_IS_BETTER = ("calibration_slope", "calibration_intercept", "coverage", "referral_rate")


@dataclass(frozen=True)
class Cell:
    """``text`` and ``limits`` are what people read, and ``value`` is what goes into CSV.

    Only the page shows the rest: a ``remark`` in small print, and a ``shade`` or a ``bar`` between 0 and 1.
    """

    value: Estimate | float | str
    text: str
    limits: str = ""
    strong: bool = False
    remark: str = ""
    shade: float | None = None
    bar: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.limits})" if self.limits else self.text


Content = Cell | Estimate | float | str | None
Rows = list[list[Content]]
Place = str | tuple[str, ...]
"""The field that holds a figure, or the fields and keys that lead to it."""
Figures = Mapping[str, Place]


def cell(content: Content, cost: bool = False, signed: bool = False, gain: int = 1) -> Cell:
    """A ``signed`` figure is a difference, which is strong if its interval excludes zero.

    It is then remarked on as better or worse. ``gain`` is the sign of a better one, or 0 if neither sign is.
    """
    if isinstance(content, Cell):
        return content
    if content is None or isinstance(content, str):
        return Cell(content or "", content or "")
    if isinstance(content, Estimate):
        text, limits = wording.figure(content.value, cost, signed), wording.interval(content, cost, signed)
        strong = signed and (content.low > 0 or content.high < 0)
        remark = ("better" if gain * content.value > 0 else "worse") if strong and gain else ""
        return Cell(content, text, limits, strong, remark)
    if isinstance(content, Integral):
        return Cell(int(content), f"{content:+,}" if signed and content else f"{content:,}")
    return Cell(float(content), wording.figure(content, cost, signed))


@dataclass(frozen=True)
class Table:
    """The first column names the rows. ``name`` is that of its files, and ``chosen`` names a row to stand out."""

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    chosen: str | None = None
    matrix: bool = False

    @cached_property
    def holds_text(self) -> list[bool]:
        return [all(isinstance(each.value, str) for each in self.column(at)) for at in range(len(self.header))]

    @property
    def turned(self) -> bool:
        """Whether a matrix's headings are set on their side, so that its columns stay narrow."""
        return self.matrix and sum(len(name) for name in self.header[1:]) > 60

    @property
    def stacked(self) -> bool:
        """Whether the page sets each interval under its figure, since side by side they would not fit."""
        return any(each.limits for row in self.rows for each in row) and len(self.typed(_PAGE + 20)) > 1

    @property
    def names_width(self) -> float:
        """The least width of the first column, in characters."""
        return self._wrapped_width(0) - 1.5

    def column(self, at: int) -> list[Cell]:
        return [row[at] for row in self.rows]

    def printed(self) -> list["Table"]:
        """In blocks that fit an A4 page, where text wraps between words."""
        return self._blocks(_PAGE, self._wrapped_width)

    def typed(self, width: int) -> list["Table"]:
        """In blocks that fit lines of ``width`` characters, with each figure beside its interval."""
        return self._blocks(width, self._typed_width)

    def _blocks(self, room: int, width_of: Callable[[int], float]) -> list["Table"]:
        """The columns in order, each block beginning with the rows' names again."""
        blocks, names = [[0]], width_of(0)
        used = names
        for at in range(1, len(self.header)):
            width = width_of(at)
            if used + width > room and len(blocks[-1]) > 1:
                blocks.append([0])
                used = names
            blocks[-1].append(at)
            used += width
        return [
            replace(self, header=[self.header[at] for at in kept], rows=[[row[at] for at in kept] for row in self.rows])
            for kept in blocks
        ]

    def _wrapped_width(self, at: int) -> float:
        heading = _longest_word(self.header[at])
        if at and self.turned:
            heading = 2.4 * (1 + len(self.header[at]) // (0.7 * _TALLEST))
        if self.holds_text[at]:
            return 1.5 + max([heading, *(min(1.35 * len(each.text), _WIDEST) for each in self.column(at))])
        return 1.5 + max([heading, *(max(len(c.text), len(c.remark), 0.84 * len(c.limits)) for c in self.column(at))])

    def _typed_width(self, at: int) -> float:
        longest = max([_longest_word(self.header[at]), *(len(str(each)) for each in self.column(at))])
        return 3 + (min(longest, 36) if self.holds_text[at] else longest)


def table(name: str, title: str, header: Sequence[str], rows: Rows, chosen: str | None = None) -> Table:
    return Table(name, title, header, [[cell(content) for content in row] for row in rows], chosen)


def figure_of(scores: Any, place: Place, signed: bool = False) -> Cell:
    """A key that is absent, as for a class with no case, leaves the figure undefined."""
    steps = (place,) if isinstance(place, str) else place
    for step in steps:
        if isinstance(scores, dict) and step not in scores:
            return cell(math.nan)
        scores = scores[step] if isinstance(scores, dict) else getattr(scores, step)
    is_miss = steps[-1] == "share" and steps[0] != "triage"
    gain = -1 if is_miss or steps[-1] in _LOWER_IS_BETTER else int(steps[-1] not in _NEITHER_IS_BETTER)
    return cell(scores, "cost" in steps[-1], signed, gain)


def figure_table(
    name: str, title: str, corner: str, rows: Iterable[tuple[str, object]], columns: Figures, chosen: str | None = None
) -> Table:
    """A row for each named set of scores, and a column for each of their figures."""
    cells = [[cell(label), *(figure_of(each, place) for place in columns.values())] for label, each in rows]
    return Table(name, title, [corner, *columns], cells, chosen)


def _longest_word(text: str) -> float:
    """Headings are bold, and so wider than figures."""
    return min(1.15 * max(map(len, text.split()), default=0), _WIDEST)
