"""The model card: a short page of Markdown that travels with a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dermtail.data.split import Split
from dermtail.report.content import Report
from dermtail.report.page import render


@dataclass(frozen=True)
class Weights:
    """A backbone, where its first weights came from (``None`` if that was not recorded), and their stated licence."""

    backbone: str
    source: str | None
    licence: str | None


def write_card(path: Path, report: Report, split: Split, weights: Sequence[Weights], warns: bool) -> None:
    labels, main = split.labels, report.parts[0]
    rows = zip(labels.classes, labels.counts(), labels.group_counts(), strict=True)
    content = {"report": report, "main": main, "labels": labels, "rows": list(rows), "weights": weights}
    path.write_text(render("card.md", plain=_plain, warns=warns, **content) + "\n", encoding="utf-8")


def _plain(text: str) -> str:
    """Users' text, which Markdown then shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", " ".join(text.split()))
