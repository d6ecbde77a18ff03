"""The files of a study of training methods: CSV, LaTeX, figures and a page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dermtail.data.arrays import Ints
from dermtail.data.split import PARTS, Split
from dermtail.data.tables.table import write_table
from dermtail.evaluation.scores import TIERS
from dermtail.files import new_file
from dermtail.notes import Notes
from dermtail.report.canvas import content_of
from dermtail.report.page import render

COLUMNS = (*TIERS, "all")
RULES = {"argmax": "The network's own argmax", "calibrated": "The calibrated decision"}

_FIGURES = ("scores", "classes", "losses", "features", "confidence", "roc", "learning")
FILES = ("table.csv", "runs.csv", "table.tex", "report.html", *(f"figures/{name}.svg" for name in _FIGURES))

Row = Mapping[Any, Any]


@dataclass(frozen=True)
class StudyPage:
    """``split`` is the first or only one. ``tiers`` holds the classes of each of ``COLUMNS``."""

    kind: str
    table: pd.DataFrame
    runs: pd.DataFrame
    split: Split
    tiers: Sequence[Ints]
    figures: Mapping[str, str]
    settings: Mapping[str, object]
    notes: Notes


def write_method_study(folder: Path, study: StudyPage) -> None:
    for name, frame in (("table.csv", study.table), ("runs.csv", study.runs)):
        write_table(folder / name, list(frame.columns), frame.astype(object).fillna("").itertuples(index=False))
    rows = {rule: study.table[study.table.decision == rule].to_dict("records") for rule in RULES}
    labels = study.split.labels
    page = render(
        "method_study.html",
        title=f"{study.kind.capitalize()} study",
        study=study,
        rows=rows,
        said=answer(study.table),
        rules=RULES,
        columns=COLUMNS,
        tiers={name: [labels.classes[at] for at in tier] for name, tier in zip(TIERS, study.tiers, strict=False)},
        parts={part: len(study.split.rows(part)) for part in PARTS},
        tested=labels.take(study.split.rows("test")).group_counts().tolist(),
        spread=spread,
        gain=gain,
    )
    files = {"report.html": page.encode(), "table.tex": _latex(rows).encode()}
    files |= {f"figures/{name}.svg": content_of(address) for name, address in study.figures.items()}
    for name, content in files.items():
        with new_file(folder / name) as draft:
            draft.write_bytes(content)


def answer(table: pd.DataFrame) -> list[str]:
    """For each way of deciding, the best arm, and those whose gain has an interval that excludes zero."""
    said = []
    for rule, title in reversed(RULES.items()):
        rows = table[table.decision == rule].to_dict("records")
        best = max(rows, key=lambda row: row["all"])
        said.append(f"{title}: {best['method']} has the highest balanced accuracy, {spread(best, 'all')}.")
        clear = [row for row in rows if row["all_gain_low"] > 0 or row["all_gain_high"] < 0]
        gains = (f"{row['method']} {gain(row)} on {row['against']}" for row in clear)
        said.append(f"Clear differences: {'; '.join(gains) or 'none'}.")
    return said


def spread(row: Row, column: str) -> str:
    """``mean ± deviation``; the mean alone for one seed."""
    mean, deviation = row[column], row[f"{column}_sd"]
    if math.isnan(mean):
        return "–"
    return f"{mean:.3f}" if math.isnan(deviation) else f"{mean:.3f} ± {deviation:.3f}"


def gain(row: Row, column: str = "all") -> str:
    value, low, high = (round(row[f"{column}_gain{end}"], 3) + 0.0 for end in ("", "_low", "_high"))
    if math.isnan(value):
        return ""
    return f"{value:+.3f}" if math.isnan(low) else f"{value:+.3f} ({low:+.3f} to {high:+.3f})"


def _latex(rows: Mapping[str, Sequence[Row]]) -> str:
    """Methods' names hold only letters, digits and hyphens, so nothing needs escaping."""
    header = ["Method", *(column.capitalize() for column in COLUMNS), "Against", r"Gain in all (95\% interval)"]
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{tabular}{lcccclc}", r"\toprule", " & ".join(header) + r" \\"]
    for rule, title in RULES.items():
        lines += [r"\midrule", rf"\multicolumn{{7}}{{l}}{{\emph{{{title}}}}} \\"]
        for row in rows[rule]:
            figures = (spread(row, column).replace("±", r"$\pm$").replace("–", "--") for column in COLUMNS)
            lines.append(" & ".join([row["method"], *figures, row["against"], gain(row).replace("-", "$-$")]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
