"""From finished networks to a model folder: they are gathered, fused, scored and reported."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.cases.inputs import CaseImage, GatheredCase
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.tables.table import write_table
from dermtail.evaluation.history import Epoch
from dermtail.model.inference import heat_maps
from dermtail.model.integrity import seal
from dermtail.model.manifest import Layout, Manifest
from dermtail.model.seen import Seen, write_seen
from dermtail.networks.spec import NetworkEntry
from dermtail.pipeline.ablation import Ablation
from dermtail.pipeline.hidden_fields import without_each_field
from dermtail.pipeline.model_report import describe
from dermtail.pipeline.plan import Plan
from dermtail.pipeline.scored_fusion import ScoredFusion, ScoringOptions, fuse_and_score
from dermtail.predictions.stack import Stack
from dermtail.progress import Progress
from dermtail.report.content import Report, Training
from dermtail.training.execution.run_store import RunStore
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import watches_held_out

_HIDDEN = shutil.ignore_patterns(".*")
_LIBRARIES = ("dermtail", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class _TrainedMembers:
    entries: dict[str, NetworkEntry]
    histories: dict[str, list[list[Epoch]]]
    preprocessings: list[Preprocessing]
    hows: Counter[str]
    held_out: Stack
    test: Stack | None


def assemble(plan: Plan, store: RunStore, root: Path, title: str, progress: Progress) -> ScoredFusion:
    dataset, trained = plan.dataset, _gather(plan, store, Layout(root))
    notes.remark(f"Networks trained on {'; on '.join(f'{how}: {n}' for how, n in trained.hows.items())}.")
    options = _scoring_options(plan)
    outcome = fuse_and_score(root, trained.held_out, trained.test, options, progress)
    if options.lacks is not None:
        outcome = _with_ablation(outcome, plan, trained, root, options.lacks)
    sources = plan.source_counts()
    outcome = outcome.with_sources(sources, plan.malignant)
    manifest = Manifest(
        classes=dataset.labels.classes,
        cases=dataset.inputs.schema,
        members=trained.entries,
        fusion=outcome.fused.fusion,
        patterns=tuple(fit.pattern for fit in outcome.fits) if len(dataset.inputs.schema.inputs) > 1 else (),
        costs=outcome.costs,
        precision="auto" if any("float16" in how for how in trained.hows) else "float32",
        recipe=plan.to_dict(),
        malignant=plan.malignant,
        sources=sources,
        libraries={name: version(name) for name in _LIBRARIES},
    )
    images, owners = dataset.by_image(plan.split), dataset.inputs.owners
    images.write(root / "split.csv")
    lesions = tuple(dataset.labels.ids[row] for row in owners) if dataset.labels.per == "lesion" else None
    write_seen(root, Seen(images, plan.held_by()[owners], dataset.fingerprints, lesions))
    if dataset.skipped:
        write_table(root / "skipped.csv", ("image", "cause"), dataset.skipped.items())
    shown = {} if dataset.embedding_width else _shown_images(plan, manifest)
    files = {case: dataset.images[image] for case, image in shown.items()}
    training = Training(plan.split, plan.to_dict(), trained.histories, trained.preprocessings)
    explain = partial(heat_maps, root, manifest, partial(_alone, plan, shown)) if shown else None
    report = Report(title, outcome.parts, notes.current(), files, outcome.fused, training, explain)
    report = replace(
        report, schema=manifest.cases, inputs=outcome.inputs, sources=outcome.sources, suspects=outcome.suspects
    )
    describe(root, manifest, report, plan.split)
    seal(root, manifest)
    return outcome


def _gather(plan: Plan, store: RunStore, layout: Layout) -> _TrainedMembers:
    labels, names = plan.dataset.labels, list(plan.recipe.members)
    shape, test_rows = (len(names), len(labels.classes)), plan.split.rows("test")
    everything = np.empty((len(labels), *shape))
    tested = [np.empty((len(test_rows), *shape)) for _ in plan.folds]
    entries, histories, ways, hows = dict[str, NetworkEntry](), defaultdict(list), [], Counter[str]()
    for at, name in enumerate(names):
        for number, fold in enumerate(plan.folds):
            finished = store.read(name, number)
            facts = finished.facts
            shutil.copytree(finished.folder, layout.fold(name, number))
            if finished.backbone_folder and not layout.backbone(finished.backbone_folder.name).exists():
                shutil.copytree(
                    finished.backbone_folder, layout.backbone(finished.backbone_folder.name), ignore=_HIDDEN
                )
            everything[fold.held_out, at], tested[number][:, at] = finished.held_out, finished.test
            entries.setdefault(name, facts.entry)
            if facts.preprocessing and facts.preprocessing not in ways:
                ways.append(facts.preprocessing)
            histories[name].append(facts.history)
            hows[facts.how] += 1
            if facts.diverged:
                notes.warn(divergence_warning(name))
    inputs = [entry.input for entry in entries.values()]
    held_out = Stack(labels, names, [everything], inputs).take(np.flatnonzero(plan.held_by()))
    test = Stack(labels.take(test_rows), names, tested, inputs) if len(test_rows) else None
    for at, name in enumerate(names):
        held_out.table(at).write(layout.held_out(name))
        if test:
            for number in range(len(plan.folds)):
                test.table(at, number).write(layout.test(name, number))
    return _TrainedMembers(entries, histories, ways, hows, held_out, test)


def _with_ablation(
    outcome: ScoredFusion, plan: Plan, trained: _TrainedMembers, root: Path, lacks: Mapping[str, tuple[str, ...]]
) -> ScoredFusion:
    hidden_val, hidden_test = without_each_field(plan, root, trained.entries, trained.held_out, trained.test)
    ablation = Ablation(outcome.fits, trained.held_out, outcome.costs, lacks)
    inputs = {"val": ablation.of_held_out(hidden_val)}
    if trained.test:
        inputs["test"] = ablation.of_test(trained.test, hidden_test)
    return replace(outcome, inputs=inputs)


def _shown_images(plan: Plan, manifest: Manifest) -> dict[str, int]:
    """The image that stands for each case in the report: its first one of the weightiest modality that it has."""
    inputs = plan.dataset.inputs
    ranks = np.array([manifest.modalities_by_weight().index(name) for name in inputs.schema.modalities])
    order = np.argsort(ranks[inputs.modalities], kind="stable")
    firsts = order[np.unique(inputs.owners[order], return_index=True)[1]]
    return dict(zip(plan.dataset.labels.ids, firsts.tolist(), strict=True))


def _alone(plan: Plan, shown: Mapping[str, int], case: str) -> GatheredCase:
    """A case with only the image that stands for it."""
    inputs, image = plan.dataset.inputs, shown[case]
    modality = inputs.schema.modalities[inputs.modalities[image]]
    return GatheredCase(
        case, [CaseImage(case, modality, plan.dataset.images[image])], inputs.metadata[inputs.owners[image]]
    )


def _scoring_options(plan: Plan) -> ScoringOptions:
    labels, inputs, k = plan.dataset.labels, plan.dataset.inputs, len(plan.folds)
    rows = f"training and validation {labels.per}, in {k} folds," if k > 1 else f"validation {labels.per}"
    method = f"Each {rows} was predicted by networks that did not train on it, and by a fusion fitted without it."
    if any(map(watches_held_out, plan.recipe.members.values())):
        method += f" These {labels.per}s did choose epochs or settings, so their figures are somewhat hopeful."
    tested = f"{labels.per} of {' or '.join(plan.hold_out)}" if plan.hold_out else f"test {labels.per}"
    return ScoringOptions(
        costs=plan.costs,
        rule=plan.recipe.run.rule,
        counts=plan.split.counts("train"),
        malignant=plan.malignant,
        title="Cross-validation" if k > 1 else "Validation",
        method=method,
        test_method=f"No {tested} had a part in the training, nor in choosing the epochs, the fusion or the "
        "calibration.",
        test_title="Held-out source" if plan.hold_out else "Test part",
        by_source=plan.recipe.run.source_mix == "own",
        lacks=dict(zip(labels.ids, inputs.lacks(), strict=True)) if len(inputs.schema.inputs) > 1 else None,
    )
