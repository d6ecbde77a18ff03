"""What a model folder says of itself: its report and its card."""

from dataclasses import replace
from pathlib import Path

from safetensors import safe_open

from dermtail.data.split import PARTS, Split
from dermtail.model.manifest import Layout, Manifest, damaged, judges_of, read_origin, read_spec
from dermtail.networks.spec import OOD_REFERENCE, OOD_STATISTICS
from dermtail.report.card import Check, Makeup, Weights, write_card
from dermtail.report.comparison import write_comparison
from dermtail.report.content import ComparisonReport, Report
from dermtail.report.page import write_report


def describe(root: Path, manifest: Manifest, report: Report, split: Split) -> None:
    if sum(len(split.rows(part)) > 0 for part in PARTS) > 1:
        report = replace(report, split=split)
    write_report(Layout(root).report, report)
    write_card(Layout(root).card, report, split, _makeup(root, manifest))


def describe_adapted(root: Path, manifest: Manifest, title: str, report: ComparisonReport, split: Split) -> None:
    write_comparison(Layout(root).report, report, title)
    parts = [replace(part, title=f"{part.title}, {name.lower()} adapting") for name, part in report.parts.items()]
    card = Report(title, parts[::-1], report.notes, {}, schema=manifest.cases)
    write_card(Layout(root).card, card, split, _makeup(root, manifest))


def _makeup(root: Path, manifest: Manifest) -> Makeup:
    weights = {entry.backbone: _weights(root, entry.backbone) for entry in manifest.members.values() if entry.backbone}
    checks = []
    for name in judges_of(manifest.members).values():
        with safe_open(Layout(root).image_check(name), "numpy") as stored:
            parts = {key.partition(".")[0] for key in stored.keys()}  # noqa: SIM118 (it is no dictionary)
        own = manifest.members[name].backbone
        backbone = weights[own].backbone if own else "the backbone that made its embeddings"
        checks.append(Check(backbone, OOD_STATISTICS in parts, OOD_REFERENCE in parts))
    return Makeup(
        members=len(manifest.members or manifest.tables),
        fusion=manifest.fusion,
        weights=list(dict.fromkeys(weights.values())),
        checks=list(dict.fromkeys(checks)),
        sources=list(manifest.sources),
        embedding_width=manifest.embedding_width,
        adapted=manifest.adaptation.reason if manifest.adaptation else None,
    )


def _weights(root: Path, backbone: str) -> Weights:
    try:
        name, origin = read_spec(root, backbone).name, read_origin(root, backbone)
    except (OSError, ValueError) as error:
        raise damaged(root, error) from error
    return Weights(name, origin.weights, origin.licence, origin.revision) if origin else Weights(name, None, None)
