"""``dermtail train``: everything is checked first; then the members train, and are fused, scored and saved."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset, load_dataset
from dermtail.data.label_tables import Columns
from dermtail.data.predictions import Predictions, check_class_names
from dermtail.data.split import Fold, Split, load_split, make_split
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath, as_paths, check_out_folder, new_folder
from dermtail.fusion.costs import Costs, load_costs
from dermtail.fusion.rules import check_rule
from dermtail.model.manifest import Layout, Manifest, NetworkEntry, write_manifest
from dermtail.model.saving import save_network
from dermtail.model.seen import write_seen
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.notes import Notes
from dermtail.pipeline.fusing import HeldOut, fuse_held_out
from dermtail.progress import Progress, Step, silent
from dermtail.report.content import Part, Report, Training
from dermtail.report.page import write_report
from dermtail.training.pool import for_classes, train_pool
from dermtail.training.recipe import Recipe, load_recipe

_LIBRARIES = ("dermtail", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class TrainResult:
    """``val`` scores the held-out rows: the validation part, or every fold. ``test`` is ``None`` with no test part."""

    model: Path
    val: Scores
    test: Scores | None

    @property
    def report(self) -> Path:
        return Layout(self.model).report

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return {"model": str(self.model), "val": self.val.to_dict(), "test": self.test and self.test.to_dict()}


@dataclass(frozen=True)
class _Plan:
    recipe: Recipe
    dataset: Dataset
    split: Split
    folds: list[Fold]
    costs: Costs
    runtime: Runtime
    notes: Notes


@dataclass(frozen=True)
class _Pool:
    """``test`` is ``[fold, row, member, class]``."""

    entries: dict[str, NetworkEntry]
    histories: dict[str, list[list[Epoch]]]
    held_out: HeldOut
    test: Floats


def train(
    images: StrPath,
    labels: StrPath | Sequence[StrPath] = (),
    *,
    out: StrPath,
    split: StrPath | None = None,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    cost: StrPath = "balanced",
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    allow_leak: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    title: str | None = None,
    progress: Progress = silent,
) -> TrainResult:
    """Train a recipe's members, fuse them, and write the model folder ``out`` with its report.

    Without ``labels``, ``images`` holds one folder a class. ``settings`` overrides recipe keys, like ``--set``.
    """
    out, notes = Path(out), Notes()
    check_out_folder(out, overwrite)
    if recipe is None:
        accelerated = choose_runtime(device).accelerated
        recipe = "standard" if accelerated else "quick"
        notes.remark(f"The recipe is '{recipe}', the default {'on' if accelerated else 'without'} an accelerator.")
    chosen = load_recipe(recipe, settings)
    run, columns = chosen.run, Columns(id_column, label_column, group_column)
    runtime, by_image = choose_runtime(device, run.precision), run.split_by == "image"
    dataset = load_dataset(Path(images), as_paths(labels), columns, run.split_by, notes)
    classes = dataset.labels.classes
    check_class_names(classes)
    if split is None:
        parts = make_split(dataset.labels, by_image, run.split_seed, notes, run.split_shares)
    else:
        parts = load_split(split, dataset.labels, allow_leak, notes)
    folds = parts.folds(run.folds, by_image and split is None, run.split_seed)
    costs = load_costs(cost, classes, notes)
    check_rule(run.rule, costs)
    plan = _Plan(for_classes(chosen, classes, notes), dataset, parts, folds, costs, runtime, notes)
    notes.remark(
        f"{len(dataset.labels):,} images, {len(classes)} classes. Members: {len(plan.recipe.members)}; "
        f"folds: {len(folds)}; device: {runtime}."
    )
    with new_folder(out, overwrite) as draft:
        pool = _train_members(plan, draft, progress)
        progress(Step("Fusing and reporting", 0, 1))
        val, test = _finish(plan, pool, draft, title or f"Model report: {out.resolve().name}")
        progress(Step("Fusing and reporting", 1, 1))
    return TrainResult(out, val, test)


def _train_members(plan: _Plan, root: Path, progress: Progress) -> _Pool:
    labels, names, layout = plan.dataset.labels, list(plan.recipe.members), Layout(root)
    test_rows = plan.split.rows("test")
    held_out = np.empty((len(labels), len(names), len(labels.classes)))
    test = np.empty((len(plan.folds), len(test_rows), *held_out.shape[1:]))
    entries, histories = {}, defaultdict(list)
    for trained in train_pool(plan.recipe, plan.dataset, plan.folds, test_rows, plan.runtime, progress):
        name, at = trained.member, names.index(trained.member)
        entries[name] = save_network(root, trained, plan.recipe.members[name], len(plan.folds))
        histories[name].append(trained.history)
        held_out[plan.folds[trained.fold].held_out, at], test[trained.fold, :, at] = trained.held_out, trained.test
        if len(test_rows):
            table = Predictions(labels.take(test_rows).ids, labels.classes, trained.test)
            table.write(layout.fold(name, trained.fold) / "test.csv")
    rows = np.sort(np.concatenate([fold.held_out for fold in plan.folds]))
    pool = _Pool(entries, histories, HeldOut(labels.take(rows), names, held_out[rows]), test)
    for at, name in enumerate(names):
        pool.held_out.member(at).write(layout.member(name) / "held_out.csv")
    return pool


def _finish(plan: _Plan, pool: _Pool, root: Path, title: str) -> tuple[Scores, Scores | None]:
    """The fusion is fitted before the test part's labels are read."""
    labels, counts, run = plan.dataset.labels, plan.split.counts("train"), plan.recipe.run
    fused, cases = fuse_held_out(pool.held_out, plan.costs, run.rule)
    val = Part(
        "Cross-validation" if len(plan.folds) > 1 else "Validation", _how_held_out(plan), cases, score(cases, counts)
    )
    cases.predictions.write(root / "val.csv")
    test = None
    if len(tested := labels.take(plan.split.rows("test"))):
        cases = make_cases(tested, fused.fusion.predict(tested.ids, list(pool.test), plan.costs), plan.costs)
        method = "They played no part in the training, nor in choosing the epochs, the fusion or the calibration."
        test = Part("Test part", method, cases, score(cases, counts))
        cases.predictions.write(root / "test.csv")
    manifest = Manifest(
        classes=labels.classes,
        members=pool.entries,
        fusion=fused.fusion,
        costs=plan.costs,
        precision=run.precision,
        recipe=plan.recipe.to_dict(),
        libraries={name: version(name) for name in _LIBRARIES},
    )
    write_manifest(root, manifest)
    plan.split.write(root / "split.csv")
    write_seen(root, plan.split, plan.folds, plan.dataset.hashes)
    files = dict(zip(labels.ids, plan.dataset.paths, strict=True))
    training = Training(plan.split, manifest.recipe, pool.histories)
    write_report(Layout(root).report, Report(title, [test, val] if test else [val], plan.notes, files, fused, training))
    return val.scores, test.scores if test else None


def _how_held_out(plan: _Plan) -> str:
    rows = f"training and validation image, in {len(plan.folds)} folds," if len(plan.folds) > 1 else "validation image"
    text = f"Each {rows} was predicted by networks that did not train on it, and by a fusion fitted without it."
    if any(member.watches_held_out for member in plan.recipe.members.values()):
        text += " These images did choose the epochs, so their figures are somewhat hopeful."
    return text
