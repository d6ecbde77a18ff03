"""``dermtail train --dry-run``: everything that is settled, and checked, before any network is built."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.collection import ImageSet, LabelInputs, open_images
from dermtail.data.dataset import Dataset
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import as_names
from dermtail.data.preparation import DataOptions, case_columns, load_and_split, remark_on_unused_modalities
from dermtail.data.sources.mixes import check_comparable, source_counts
from dermtail.data.split import Fold, Split
from dermtail.data.tables.frames import TableInput, frame_html
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.fusion.costs import Costs, load_objective
from dermtail.fusion.rules import check_rule
from dermtail.model.folder import ModelFolder
from dermtail.model.manifest import Parent
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.policy import Policy
from dermtail.notes import Notes
from dermtail.pipeline.forecast import MemberMemory, check_backbones, forecast_memory
from dermtail.pipeline.parents import models_as_backbones, refuse_seen_cases
from dermtail.pipeline.teacher import Teacher
from dermtail.predictions.table import check_class_names
from dermtail.progress import Progress, silent
from dermtail.training.execution.launcher import Launcher, launch
from dermtail.training.member_inputs import for_inputs, settings_for_embeddings, with_enough_steps
from dermtail.training.recipe import Recipe, for_classes, load_recipe
from dermtail.training.sampling import surplus
from dermtail.training.settings import RunSettings

_SMALL_DATA_FOLDS = 5
_BLIND = {"keep": "last", "patience": 0, "switch_patience": 0}


@dataclass(frozen=True)
class Plan:
    """What `train` would do.

    Attributes:
        recipe: The resolved recipe. Its `members` maps each member's name to its keys.
        dataset: The images and labels that are usable.
        split: The training, validation and test sets.
        folds: For each fold, the rows to `train` on and the rows `held_out`.
        costs: The table of costs that the decisions will follow.
        notes: The `warnings` and `remarks` so far.
        hold_out: The sources that form the test set.
        memory: For each fine-tuned member, the bytes that it `needs`, and those that it `takes` here with any saving.
        class_map: The classes that were renamed or dropped.
        policy: The share of the cancers to `refer`, and any `floors`.
        teacher: Any model that is distilled.
        bases: The models whose backbones the members start from.
    """

    recipe: Recipe
    dataset: Dataset
    split: Split
    folds: list[Fold]
    costs: Costs
    notes: Notes
    hold_out: Sequence[str] = ()
    memory: Mapping[str, MemberMemory] = field(default_factory=dict)
    class_map: ClassMap = field(default_factory=ClassMap)
    policy: Policy = field(default_factory=Policy)
    teacher: Teacher | None = None
    bases: Sequence[ModelFolder] = ()

    def parents(self) -> tuple[Parent, ...]:
        """The teacher and the `bases`, as the model records them."""
        taught = [replace(self.teacher.model.as_parent, role="distilled")] if self.teacher else []
        return (*taught, *(replace(each.as_parent, role="trained on the backbone") for each in self.bases))

    def inherited(self) -> frozenset[str]:
        """The digests of all that the parents have seen."""
        return frozenset().union(*(each.digests for each in self.parent_models()))

    def parent_models(self) -> list[ModelFolder]:
        """The `bases` and the teacher."""
        return [*self.bases, *([self.teacher.model] if self.teacher else [])]

    @property
    def malignant(self) -> tuple[str, ...]:
        """The classes that count as cancers."""
        return self.dataset.labels.cancers(next(iter(self.recipe.members.values())).malignant)

    def held_by(self) -> Ints:
        """For each case, the fold that holds it out, from 1, or 0 if none does."""
        held_by = np.zeros(len(self.dataset.labels), dtype=int)
        for number, fold in enumerate(self.folds, 1):
            held_by[fold.held_out] = number
        return held_by

    def source_counts(self) -> dict[str, dict[str, int]]:
        """The cases of each class that each source gives to the training and the calibration."""
        return source_counts(self.dataset.labels.take(self.split.rows("train", "val")))

    def __repr__(self) -> str:
        return f"<Plan: {len(self.recipe.members)} members, {len(self.folds)} folds, {self.split!r}>"

    def _repr_html_(self) -> str:
        members = pd.DataFrame(self.to_dict()["members"]).T.rename_axis("member").reset_index()
        shown = members[["member", "backbone", "frozen", "size", "views", "method", "epochs"]]
        return frame_html(shown, *self.notes.warnings, *self.notes.remarks)

    def to_dict(self) -> dict[str, Any]:
        """What ``--dry-run --json`` prints: the resolved recipe, with each member's keys under ``members``."""
        memory = {name: asdict(each) for name, each in self.memory.items()}
        return self.recipe.to_dict() | ({"memory": memory} if memory else {})


@dataclass(frozen=True)
class PlanOptions:
    """What ``train`` and ``plan`` are asked, apart from where to run and to write."""

    data: DataOptions
    recipe: StrPath | None
    settings: Mapping[str, Any]
    split: TableInput | None
    allow_leak: bool
    cost: TableInput | None
    rewards: TableInput | None
    hold_out: Sequence[str] = ()
    policy: Policy = field(default_factory=Policy)
    teacher: ModelInput | None = None


@notes.gathering()
def plan(
    images: ImageSet,
    labels: LabelInputs = (),
    *,
    per: str = "image",
    modality: str | None = None,
    metadata: str | Sequence[str] = (),
    split: TableInput | None = None,
    hold_out: str | Sequence[str] = (),
    recipe: StrPath | None = None,
    teacher: ModelInput | None = None,
    settings: Mapping[str, Any] | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: Sequence[str] = (),
    refer: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    allow_leak: bool = False,
    device: str = "auto",
    ray: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Plan:
    """Check what `train` would do with these arguments, and train nothing. This is `train --dry-run`.

    Every image and backbone is checked. No weights are downloaded.

    Args:
        images: The folder of images, a `SOURCES.toml`, a table of embeddings, or images in memory.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        per: What one row is: an `"image"`, or a `"lesion"` with all its images.
        modality: The column that gives each image's kind, such as dermoscopic or close-up.
        metadata: The columns that are inputs beside the images, such as `["age", "sex"]`.
        split: A table with the columns `image` and `split`. By default a new split is made, by patient or lesion.
        hold_out: The sources of a `SOURCES.toml` that form the whole test set.
        recipe: A recipe's name, or a TOML file. The default is `"best"` on an accelerator, and `"quick"` without one or
            for embeddings.
        teacher: A model to distil, which was trained on the same images and labels. The members learn its
            probabilities, on its own split and folds. The default recipe is then `"student"`.
        settings: Recipe keys to change, such as `{"epochs": 5}`. This is `--set`.
        cost: What each mistake costs: `"balanced"`, `"accuracy"`, `"macro-f1"`, `"csaf-a"`, `"csaf-b"`, or a table. The
            default is `"cancer-first"`, unless a recipe names another.
        rewards: In place of `cost`, a table in which higher is better.
        refer: The share of all cancers to be referred, by a threshold that the model stores. The default is 0.95.
        min_sensitivity: Floors for the model to store: the least share to find of some classes, as in `{"MEL": 0.9}`.
        malignant: The classes that are cancers. By default they are known by their names.
        duplicates: An audit's folder or `pairs.csv`, to add or overrule near-duplicates; `"none"` skips the search.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        allow_leak: Accept a `split` that has a patient, a lesion or copies on two sides.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        ray: The address of a Ray cluster to train on, such as `"auto"`.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The resolved recipe, the split, and the memory that each fine-tuned member needs.

    Raises:
        DermtailError: An image, a table, a backbone or a setting is unusable, or the split leaks.
    """
    reading = Reading(**options)
    columns = case_columns(per, modality, metadata, reading)
    data = DataOptions(*open_images(images, labels, reading), reading, duplicates, skip_bad, columns)
    policy = Policy(refer, min_sensitivity or {})
    asked = PlanOptions(
        data,
        recipe,
        overrides(settings, malignant),
        split,
        allow_leak,
        cost,
        rewards,
        as_names(hold_out),
        policy,
        teacher,
    )
    with launch(device, ray) if ray else nullcontext(Launcher(device)) as launcher:
        planned = make_plan(asked, launcher, progress)
    check_backbones(planned.recipe)
    # A worker's card is not known from here, so its need is given in float32, and with no saving.
    runtime = launcher.runtime("float32" if ray else planned.recipe.run.precision)
    room = math.inf if ray else runtime.free_memory()
    return replace(planned, memory=forecast_memory(planned.recipe, len(planned.folds[0].train), runtime, room))


def make_plan(asked: PlanOptions, launcher: Launcher, progress: Progress) -> Plan:
    teacher = None if asked.teacher is None else Teacher(folder_of(asked.teacher, launcher.device))
    named = asked.recipe or ("student" if teacher else None)
    if has_embeddings := asked.data.has_embeddings:
        recipe = load_recipe(named or "quick", settings_for_embeddings(asked.settings))
    else:
        recipe = load_recipe(named or default_recipe(launcher), asked.settings)
    if teacher:
        recipe = teacher.for_students(recipe, asked.settings, has_split=asked.split is not None)
    run, bases = recipe.run, models_as_backbones(recipe)
    place = launcher.describe(run.precision)
    splitting = replace(run.split_options(asked.split, asked.allow_leak), hold_out=asked.hold_out)
    if teacher and not asked.hold_out:
        splitting = replace(splitting, file=teacher.seen.split.to_frame())
    elif asked.split is None and not asked.hold_out and not _insists_on_test(run):
        splitting = replace(splitting, fallback_folds=run.folds if run.folds > 1 else _SMALL_DATA_FOLDS)
    dataset, split = load_and_split(asked.data, splitting, progress)
    remark_on_unused_modalities(asked.data)
    classes = dataset.labels.classes
    check_class_names(classes)
    if splitting.fallback_folds and not len(split.rows("val", "test")):
        recipe = _cross_validated(recipe, splitting.fallback_folds, set(asked.settings))
    if teacher:
        split, folds = teacher.split_and_folds(dataset)
    else:
        folds = split.folds(recipe.run.folds, run.split_by == "image" and asked.split is None, run.split_seed)
    refuse_seen_cases(bases, dataset, asked.allow_leak, progress)
    if run.source_mix == "own":
        check_comparable(dataset.labels.take(split.rows("train", "val")))
    cost = run.cost if asked.cost is None and asked.rewards is None else asked.cost
    costs = load_objective(cost, classes, asked.rewards, asked.data.reading.encodings)
    check_rule(run.rule, costs)
    recipe = for_inputs(for_classes(recipe, classes), dataset, folds).with_cost(costs.name)
    if teacher:
        teacher.check_views(recipe.members)
    if has_embeddings:
        notes.warn(
            "The images are known only by their embeddings. The scores hold only if the network that made those never "
            "trained on these lesions' labels. Of the copies of an image, only exact ones can be noticed.",
            public=True,
        )
        if "epochs" not in asked.settings:
            recipe = with_enough_steps(recipe, len(folds[0].train))
    remark_on_caps(recipe, split)
    size = f"{len(dataset.images):,} images"
    if dataset.labels.per == "lesion":
        size += f" of {len(dataset.labels):,} lesions"
    notes.remark(
        f"{size}, {len(classes)} classes. Members: {len(recipe.members)}; folds: {len(folds)}; device: {place}.",
        public=True,
    )
    class_map = asked.data.reading.class_map
    planned = Plan(recipe, dataset, split, folds, costs, notes.current(), asked.hold_out, {}, class_map, asked.policy)
    asked.policy.check(classes, planned.malignant)
    return replace(planned, teacher=teacher, bases=bases)


def overrides(settings: Mapping[str, Any] | None, malignant: Sequence[str]) -> dict[str, Any]:
    """``malignant`` is short for the recipe key of that name."""
    if not malignant:
        return dict(settings or {})
    if "malignant" in (settings or {}):
        raise DermtailError("The cancers are given twice. Keep --malignant, and leave out --set malignant.")
    return {**(settings or {}), "malignant": as_names(malignant)}


def default_recipe(launcher: Launcher) -> str:
    accelerated = launcher.accelerated
    recipe = "best" if accelerated else "quick"
    notes.remark(
        f"The recipe is '{recipe}', the default {'on' if accelerated else 'without'} an accelerator.", public=True
    )
    return recipe


def remark_on_caps(recipe: Recipe, split: Split) -> None:
    if caps := {m.negatives_per_positive for m in recipe.members.values() if surplus(m, split.counts("train"))}:
        notes.remark(
            f"A capped network trains on {listing(sorted(caps))} images of the common class for each rare one, "
            "drawn at random. Calibration and scores use them all. --set negatives_per_positive=0 lifts the cap.",
            public=True,
        )


def _insists_on_test(run: RunSettings) -> bool:
    return "split_shares" in run.model_fields_set or ("folds" in run.model_fields_set and run.folds == 1)


def _cross_validated(recipe: Recipe, folds: int, overridden: set[str]) -> Recipe:
    """Folds in place of a test set. The validation rows then give the only figures, so they choose nothing."""
    run = recipe.run.model_copy(update={"folds": folds, "split_shares": (1.0, 0.0, 0.0)})
    blind = {key: value for key, value in _BLIND.items() if key not in overridden}
    members = {name: member.model_copy(update=blind) for name, member in recipe.members.items()}
    return replace(recipe, run=run, members=members)
