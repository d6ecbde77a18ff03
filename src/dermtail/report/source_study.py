"""The page and the tables of ``dermtail study sources``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dermtail.data.split import Split
from dermtail.data.tables.table import write_table
from dermtail.evaluation.intervals import UNDEFINED, Estimate
from dermtail.evaluation.scores import Scores
from dermtail.files import new_file
from dermtail.notes import Notes
from dermtail.report.page import render
from dermtail.report.table_files import latex
from dermtail.report.tables import Cell, Content, Rows, Table, cell, table

FILES = ("table.csv", "table.tex", "report.html")


@dataclass(frozen=True)
class Entry:
    """One model on one source, which was among its own if ``trained``. ``gain`` is on that source's own model."""

    part: str
    trained_on: str
    tested_on: str
    trained: bool
    scores: Scores
    gain: Estimate | None


@dataclass(frozen=True)
class SourcePage:
    """``titles`` names the parts. ``is_biased`` says that the validation rows chose epochs or settings."""

    entries: Sequence[Entry]
    titles: Mapping[str, str]
    split: Split
    recipe: Mapping[str, Any]
    is_biased: bool
    notes: Notes


def write_source_study(folder: Path, page: SourcePage) -> None:
    frame = as_frame(page.entries).astype(object)
    write_table(folder / "table.csv", list(frame.columns), frame.where(frame.notna(), None).to_numpy().tolist())
    typeset = [
        latex(replace(each, title=f"{each.title}: {title.lower()}"))
        for part, title in page.titles.items()
        for each in (balanced_accuracy(page.entries, part), gains(page.entries, part))
    ]
    grids = {"balanced": balanced_accuracy, "gains": gains, "auroc": _auroc, "missed": _missed, "classes": _by_class}
    html = render(
        "source_study.html", title="Study of sources", page=page, said=answer(page.entries, page.titles), **grids
    )
    for name, text in (("table.tex", "\n".join(typeset)), ("report.html", html)):
        with new_file(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def as_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    rows = []
    for each in entries:
        scores = each.scores
        row: dict[str, object] = {"part": each.part, "trained_on": each.trained_on, "tested_on": each.tested_on}
        row |= {"n": scores.n, "groups": scores.groups}
        figures = {"balanced_accuracy": scores.balanced_accuracy, "gain": each.gain or UNDEFINED, "auroc": scores.auroc}
        for name, figure in figures.items():
            row |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
        rows.append(row | {"cancers": scores.malignant.n, "missed_cancers": scores.malignant.missed})
    return pd.DataFrame(rows)


def answer(entries: Sequence[Entry], titles: Mapping[str, str]) -> list[str]:
    """The best model for each source, on the validation rows, so that the test set chooses nothing."""
    part = min(titles, key=lambda name: name == "test")
    own, said = [each for each in entries if each.part == part], [f"{titles[part]}: the best model for each source."]
    for source in dict.fromkeys(each.tested_on for each in own):
        best = max((each for each in own if each.tested_on == source), key=lambda e: e.scores.balanced_accuracy.value)
        gain = f", {cell(best.gain, signed=True)} on its own model" if best.gain else ""
        said.append(
            f"{source}: {best.trained_on}, with a balanced accuracy of {cell(best.scores.balanced_accuracy)}{gain}."
        )
    return said


def balanced_accuracy(entries: Sequence[Entry], part: str) -> Table:
    def figure(entry: Entry) -> Cell:
        return replace(cell(entry.scores.balanced_accuracy), remark="" if entry.trained else "new to this model")

    return _grid(entries, part, "Balanced accuracy", figure)


def gains(entries: Sequence[Entry], part: str) -> Table:
    return _grid(entries, part, "Gain on the source's own model", lambda entry: cell(entry.gain, signed=True))


def _auroc(entries: Sequence[Entry], part: str) -> Table:
    return _grid(entries, part, "AUROC", lambda entry: entry.scores.auroc)


def _missed(entries: Sequence[Entry], part: str) -> Table:
    def figure(entry: Entry) -> Content:
        cancers = entry.scores.malignant
        return replace(cell(cancers.share), remark=f"{cancers.missed:,} of {cancers.n:,}") if cancers.n else "no case"

    return _grid(entries, part, "Missed cancers", figure)


def _by_class(entries: Sequence[Entry], part: str, source: str) -> Table:
    own = [each for each in entries if each.part == part and each.tested_on == source]
    rows: Rows = [
        [name, scores.n, *(each.scores.per_class[name].sensitivity for each in own)]
        for name, scores in own[0].scores.per_class.items()
        if scores.n
    ]
    return table("", f"Sensitivity on {source}", ["Class", "Images", *(each.trained_on for each in own)], rows)


def _grid(entries: Sequence[Entry], part: str, title: str, figure: Callable[[Entry], Content]) -> Table:
    """A row for each model, and a column for each source."""
    own = [each for each in entries if each.part == part]
    sources = list(dict.fromkeys(each.tested_on for each in own))
    rows: Rows = [
        [own[start].trained_on, *map(figure, own[start : start + len(sources)])]
        for start in range(0, len(own), len(sources))
    ]
    return table("", title, ["Trained on", *(f"On {name}" for name in sources)], rows)
