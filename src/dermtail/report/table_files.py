"""A table as CSV and as LaTeX."""

import math
import re
from pathlib import Path

from dermtail.data.tables.table import write_table
from dermtail.evaluation.intervals import Estimate
from dermtail.report.tables import Cell, Table

_LINE = 110
_ESCAPES = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def write_csv(path: Path, table: Table) -> None:
    """Figures are not rounded. Each column of estimates is followed by its limits; what is undefined is empty."""
    estimates = [any(isinstance(c.value, Estimate) for c in table.column(at)) for at in range(len(table.header))]
    header = []
    for name, has_limits in zip(table.header, estimates, strict=True):
        header += [name, f"{name} low", f"{name} high"] if has_limits else [name]
    rows = (
        [value for each, has_limits in zip(row, estimates, strict=True) for value in _values(each, has_limits)]
        for row in table.rows
    )
    write_table(path, header, rows)


def latex(table: Table) -> str:
    """A ``tabular``, or several if one would be wider than a page."""
    lines = [f"% {_escaped(table.title)}", r"% Needs \usepackage{booktabs}."]
    for block in table.typed(_LINE):
        columns = "".join("l" if text else "r" for text in block.holds_text)
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", " & ".join(map(_escaped, block.header)) + r" \\"]
        lines += [r"\midrule", *(" & ".join(map(_typeset, row)) + r" \\" for row in block.rows)]
        lines += [r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _values(each: Cell, has_limits: bool) -> list[float | str]:
    value = each.value
    values = [value.value, value.low, value.high] if isinstance(value, Estimate) else [value, "", ""]
    return ["" if isinstance(one, float) and math.isnan(one) else one for one in values[: 3 if has_limits else 1]]


def _typeset(each: Cell) -> str:
    return _escaped(each.text) if isinstance(each.value, str) else str(each).replace("-", "$-$")


def _escaped(text: str) -> str:
    words = "".join(char if char.isprintable() else " " for char in text).split()
    return re.sub("-(?=-)", "-{}", "".join(_ESCAPES.get(char, char) for char in " ".join(words)))
