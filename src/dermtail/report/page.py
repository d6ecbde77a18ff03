"""The page of one model's scores, and filling any template."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dermtail.data.labels.metadata import trait_heading
from dermtail.evaluation.intervals import FEW
from dermtail.notes import Notes
from dermtail.report import answers, figures, input_tables, score_tables, source_tables, wording
from dermtail.report.canvas import Plot, numbered, styled
from dermtail.report.content import Part, Report
from dermtail.report.curves import curves
from dermtail.report.mistakes import gallery
from dermtail.report.photos import network_inputs
from dermtail.report.suspects import most_suspect
from dermtail.report.tables import Table


@dataclass(frozen=True)
class Page:
    """The ``text``, every table and plot in it, and the ``notes`` that must go with them wherever they are used."""

    text: str
    tables: Sequence[Table]
    plots: Sequence[Plot]
    notes: Sequence[str]


def write_report(private: Path, shareable: Path, report: Report) -> None:
    """The whole page, and one with the figures of groups alone."""
    plots, parts = _plots(report), [part.without_small_subgroups() for part in report.parts]
    of_groups = replace(report, parts=parts, notes=report.notes.shareable(), files={}, suspects=None, shareable=True)
    for path, content in ((private, report), (shareable, of_groups)):
        path.write_text(score_page(content, plots).text, encoding="utf-8")


def _plots(report: Report) -> dict[str, list[Plot]]:
    main, training = report.parts[0], report.training
    with styled():
        plots = curves({"": main})
        if main.scores.binary and all(main.cases.labels.counts()):
            description = "Precision against recall, and the ROC curve above 80% sensitivity"
            plots["binary"] = [Plot("precision-recall", description, figures.precision_recall(main))]
        if training:
            description = "Training loss and validation balanced accuracy by epoch, for each member"
            plots["learning"] = numbered("learning-curves", description, figures.learning_curves(training.histories))
    return plots


def score_page(report: Report, drawn: dict[str, list[Plot]] | None = None) -> Page:
    main, training, plots = report.parts[0], report.training, drawn or _plots(report)
    return make_page(
        "report.html",
        [plot for kind in plots.values() for plot in kind],
        report=report,
        title=report.title,
        main=main,
        split=report.split,
        notes=report.notes,
        plots=plots,
        inputs=network_inputs(training.split.labels, report.files, training.preprocessings)
        if training and report.files
        else [],
        gallery=gallery(main.cases, main.scores.malignant.classes, report.files, report.explain),
        suspects=most_suspect(report.suspects, report.files) if report.suspects else [],
    )


def make_page(template: str, drawn: Sequence[Plot], main: Part, notes: Notes, **content: Any) -> Page:
    """The template chooses the tables, and each is kept as it is set, so that the files and the page never differ."""
    tables: list[Table] = []
    html = _filled(template, tables.append, content | {"main": main, "notes": notes, "per": main.scores.per})
    return Page(html, tables, drawn, captions(main, notes))


def captions(main: Part, notes: Notes) -> list[str]:
    scores = main.scores
    groups = "" if scores.unit == scores.per else f" of {scores.groups:,} {scores.unit}s"
    said = [f"{main.title}: {scores.n:,} {scores.per}s{groups}.", f"The costs are “{main.cases.costs.name}”."]
    said += [scores.cancers_sentence(), scores.malignant.missed_means]
    said += [scores.decision_rule, main.method, wording.intervals_sentence(scores.unit)]
    if scores.subgroups:
        said.append(wording.too_small_sentence(scores.unit))
    return [*said, *notes.warnings, *notes.remarks]


def render(template: str, **content: Any) -> str:
    return _filled(template, _ignore, content)


def _ignore(table: Table) -> None:
    """Only a page keeps its tables."""


def _unbroken(text: str) -> Markup:
    """The text, escaped, in which no line breaks within an option such as ``--malignant``."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]{1,20}", r'<span class="option">\g<0></span>', str(escape(text))))


def _in_sections(html: str) -> Markup:
    """What precedes the first heading stays open. A list of contents follows it, and then each section, folded."""
    lead, *pieces = re.split(r"<h2>(.*?)</h2>", str(html))
    sections = [(Markup(title), Markup(body)) for title, body in zip(pieces[::2], pieces[1::2], strict=True)]
    return Markup(lead + render("sections.html", sections=sections))


def _filled(template: str, keep: Callable[[Table], None], content: dict[str, Any]) -> str:
    return _environment(keep).get_template(template).render(version=version("dermtail"), **content)


@lru_cache(4)
def _environment(keep: Callable[[Table], None]) -> Environment:
    """It keeps its compiled templates, which a review needs for each card."""
    environment = Environment(
        loader=PackageLoader("dermtail.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    environment.filters |= {"figure": wording.figure, "interval": wording.interval, "number": wording.number}
    environment.filters |= {"percent": wording.percent, "digits": wording.digits, "whole": "{:,}".format}
    environment.filters |= {"unbroken": _unbroken, "chance": wording.chance, "sections": _in_sections}
    environment.filters["heading"] = trait_heading
    environment.globals |= {
        "keep": keep,
        "tables": score_tables,
        "input_tables": input_tables,
        "source_tables": source_tables,
        "wording": wording,
        "few": FEW,
    }
    environment.globals |= {"answers": answers, "trait_heading": trait_heading}
    return environment
