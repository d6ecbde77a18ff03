"""``dermtail train --dry-run``: everything that is settled, and checked, before any network is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dermtail.data.dataset import Dataset, load_dataset
from dermtail.data.label_tables import Columns
from dermtail.data.predictions import check_class_names
from dermtail.data.split import Fold, Split, load_split, make_split
from dermtail.files import StrPath, as_paths
from dermtail.fusion.costs import Costs, load_costs
from dermtail.fusion.rules import check_rule
from dermtail.networks.runtime import Runtime, choose_runtime
from dermtail.notes import Notes
from dermtail.training.pool import for_classes
from dermtail.training.recipe import Recipe, load_recipe


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    dataset: Dataset
    split: Split
    folds: list[Fold]
    costs: Costs
    runtime: Runtime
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
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    allow_leak: bool = False,
    device: str = "auto",
) -> Plan:
    """What ``train`` would do with these arguments. Nothing is decoded, downloaded or written."""
    notes = Notes()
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
    costs = load_costs(run.cost if cost is None and rewards is None else cost, classes, notes, rewards)
    check_rule(run.rule, costs)
    chosen = for_classes(chosen, classes, notes).with_cost(costs.name)
    notes.remark(
        f"{len(dataset.labels):,} images, {len(classes)} classes. Members: {len(chosen.members)}; "
        f"folds: {len(folds)}; device: {runtime}."
    )
    return Plan(chosen, dataset, parts, folds, costs, runtime, notes)
