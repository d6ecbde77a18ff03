"""Drawing a matplotlib figure into a page or a file, with no window and no lasting change to matplotlib's settings."""

import base64
import io
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import ParamSpec

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
GREY = "#aaaaaa"
PAGE_WIDTH = 9.5
FONT_SIZE = 9

_MISSING_GLYPH = "Glyph .* missing from|Matplotlib currently does not support"

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Plot:
    """A figure that was drawn within ``styled``. ``name`` is that of its files."""

    name: str
    description: str
    figure: Figure

    @cached_property
    def svg(self) -> bytes:
        with styled():
            stream = io.BytesIO()
            self.figure.savefig(stream, format="svg", metadata={"Date": None})
        return stream.getvalue()

    @property
    def address(self) -> str:
        return data_address("image/svg+xml", self.svg)

    def pdf(self) -> tuple[bytes, bool]:
        """The file, and whether its font has every character."""
        with styled(), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _MISSING_GLYPH)
            stream = io.BytesIO()
            self.figure.savefig(stream, format="pdf", metadata={"CreationDate": None})
        return stream.getvalue(), not any("missing from" in str(each.message) for each in caught)


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        # Class names stay text: "$" starts no formula, and the browser's fonts supply any script.
        mpl.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "dermtail"})
        mpl.rcParams.update({"font.size": FONT_SIZE, "axes.spines.top": False, "axes.spines.right": False})
        mpl.rcParams["pdf.fonttype"] = 42  # TrueType: journals refuse the default, Type 3.
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        yield


def as_picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Make a function that returns a figure return an SVG ``data:`` address instead."""

    @wraps(draw)
    def picture(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        with styled():
            return Plot("", "", draw(*args, **kwargs)).address

    return picture


def numbered(name: str, description: str, figures: Sequence[Figure]) -> list[Plot]:
    """The sheets of one plot: ``name``, ``name-2`` and so on."""
    return [Plot(f"{name}-{at}" if at > 1 else name, description, figure) for at, figure in enumerate(figures, 1)]


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with ``count`` panels of the given height in inches."""
    rows = -(-count // columns)
    figure = Figure(figsize=(PAGE_WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def text_width(text: str) -> float:
    """In inches, and a little too much: a browser may set the text in another font."""

    def ems(char: str) -> float:
        if unicodedata.east_asian_width(char) in "WF" or char in "mwMW":
            return 1.0
        return 0.76 if char.isupper() else 0.6

    return sum(map(ems, text)) * FONT_SIZE / 72


def wrapped(text: str, inches: float) -> str:
    """The whole text in lines that fit. Cutting it short could make two names alike."""
    length = len(text)
    lines = [" ".join(text.split())]
    while (widest := max(map(text_width, lines), default=0)) > inches and length > 1:
        length = max(1, min(length - 1, int(max(map(len, lines)) * inches / widest)))
        lines = textwrap.wrap(text, length)
    return "\n".join(lines)


def content_of(address: str) -> bytes:
    return base64.b64decode(address.partition(",")[2])


def data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
