"""Filling the report's template."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dermtail.data.split import PARTS, Split
from dermtail.evaluation.intervals import DRAWS, FEW
from dermtail.evaluation.scores import tier_of
from dermtail.files import new_file
from dermtail.report import figures, wording
from dermtail.report.content import Report
from dermtail.report.mistakes import costliest_mistakes
from dermtail.report.photos import network_inputs

_SIGNATURE = b'<meta name="generator" content="dermtail'


def write_report(path: Path, report: Report) -> None:
    main, training = report.parts[0], report.training
    page = render(
        "report.html",
        report=report,
        title=report.title,
        main=main,
        unit=main.scores.unit,
        costs=main.cases.costs,
        class_rows=_class_rows(training.split) if training else [],
        roc=figures.roc_curves(main),
        precision_recall=figures.precision_recall(main)
        if main.scores.binary and all(main.cases.labels.counts())
        else None,
        inputs=network_inputs(training.split.labels, report.files, training.preprocessings) if training else [],
        reliability=figures.reliability(main),
        curves=figures.learning_curves(training.histories) if training else None,
        mistakes=costliest_mistakes(main.cases, report.files, report.explain),
        most_panels=figures.MOST_PANELS,
        draws=DRAWS,
        few=FEW,
    )
    with new_file(path) as draft:
        draft.write_text(page, encoding="utf-8")


def render(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("dermtail.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": wording.figure, "interval": wording.interval, "number": wording.number}
    environment.filters["whole"] = "{:,}".format
    return environment.get_template(template).render(version=version("dermtail"), **content)


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def _class_rows(split: Split) -> list[dict[str, Any]]:
    counts, groups = split.labels.counts(), split.labels.group_counts()
    by_part = np.stack([split.counts(part) for part in PARTS], axis=1)
    return [
        {
            "name": split.labels.classes[at],
            "tier": tier_of(by_part[at, 0] / by_part[:, 0].sum()),
            "images": int(counts[at]),
            "groups": int(groups[at]),
            "parts": by_part[at].tolist(),
            "bar": counts[at] / counts.max(),
        }
        for at in np.argsort(-counts, kind="stable")
    ]
