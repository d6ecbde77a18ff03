"""From finished networks to a model: they are gathered, fused and scored."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np

from dermtail import notes
from dermtail.data.cases.table import CaseTable
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.seen import Seen
from dermtail.evaluation.history import Epoch
from dermtail.files import is_litter
from dermtail.model.layout import SKIPPED, backbone_folder, fold_folder
from dermtail.model.manifest import Manifest
from dermtail.networks.spec import NetworkEntry
from dermtail.pipeline.ablation import Ablation
from dermtail.pipeline.hidden_fields import without_each_field
from dermtail.pipeline.plan import Plan
from dermtail.pipeline.pool import Pool, Skipped
from dermtail.pipeline.scored_fusion import ScoredFusion, ScoringOptions, fuse_and_score
from dermtail.predictions.stack import Stack
from dermtail.progress import Progress
from dermtail.report.content import Report, Training
from dermtail.training.execution.run_store import RunStore
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import watches_held_out

_LIBRARIES = ("dermtail", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class _TrainedMembers:
    entries: dict[str, NetworkEntry]
    networks: dict[Path, Path]
    histories: dict[str, list[list[Epoch]]]
    preprocessings: list[Preprocessing]
    hows: Counter[str]
    held_out: Stack
    test: Stack | None


def assemble_pool(plan: Plan, store: RunStore, title: str, progress: Progress) -> tuple[Pool, ScoredFusion]:
    dataset, trained = plan.dataset, _gather(plan, store)
    notes.remark(f"Networks trained on {'; on '.join(f'{how}: {n}' for how, n in trained.hows.items())}.", public=True)
    options, sources = _scoring_options(plan), plan.source_counts()
    outcome = fuse_and_score(trained.held_out, trained.test, options, progress).with_sources(sources, plan.malignant)
    if options.lacks is not None:
        outcome = _with_ablation(outcome, plan, trained, store, options.lacks)
    recipe = _without_paths(plan.to_dict())
    if plan.teacher:
        plan.teacher.remark_on_loss(outcome.val.cases)
    pool = outcome.pool(
        title,
        Seen.of(dataset, plan.split, plan.held_by()),
        trained.networks,
        cases=dataset.inputs.schema,
        members=trained.entries,
        class_map=dict(plan.class_map.renames),
        dropped=tuple(plan.class_map.dropped),
        precision="auto" if any("float16" in how for how in trained.hows) else "float32",
        recipe=recipe,
        malignant=plan.malignant,
        sources=sources,
        parents=plan.parents(),
        libraries={name: version(name) for name in _LIBRARIES},
    )
    training = Training(plan.split, recipe, trained.histories, trained.preprocessings)
    return replace(
        pool,
        inherited=plan.inherited(),
        records={**pool.records, **({SKIPPED: Skipped(dataset.skipped)} if dataset.skipped else {})},
        report=replace(cast(Report, pool.report), training=training, split=plan.split),
        shown=_shown_images(dataset.inputs, pool.manifest) if dataset.inputs.kind.has_pixels else None,
    ), outcome


def _without_paths(recipe: dict[str, Any]) -> dict[str, Any]:
    """A model is shared, and its maker's folders may be named after people."""
    for member in recipe["members"].values():
        for key in ("backbone", "weights"):
            if (path := Path(member[key].removeprefix("local-dir:")).expanduser()).exists():
                member[key] = path.resolve().name
    return recipe


def _files(folder: Path, place: Path) -> dict[Path, Path]:
    """Each file under its path in the model."""
    found = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
    return {place / path: folder / path for path in found if not any(map(is_litter, path.parts))}


def _gather(plan: Plan, store: RunStore) -> _TrainedMembers:
    labels, names = plan.dataset.labels, list(plan.recipe.members)
    shape, test_rows = (len(names), len(labels.classes)), plan.split.rows("test")
    everything = np.empty((len(labels), *shape))
    tested = [np.empty((len(test_rows), *shape)) for _ in plan.folds]
    entries, histories, ways, hows = dict[str, NetworkEntry](), defaultdict(list), [], Counter[str]()
    networks: dict[Path, Path] = {}
    for at, name in enumerate(names):
        for number, fold in enumerate(plan.folds):
            finished = store.read(name, number)
            facts = finished.facts
            networks |= _files(finished.folder, fold_folder(name, number))
            if finished.backbone_folder:
                networks |= _files(finished.backbone_folder, backbone_folder(finished.backbone_folder.name))
            everything[fold.held_out, at], tested[number][:, at] = finished.held_out, finished.test
            entries.setdefault(name, facts.entry)
            if facts.preprocessing and facts.preprocessing not in ways:
                ways.append(facts.preprocessing)
            histories[name].append(facts.history)
            hows[facts.how] += 1
            if facts.diverged:
                notes.warn(divergence_warning(name), public=True)
    inputs = [entry.input for entry in entries.values()]
    held_out = Stack(labels, names, [everything], inputs).take(np.flatnonzero(plan.held_by()))
    test = Stack(labels.take(test_rows), names, tested, inputs) if len(test_rows) else None
    return _TrainedMembers(entries, networks, histories, ways, hows, held_out, test)


def _with_ablation(
    outcome: ScoredFusion, plan: Plan, trained: _TrainedMembers, store: RunStore, lacks: Mapping[str, tuple[str, ...]]
) -> ScoredFusion:
    hidden_val, hidden_test = without_each_field(plan, store, trained.entries, trained.held_out, trained.test)
    ablation = Ablation(outcome.fits, trained.held_out, outcome.rule.costs, lacks)
    inputs = {"val": ablation.of_held_out(hidden_val)}
    if trained.test:
        inputs["test"] = ablation.of_test(trained.test, hidden_test)
    return replace(outcome, inputs=inputs)


def _shown_images(cases: CaseTable, manifest: Manifest) -> CaseTable:
    """Each case with the image that stands for it in the report: its first of the weightiest modality that it has."""
    ranks = np.array([manifest.modalities_by_weight().index(name) for name in cases.schema.modalities])
    order = np.argsort(ranks[cases.modalities], kind="stable")
    return cases.with_images(order[np.unique(cases.owners[order], return_index=True)[1]])


def _scoring_options(plan: Plan) -> ScoringOptions:
    labels, inputs, k = plan.dataset.labels, plan.dataset.inputs, len(plan.folds)
    rows = f"training and validation {labels.per}, in {k} folds," if k > 1 else f"validation {labels.per}"
    method = f"Each {rows} was predicted by networks that did not train on it, and by a fusion fitted without it."
    if any(map(watches_held_out, plan.recipe.members.values())):
        method += f" These {labels.per}s did choose epochs or settings, so their figures are somewhat optimistic."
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
        test_title="Held-out source" if plan.hold_out else "Test set",
        policy=plan.policy,
        by_source=plan.recipe.run.source_mix == "own",
        lacks=dict(zip(labels.ids, inputs.lacks(), strict=True)) if len(inputs.schema.inputs) > 1 else None,
    )
