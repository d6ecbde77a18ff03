"""Drawing a matplotlib figure into a page, with no window and no lasting change to matplotlib's settings."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")

Arguments = ParamSpec("Arguments")


def as_picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Make a function that returns a figure return an SVG ``data:`` address instead."""

    @wraps(draw)
    def picture(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        with mpl.rc_context(), warnings.catch_warnings():
            mpl.rcdefaults()
            # Class names stay text: "$" starts no formula, and the browser's fonts supply any script.
            mpl.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "dermtail"})
            mpl.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            stream = io.BytesIO()
            draw(*args, **kwargs).savefig(stream, format="svg", metadata={"Date": None})
        return data_address("image/svg+xml", stream.getvalue())

    return picture


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with ``count`` panels of the given height in inches."""
    rows = -(-count // columns)
    figure = Figure(figsize=(9.5, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def content_of(address: str) -> bytes:
    return base64.b64decode(address.partition(",")[2])


def data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
