"""One case's card, which the served page shows too, and the offline page of many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from dermtail import notes
from dermtail.files import new_file
from dermtail.predictions.summary import summary_of
from dermtail.predictions.table import SET_SEPARATOR, Predictions
from dermtail.report.page import render

Picture = tuple[str, str]
"""A caption, and a ``data:`` address."""


@dataclass(frozen=True)
class CaseCard:
    """``row`` is the case's table. ``pictures`` has each photograph with its heat maps, and ``similar`` each
    neighbour's diagnosis, id and picture. ``typed`` has the metadata as they were given."""

    row: Predictions
    is_calibrated: bool
    pictures: Sequence[Sequence[Picture]]
    is_outlined: bool
    similar: Sequence[tuple[str, str, str | None]] = ()
    warnings: Sequence[str] = ()
    typed: Mapping[str, str] | None = None

    def html(self) -> str:
        return render("case.html", card=self)

    @property
    def lacks(self) -> list[str]:
        return self.row.lacks[0].split(SET_SEPARATOR) if self.row.lacks and self.row.lacks[0] else []

    @property
    def members(self) -> str:
        """Of its conformal set."""
        return "" if self.row.sets is None else ", ".join(compress(self.row.classes, self.row.sets[0]))

    @property
    def likeliest(self) -> list[tuple[str, float]]:
        return sorted(zip(self.row.classes, self.row.probabilities[0].tolist(), strict=True), key=lambda pair: -pair[1])

    @property
    def urgency(self) -> float:
        """The risk of cancer or, for a model that knows none, its doubt."""
        return float(1 - self.row.probabilities.max() if self.row.risk is None else self.row.risk[0])


def write_review(path: Path, title: str, table: Predictions, cards: Sequence[CaseCard]) -> None:
    content = {"table": table, "summary": summary_of(table), "cards": cards, "notes": notes.current()}
    with new_file(path) as draft:
        draft.write_text(render("review.html", title=title, **content), encoding="utf-8")
