"""``dermtail train --dry-run``: everything that is settled, and checked, before any network is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from dermtail.data.dataset import Dataset, load_dataset
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.pairs import tie_pairs
from dermtail.data.split import MERGE_OR_DROP, Fold, Split, load_split, make_split, review
from dermtail.errors import listing
from dermtail.files import StrPath, as_paths
from dermtail.fusion.costs import Costs, load_costs
from dermtail.fusion.rules import check_rule
from dermtail.notes import Notes
from dermtail.predictions.table import check_class_names
from dermtail.progress import Progress, silent
from dermtail.training.execution.launcher import Launcher
from dermtail.training.recipe import Recipe, for_classes, load_recipe
from dermtail.training.sampling import surplus
from dermtail.training.settings import RunSettings

_SMALL_DATA_FOLDS = 5
_BLIND = {"keep": "last", "patience": 0, "switch_patience": 0}


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    dataset: Dataset
    split: Split
    folds: list[Fold]
    costs: Costs
    notes: Notes

    def to_dict(self) -> dict[str, Any]:
        """What ``--dry-run --json`` prints: the resolved recipe, with each member's keys under ``members``."""
        return self.recipe.to_dict()


def plan(
    images: StrPath,
    labels: StrPath | Sequence[StrPath] = (),
    *,
    split: StrPath | None = None,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    cost: StrPath | None = None,
    rewards: StrPath | None = None,
    duplicates: StrPath | None = None,
    skip_bad: bool = False,
    allow_leak: bool = False,
    device: str | Launcher = "auto",
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Plan:
    """What ``train`` would do with these arguments. Every image is checked; nothing is downloaded or trained."""
    notes, launcher = Notes(), Launcher(device) if isinstance(device, str) else device
    chosen = load_recipe(default_recipe(launcher, notes) if recipe is None else recipe, settings)
    run, reading = chosen.run, Reading(**options)
    place, by_image = launcher.describe(run.precision), run.split_by == "image"
    dataset = load_dataset(Path(images), as_paths(labels), reading, run.split_by, skip_bad, notes, progress)
    if duplicates is not None:
        dataset = replace(dataset, labels=tie_pairs(dataset.labels, Path(duplicates), reading.encodings, notes))
    classes = dataset.labels.classes
    check_class_names(classes)
    if split is None:
        parts = make_split(dataset.labels, by_image, run.split_seed, run.split_shares)
        if parts.barely_tested() and not _insists_on_test(run):
            chosen, parts = _cross_validated(chosen, set(settings or ()), parts, notes)
    else:
        parts = load_split(split, dataset.labels, allow_leak, notes, reading.encodings)
    review(parts, notes)
    folds = parts.folds(chosen.run.folds, by_image and split is None, run.split_seed)
    costs = load_costs(
        run.cost if cost is None and rewards is None else cost, classes, notes, rewards, reading.encodings
    )
    check_rule(run.rule, costs)
    chosen = for_classes(chosen, classes, notes).with_cost(costs.name)
    remark_on_caps(chosen, parts, notes)
    notes.remark(
        f"{len(dataset.labels):,} images, {len(classes)} classes. Members: {len(chosen.members)}; "
        f"folds: {len(folds)}; device: {place}."
    )
    return Plan(chosen, dataset, parts, folds, costs, notes)


def default_recipe(launcher: Launcher, notes: Notes) -> str:
    accelerated = launcher.accelerated
    recipe = "standard" if accelerated else "quick"
    notes.remark(f"The recipe is '{recipe}', the default {'on' if accelerated else 'without'} an accelerator.")
    return recipe


def remark_on_caps(recipe: Recipe, split: Split, notes: Notes) -> None:
    if caps := {m.negatives_per_positive for m in recipe.members.values() if surplus(m, split.counts("train"))}:
        notes.remark(
            f"A capped network trains on {listing(sorted(caps))} images of the common class for each rare one, "
            "drawn at random. Calibration and scores use them all. --set negatives_per_positive=0 lifts the cap."
        )


def _insists_on_test(run: RunSettings) -> bool:
    return "split_shares" in run.model_fields_set or ("folds" in run.model_fields_set and run.folds == 1)


def _cross_validated(recipe: Recipe, overridden: set[str], split: Split, notes: Notes) -> tuple[Recipe, Split]:
    """No test part, and folds in its place. The held-out rows then give the only figures, so they choose nothing."""
    folds = recipe.run.folds if recipe.run.folds > 1 else _SMALL_DATA_FOLDS
    notes.warn(
        f"A test part would have at most one {split.labels.unit} of {listing(split.barely_tested())}, so every "
        f"image is scored by {folds}-fold cross-validation instead. {MERGE_OR_DROP} "
        "--set split_shares=0.8,0.1,0.1 keeps the test part."
    )
    run = recipe.run.model_copy(update={"folds": folds, "split_shares": (1.0, 0.0, 0.0)})
    blind = {key: value for key, value in _BLIND.items() if key not in overridden}
    members = {name: member.model_copy(update=blind) for name, member in recipe.members.items()}
    return replace(recipe, run=run, members=members), replace(split, parts=0 * split.parts)
