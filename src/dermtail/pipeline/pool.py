"""A model that is not yet on disk. Every command that makes a model makes a pool, which saves itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import numpy as np
import safetensors.numpy

from dermtail.checksums import Stored, Verified, checksums_of
from dermtail.data.cases.table import CaseTable
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.seen import Seen
from dermtail.data.tables.table import write_table
from dermtail.model.calibration import Calibrations, calibration_bytes
from dermtail.model.destination import Destination
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import (
    CALIBRATION,
    CARD,
    DIGESTS,
    REPORT,
    SEEN,
    SPLIT,
    VAL,
    fold_folder,
    fold_test_table,
    held_out_table,
    is_network_file,
)
from dermtail.model.manifest import FORMAT, Manifest, read_origin, read_spec, refusing_damage, write_manifest
from dermtail.networks.spec import OOD_FILE, OOD_REFERENCE, OOD_STATISTICS
from dermtail.predictions.stack import Stack
from dermtail.report.card import Check, Makeup, Weights, write_card
from dermtail.report.comparison import write_comparison
from dermtail.report.content import ComparisonReport, Report
from dermtail.report.page import write_report

_PRIVATE = """# Records of a dermtail model

These files hold patients' ids, labels and pictures. Keep them where the images are kept, and don't share them.
The model in the folder beside this one predicts without them.
"""


class Writable(Protocol):
    def write(self, path: Path, /) -> None: ...


Content = Stored | bytes | Writable


@dataclass(frozen=True)
class Pool:
    """The members' ``networks`` go into the model's folder, and the tables in ``records`` beside it, each by its path.

    ``seen`` has every image behind the model, and ``inherited`` the digests of any that its parents had seen.
    ``shown`` has the image that stands for each case in the report.
    """

    manifest: Manifest
    networks: Mapping[Path, Content]
    seen: Seen
    calibrations: Calibrations
    records: Mapping[Path, Content]
    report: Report | ComparisonReport
    inherited: frozenset[str] = frozenset()
    shown: CaseTable | None = None

    def save(self, destination: Destination) -> None:
        changes: dict[str, object] = {"format": FORMAT, "on_hub": {}, "unit": self.calibrations[VAL].labels.unit}
        changes["libraries"] = self.manifest.libraries | {"dermtail": version("dermtail")}
        manifest = self.manifest.model_copy(update=changes)
        digests = b"".join(map(bytes.fromhex, sorted(self.seen.digests() | self.inherited)))
        shareable = {**self.networks, CALIBRATION: calibration_bytes(self.calibrations, manifest), DIGESTS: digests}
        private: dict[Path, Content] = {
            SEEN: self.seen,
            SPLIT: self.seen.split,
            CARD: _PRIVATE.encode(),
            **self.records,
        }
        with destination.drafts() as (model, records):
            files, tables = _written(model, shareable), _written(records, private)
            self._describe(files, manifest, records / REPORT)
            write_manifest(
                model, manifest.model_copy(update={"checksums": files.checksums, "records": tables.checksums})
            )

    def _describe(self, files: Verified, manifest: Manifest, private: Path) -> None:
        """The whole report goes among the records. The model gets its card, and the figures of groups."""
        report = self.report
        if isinstance(report, ComparisonReport):
            assert report.split is not None
            write_comparison(private, files.root / REPORT, replace(report, split=None))
            parts = [
                replace(part, title=f"{part.title}, {name.lower()} adapting") for name, part in report.parts.items()
            ]
            report = Report(report.title, parts[::-1], report.notes, {}, split=report.split)
        else:
            if shown := self.shown:
                from dermtail.model.inference import heat_maps  # Fusing tables needs no torch.

                pictures = dict(zip(shown.ids, shown.images, strict=True))
                report = replace(report, files=pictures, explain=partial(heat_maps, files, manifest, shown))
            is_split = report.split is not None and len(np.unique(report.split.parts)) > 1
            write_report(private, files.root / REPORT, report if is_split else replace(report, split=None))
        card = replace(report, notes=report.notes.shareable(), schema=manifest.cases)
        write_card(files.root / CARD, card, _makeup(files, manifest))


def networks_of(model: ModelFolder) -> dict[Path, Content]:
    return {path: model.files / path for path in model.files.files() if is_network_file(path)}


def member_tables(manifest: Manifest, held_out: Stack, test: Stack | None) -> dict[Path, Content]:
    """Each member's own predictions, by which it can be fused again."""
    tables: dict[Path, Content] = {}
    for at, name in enumerate(manifest.member_keys()):
        if len(table := held_out.table(at)):
            tables[held_out_table(name)] = table
        for fold in range(manifest.members[name].folds if manifest.members else 1):
            if test and len(table := test.table(at, fold)):
                tables[fold_test_table(name, fold)] = table
    return tables


@dataclass(frozen=True)
class Skipped:
    """Each image that was left out, and why."""

    causes: Mapping[str, str]

    def write(self, path: Path) -> None:
        write_table(path, ("image", "cause"), self.causes.items())


def _written(root: Path, contents: Mapping[Path, Content]) -> Verified:
    """Files that are only for people get no checksum, so they may be edited."""
    for path, content in contents.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path | Verified | bytes):
            (root / path).write_bytes(content if isinstance(content, bytes) else content.read_bytes())
        else:
            content.write(root / path)
    read = (path for path in contents if path.suffix not in (".md", ".html") and path.name != "history.csv")
    return Verified(root, checksums_of(root, (root / path for path in read)))


def _makeup(files: Verified, manifest: Manifest) -> Makeup:
    weights, checks = {}, []
    with refusing_damage(files):
        for backbone in dict.fromkeys(entry.backbone for entry in manifest.members.values() if entry.backbone):
            spec, origin = read_spec(files, backbone), read_origin(files, backbone)
            stated = (origin.weights, origin.licence, origin.revision) if origin else ()
            weights[backbone] = Weights(spec.name, spec.lesion_probe.credit if spec.lesion_probe else None, *stated)
        for name in manifest.checkers().values():
            stored = safetensors.numpy.load((files / fold_folder(name, 0) / OOD_FILE).read_bytes())
            parts, own = {key.partition(".")[0] for key in stored}, manifest.members[name].backbone
            reader = weights[own].backbone if own else "the backbone that made its embeddings"
            checks.append(Check(reader, OOD_STATISTICS in parts, OOD_REFERENCE in parts))
    return Makeup(
        members=len(manifest.member_keys()),
        fusion=manifest.fusion,
        weights=list(dict.fromkeys(weights.values())),
        checks=list(dict.fromkeys(checks)),
        sources=list(manifest.sources),
        kind=manifest.kind,
        adapted=manifest.adaptation.reason if manifest.adaptation else None,
        class_map=ClassMap(manifest.class_map, manifest.dropped),
        parents=[
            f"{each.role or ('adapted' if manifest.adaptation else 'fused')} from {each.name} ({each.checksum[:12]})"
            for each in manifest.parents
        ],
    )
