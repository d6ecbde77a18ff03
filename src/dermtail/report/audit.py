"""The page of ``dermtail audit``."""

from collections.abc import Mapping
from pathlib import Path

from dermtail import notes
from dermtail.auditing.findings import Audit
from dermtail.data.images.decoding import ImageInput
from dermtail.evaluation.scores import tier_of
from dermtail.report.page import render
from dermtail.report.photos import photo

_SHOWN = 60


def write_audit(
    path: Path, audit: Audit, files: Mapping[str, ImageInput], labels: Mapping[str, str], parts: Mapping[str, str]
) -> None:
    page = render(
        "audit.html",
        title="Data audit",
        audit=audit,
        notes=notes.current(),
        has_images=bool(files),
        labels=labels,
        parts=parts,
        photo=lambda image: photo(files.get(image)),
        tier_of=tier_of,
        shown=_SHOWN,
    )
    path.write_text(page, encoding="utf-8")
