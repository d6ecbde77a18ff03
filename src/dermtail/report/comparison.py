"""The page of ``dermtail compare``."""

from dataclasses import replace
from pathlib import Path

from dermtail.data.labels.metadata import trait_heading
from dermtail.evaluation.intervals import Estimate
from dermtail.report import adaptation
from dermtail.report.canvas import Plot, numbered, styled
from dermtail.report.comparison_tables import SideBySide
from dermtail.report.content import ComparisonReport
from dermtail.report.curves import curves
from dermtail.report.figures import forest
from dermtail.report.mistakes import gallery
from dermtail.report.page import Page, make_page
from dermtail.report.score_tables import OVERALL, level_name


def comparison_page(
    report: ComparisonReport, title: str | None = None, drawn: dict[str, list[Plot]] | None = None
) -> Page:
    first = next(iter(report.parts.values()))
    with styled():
        plots = (drawn or curves(report.parts)) | _forests(report)
        if report.adaptation:
            plots["learning"] = adaptation.learning_curve(report.adaptation.curve, first.scores.unit)
    galleries = {
        name: gallery(part.cases, first.scores.malignant.classes, report.files, None, with_others=False)
        for name, part in report.parts.items()
        if report.files
    }
    return make_page(
        "comparison.html",
        [plot for kind in plots.values() for plot in kind],
        title=title or f"Comparison of {', '.join(report.parts)}",
        report=report,
        main=first,
        split=report.split,
        notes=report.notes,
        sides=SideBySide({name: part.scores for name, part in report.parts.items()}, report.differences),
        plots=plots,
        galleries=galleries,
        adaptation=adaptation,
    )


def write_comparison(private: Path, shareable: Path, report: ComparisonReport) -> None:
    """The whole page, and one with the figures of groups alone."""
    parts = {name: part.without_small_subgroups() for name, part in report.parts.items()}
    of_groups = replace(report, parts=parts, notes=report.notes.shareable(), files={}, shareable=True)
    with styled():
        drawn = curves(report.parts)
    for path, content in ((private, report), (shareable, of_groups)):
        path.write_text(comparison_page(content, report.title, drawn).text, encoding="utf-8")


def _forests(report: ComparisonReport) -> dict[str, list[Plot]]:
    reference, first = next((name, part.scores) for name, part in report.parts.items())
    pairs = {f"{name} − {reference}": each for name, each in report.differences.items()}
    shares = {title: field for title, field in OVERALL.items() if field != "total_cost"}
    classes = [name for name, each in first.per_class.items() if each.n]
    levels = [(trait, level) for trait, subgroups in first.subgroups.items() for level in subgroups]

    def drawn(name: str, measure: str, rows: list[str], estimates: dict[str, list[Estimate]]) -> list[Plot]:
        return numbered(name, f"Differences{measure}", forest(measure, rows, estimates)) if rows else []

    return {
        "overall": drawn(
            "differences",
            "",
            list(shares),
            {pair: [getattr(each, field) for field in shares.values()] for pair, each in pairs.items()},
        ),
        "classes": drawn(
            "differences-by-class",
            " in sensitivity",
            classes,
            {pair: [each.per_class[name].sensitivity for name in classes] for pair, each in pairs.items()},
        ),
        "subgroups": drawn(
            "differences-by-subgroup",
            " in balanced accuracy",
            [f"{trait_heading(trait)}: {level_name(first, trait, level)}" for trait, level in levels],
            {pair: [each.subgroups[t][level].balanced_accuracy for t, level in levels] for pair, each in pairs.items()},
        ),
    }
