"""The model card: a short page of Markdown that travels with a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dermtail.data.kinds import InputKind
from dermtail.data.labels.class_map import ClassMap
from dermtail.fusion.rules import Fusion
from dermtail.report.content import Report
from dermtail.report.page import render


@dataclass(frozen=True)
class Weights:
    """A backbone, where its first weights came from (``None`` if that was not recorded), and their stated licence.

    ``probe`` is the credit of any lesion probe.
    """

    backbone: str
    probe: str | None = None
    source: str | None = None
    licence: str | None = None
    revision: str | None = None


@dataclass(frozen=True)
class Check:
    """A check for unfamiliar images: its backbone, and whether it reads image statistics and tests batches."""

    backbone: str
    statistics: bool
    batches: bool


@dataclass(frozen=True)
class Makeup:
    """What the card says of the model itself. ``adapted`` says how it was fitted to a clinic."""

    members: int
    fusion: Fusion
    weights: Sequence[Weights]
    checks: Sequence[Check]
    sources: Sequence[str]
    adapted: str | None
    kind: InputKind
    class_map: ClassMap
    parents: Sequence[str]


def write_card(path: Path, report: Report, makeup: Makeup) -> None:
    assert report.split is not None
    labels, main = report.split.labels, report.parts[0]
    rows = zip(labels.classes, labels.counts(), labels.group_counts(), strict=True)
    content = {"report": report, "main": main, "labels": labels, "rows": list(rows), "model": makeup}
    largest = max(report.parts, key=lambda part: part.scores.n).without_small_subgroups()
    content["by_subgroup"] = largest if largest.scores.subgroups else None
    bases = sorted({each.backbone for each in makeup.weights if each.revision and "/" in each.backbone})
    path.write_text(render("card.md", plain=plain, bases=bases, **content) + "\n", encoding="utf-8")


def plain(text: str) -> str:
    """Users' text, which Markdown then shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", " ".join(text.split()))
