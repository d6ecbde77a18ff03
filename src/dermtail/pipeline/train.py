"""``dermtail train``: the members train, and are fused, scored and saved."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.preprocessing import Preprocessing
from dermtail.data.reading import ReadingOptions
from dermtail.data.stack import Stack
from dermtail.data.tables import write_table
from dermtail.evaluation.history import Epoch
from dermtail.files import StrPath, check_out_folder, new_folder
from dermtail.model.manifest import Layout, Manifest, NetworkEntry, write_manifest
from dermtail.model.saving import save_network
from dermtail.model.seen import Seen, write_seen
from dermtail.pipeline.fusing import Outcome, Result, Task, fuse_and_score
from dermtail.pipeline.plan import Plan, plan
from dermtail.progress import Progress, Step, silent
from dermtail.report.content import Report, Training
from dermtail.report.page import write_report
from dermtail.training.methods import watches_held_out
from dermtail.training.pool import train_pool

_LIBRARIES = ("dermtail", "torch", "timm", "transformers", "numpy", "pillow")


@dataclass(frozen=True)
class _Pool:
    entries: dict[str, NetworkEntry]
    histories: dict[str, list[list[Epoch]]]
    preprocessings: list[Preprocessing]
    held_out: Stack
    test: Stack | None


def train(
    images: StrPath,
    labels: StrPath | Sequence[StrPath] = (),
    *,
    out: StrPath,
    split: StrPath | None = None,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    cost: StrPath | None = None,
    rewards: StrPath | None = None,
    duplicates: StrPath | None = None,
    skip_bad: bool = False,
    allow_leak: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    title: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Result:
    """Train a recipe's members, fuse them, and write the model folder ``out`` with its report.

    Without ``labels``, ``images`` holds one folder a class. ``settings`` overrides recipe keys, like ``--set``.
    ``duplicates`` is an audit's folder or its ``pairs.csv``, whose confirmed pairs stay together.
    """
    check_out_folder(out := Path(out), overwrite)
    planned = plan(
        images,
        labels,
        split=split,
        recipe=recipe,
        settings=settings,
        cost=cost,
        rewards=rewards,
        duplicates=duplicates,
        skip_bad=skip_bad,
        allow_leak=allow_leak,
        device=device,
        progress=progress,
        **options,
    )
    with new_folder(out, overwrite) as draft:
        pool = _train_members(planned, draft, progress)
        progress(Step("Fusing and reporting", 0, 1))
        outcome = _finish(planned, pool, draft, title or f"Model report: {out.resolve().name}")
        progress(Step("Fusing and reporting", 1, 1))
    return outcome.result(out)


def _train_members(plan: Plan, root: Path, progress: Progress) -> _Pool:
    labels, names, layout = plan.dataset.labels, list(plan.recipe.members), Layout(root)
    shape, test_rows = (len(names), len(labels.classes)), plan.split.rows("test")
    everything = Stack(labels, names, [np.empty((len(labels), *shape))])
    test = Stack(labels.take(test_rows), names, [np.empty((len(test_rows), *shape)) for _ in plan.folds])
    entries, histories, ways = {}, defaultdict(list), []
    for trained in train_pool(plan.recipe, plan.dataset, plan.folds, test_rows, plan.runtime, progress):
        name, at = trained.member, names.index(trained.member)
        entries[name] = save_network(root, trained, plan.recipe.members[name], len(plan.folds))
        ways.append(trained.backbone.spec.preprocessing)
        histories[name].append(trained.course.history)
        everything.folds[0][plan.folds[trained.fold].held_out, at] = trained.held_out
        test.folds[trained.fold][:, at] = trained.test
        if len(test_rows):
            test.table(at, trained.fold).write(layout.test(name, trained.fold))
    held_out = everything.take(np.flatnonzero(_held_by(plan)))
    for at, name in enumerate(names):
        held_out.table(at).write(layout.held_out(name))
    return _Pool(entries, histories, list(dict.fromkeys(ways)), held_out, test if len(test_rows) else None)


def _finish(plan: Plan, pool: _Pool, root: Path, title: str) -> Outcome:
    outcome = fuse_and_score(root, pool.held_out, pool.test, _task(plan))
    manifest = Manifest(
        classes=plan.dataset.labels.classes,
        members=pool.entries,
        fusion=outcome.fused.fusion,
        costs=plan.costs,
        precision="auto" if plan.runtime.bfloat16 else "float32",
        recipe=plan.to_dict(),
        libraries={name: version(name) for name in _LIBRARIES},
    )
    write_manifest(root, manifest)
    plan.split.write(root / "split.csv")
    write_seen(root, Seen(plan.split, _held_by(plan), plan.dataset.contents))
    if plan.dataset.skipped:
        write_table(root / "skipped.csv", ("image", "cause"), plan.dataset.skipped.items())
    files = dict(zip(plan.dataset.labels.ids, plan.dataset.paths, strict=True))
    training = Training(plan.split, plan.to_dict(), pool.histories, pool.preprocessings)
    write_report(Layout(root).report, Report(title, outcome.parts, plan.notes, files, outcome.fused, training))
    return outcome


def _held_by(plan: Plan) -> Ints:
    held_by = np.zeros(len(plan.dataset.labels), dtype=int)
    for number, fold in enumerate(plan.folds, 1):
        held_by[fold.held_out] = number
    return held_by


def _task(plan: Plan) -> Task:
    members, k = list(plan.recipe.members.values()), len(plan.folds)
    rows = f"training and validation image, in {k} folds," if k > 1 else "validation image"
    method = f"Each {rows} was predicted by networks that did not train on it, and by a fusion fitted without it."
    if any(map(watches_held_out, members)):
        method += " These images did choose epochs or settings, so their figures are somewhat hopeful."
    title = "Cross-validation" if k > 1 else "Validation"
    return Task(plan.costs, plan.recipe.run.rule, plan.split.counts("train"), members[0].malignant, title, method)
