"""What a model folder says of itself: its report and its card."""

from dataclasses import replace
from pathlib import Path

from dermtail.data.split import PARTS, Split
from dermtail.model.manifest import Layout, Manifest, damaged, read_origin, read_spec
from dermtail.report.card import Weights, write_card
from dermtail.report.content import Report
from dermtail.report.page import write_report


def describe(root: Path, manifest: Manifest, report: Report, split: Split) -> None:
    if sum(len(split.rows(part)) > 0 for part in PARTS) > 1:
        report = replace(report, split=split)
    write_report(Layout(root).report, report)
    weights = dict.fromkeys(_weights(root, entry.backbone) for entry in manifest.members.values() if entry.backbone)
    write_card(Layout(root).card, report, split, list(weights), manifest.warns)


def _weights(root: Path, backbone: str) -> Weights:
    try:
        name, origin = read_spec(root, backbone).name, read_origin(root, backbone)
    except (OSError, ValueError) as error:
        raise damaged(root, error) from error
    return Weights(name, origin.weights, origin.licence) if origin else Weights(name, None, None)
