"""Results as Jupyter shows them: a few tables and sentences, which take the notebook's own style."""

from collections.abc import Mapping

from dermtail.evaluation.differences import Differences
from dermtail.evaluation.scores import Scores
from dermtail.report import score_tables
from dermtail.report.comparison_tables import SideBySide
from dermtail.report.page import render
from dermtail.report.tables import Table
from dermtail.report.wording import NOT_ADJUSTED, intervals_sentence


def html(*blocks: Table | str) -> str:
    return render("notebook.html", blocks=blocks)


def of_scores(parts: Mapping[str, Scores | None]) -> list[Table | str]:
    """The headline figures of each part, and then the last part by class."""
    scored = {f"{name}, {each.n:,} {each.per}s": each for name, each in parts.items() if each}
    name, last = list(scored.items())[-1]
    blocks: list[Table | str] = [score_tables.overall(scored)]
    if len(scored) > 1:
        blocks.append(f"{name}:")
    if last.malignant.classes:
        blocks += [score_tables.missed_cancers(last), last.malignant.missed_means]
    blocks.append(score_tables.by_class(last))
    blocks += [score_tables.subgroups(last, trait) for trait in last.subgroups]
    return [*blocks, f"{_basis(last)} {last.decision_rule}"]


def of_comparison(models: Mapping[str, Scores], differences: Mapping[str, Differences]) -> list[Table | str]:
    sides = SideBySide(models, differences, brief=True)
    cancers = [sides.missed_cancers()] if sides.first.malignant.classes else []
    return [sides.overall(), *cancers, f"The differences are paired. {NOT_ADJUSTED} {_basis(sides.first)}"]


def _basis(scores: Scores) -> str:
    text = f"{scores.cancers_sentence()} {intervals_sentence(scores.unit)}"
    if scores.seen:
        text += f" Left out, because a model has seen them: {scores.seen:,} {scores.per}s."
    return f"{text} Costs: {scores.cost}."
