"""From finished networks to a model folder: they are gathered, fused, scored and reported."""

import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.tables.table import write_table
from dermtail.evaluation.history import Epoch
from dermtail.model.inference import heat_maps
from dermtail.model.manifest import Layout, Manifest, write_manifest
from dermtail.model.seen import Seen, write_seen
from dermtail.networks.spec import NetworkEntry
from dermtail.pipeline.model_report import describe
from dermtail.pipeline.plan import Plan
from dermtail.pipeline.scored_fusion import ScoredFusion, ScoringOptions, fuse_and_score
from dermtail.predictions.stack import Stack
from dermtail.report.content import Report, Training
from dermtail.training.execution.run_store import RunStore
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import watches_held_out

_LIBRARIES = ("dermtail", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class _TrainedMembers:
    entries: dict[str, NetworkEntry]
    histories: dict[str, list[list[Epoch]]]
    preprocessings: list[Preprocessing]
    hows: Counter[str]
    held_out: Stack
    test: Stack | None


def assemble(plan: Plan, store: RunStore, root: Path, title: str) -> ScoredFusion:
    trained = _gather(plan, store, Layout(root))
    plan.notes.remark(f"Networks trained on {'; on '.join(f'{how}: {n}' for how, n in trained.hows.items())}.")
    return _finish(plan, trained, root, title)


def _gather(plan: Plan, store: RunStore, layout: Layout) -> _TrainedMembers:
    labels, names = plan.dataset.labels, list(plan.recipe.members)
    shape, test_rows = (len(names), len(labels.classes)), plan.split.rows("test")
    everything = Stack(labels, names, [np.empty((len(labels), *shape))])
    test = Stack(labels.take(test_rows), names, [np.empty((len(test_rows), *shape)) for _ in plan.folds])
    entries, histories, ways, hows = dict[str, NetworkEntry](), defaultdict(list), [], Counter[str]()
    for at, name in enumerate(names):
        for number, fold in enumerate(plan.folds):
            finished = store.read(name, number)
            facts = finished.facts
            shutil.copytree(finished.folder, layout.fold(name, number))
            if not layout.backbone(facts.entry.backbone).exists():
                shutil.copytree(finished.backbone_folder, layout.backbone(facts.entry.backbone))
            everything.folds[0][fold.held_out, at] = finished.held_out
            test.folds[number][:, at] = finished.test
            entries.setdefault(name, facts.entry)
            ways.append(facts.preprocessing)
            histories[name].append(facts.history)
            hows[facts.how] += 1
            if facts.diverged:
                plan.notes.warn(divergence_warning(name))
            if len(test_rows):
                test.table(at, number).write(layout.test(name, number))
    val = everything.take(np.flatnonzero(_held_by(plan)))
    for at, name in enumerate(names):
        val.table(at).write(layout.held_out(name))
    return _TrainedMembers(entries, histories, list(dict.fromkeys(ways)), hows, val, test if len(test_rows) else None)


def _finish(plan: Plan, trained: _TrainedMembers, root: Path, title: str) -> ScoredFusion:
    outcome = fuse_and_score(root, trained.held_out, trained.test, _scoring_options(plan))
    manifest = Manifest(
        classes=plan.dataset.labels.classes,
        members=trained.entries,
        fusion=outcome.fused.fusion,
        costs=plan.costs,
        precision="auto" if any("bfloat16" in how for how in trained.hows) else "float32",
        recipe=plan.to_dict(),
        malignant=plan.malignant,
        libraries={name: version(name) for name in _LIBRARIES},
    )
    write_manifest(root, manifest)
    plan.split.write(root / "split.csv")
    write_seen(root, Seen(plan.split, _held_by(plan), plan.dataset.fingerprints))
    if plan.dataset.skipped:
        write_table(root / "skipped.csv", ("image", "cause"), plan.dataset.skipped.items())
    files = dict(zip(plan.dataset.labels.ids, plan.dataset.paths, strict=True))
    training = Training(plan.split, plan.to_dict(), trained.histories, trained.preprocessings)
    explain = partial(heat_maps, root, manifest, files)
    report = Report(title, outcome.parts, plan.notes, files, outcome.fused, training, explain)
    describe(root, manifest, report, plan.split)
    return outcome


def _held_by(plan: Plan) -> Ints:
    held_by = np.zeros(len(plan.dataset.labels), dtype=int)
    for number, fold in enumerate(plan.folds, 1):
        held_by[fold.held_out] = number
    return held_by


def _scoring_options(plan: Plan) -> ScoringOptions:
    members, k = list(plan.recipe.members.values()), len(plan.folds)
    rows = f"training and validation image, in {k} folds," if k > 1 else "validation image"
    method = f"Each {rows} was predicted by networks that did not train on it, and by a fusion fitted without it."
    if any(map(watches_held_out, members)):
        method += " These images did choose epochs or settings, so their figures are somewhat hopeful."
    title = "Cross-validation" if k > 1 else "Validation"
    return ScoringOptions(plan.costs, plan.recipe.run.rule, plan.split.counts("train"), plan.malignant, title, method)
