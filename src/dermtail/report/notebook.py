"""Results as Jupyter shows them: a few tables and sentences, which take the notebook's own style."""

from collections.abc import Mapping

from dermtail.evaluation.differences import Differences
from dermtail.evaluation.scores import Scores
from dermtail.report import answers, score_tables
from dermtail.report.comparison_tables import SideBySide
from dermtail.report.page import render
from dermtail.report.tables import Table


def html(*blocks: Table | str) -> str:
    return render("notebook.html", blocks=blocks)


def of_scores(parts: Mapping[str, Scores | None]) -> list[Table | str]:
    """The answer for the last part, the headline figures of each, and then the last by class."""
    scored = {name: each for name, each in parts.items() if each}
    name, last = list(scored.items())[-1]
    overall = score_tables.overall({f"{name}, {each.n:,} {each.per}s": each for name, each in scored.items()})
    return [*answers.of_scores(last, name), overall, score_tables.by_class(last), last.decision_rule]


def side_by_side(models: Mapping[str, Scores], differences: Mapping[str, Differences]) -> list[Table]:
    sides = SideBySide(models, differences, brief=True)
    return [*([sides.triage()] if sides.first.triage else []), sides.overall()]
