"""``dermtail adapt``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.adaptation.limits import note_limits
from dermtail.adaptation.local_cases import local_cancers, local_images, local_tables, seen_with
from dermtail.adaptation.selection import Crossed, choose_way
from dermtail.adaptation.ways import Clinic
from dermtail.data.collection import ImageSet, LabelInputs, open_images
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.foreign import note_foreign
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import IMAGE_SUFFIXES, among
from dermtail.data.preparation import DataOptions
from dermtail.data.split import PARTS, Split
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.adaptation import Choice, CurvePoint, WayTrial
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.differences import Differences, differences
from dermtail.evaluation.plain import plain, side_by_side
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.costs import CANCER_FIRST, MACRO_F1, Costs, load_objective
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.model.calibration import calibrations_of
from dermtail.model.destination import Destination
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import BEFORE, REPORT, SKIPPED, SPLIT, VAL, pattern_table, records_of
from dermtail.model.manifest import AdaptationRecord
from dermtail.model.model import ModelInput, folder_of
from dermtail.model.policy import Policy, under
from dermtail.pipeline.pool import Content, Pool, Skipped, member_tables, networks_of
from dermtail.predictions.members import MemberInputs, as_members
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent
from dermtail.report import answers, notebook
from dermtail.report.content import ComparisonReport, Part

_BEFORE = "The original model had seen none of these {per}s."
_AFTER = (
    "Each local {per} was predicted by an adaptation that was fitted without its {unit}, on four fifths of them. The "
    "same folds chose the way of adapting, and share one prevalence, so the figures after it are slightly optimistic."
)


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` did.

    Attributes:
        model: The new model folder.
        way: `"unchanged"`, `"recalibrated"` or `"tuned"`.
        reason: A sentence on why that way was chosen.
        before: The original model's scores on the local cases.
        after: The new model's scores on the same cases, in cross-validation.
        differences: After less before, with paired intervals. The figures have the names that they have in `Scores`.
        trials: Each way's figures.
        learning_curve: The most flexible way's figures with fewer labels.
        outlook: A sentence on whether more labels would help.
        added: The classes that the original lacked.
    """

    model: Path
    way: str
    reason: str
    before: Scores
    after: Scores
    differences: Differences
    trials: Sequence[WayTrial]
    learning_curve: Sequence[CurvePoint]
    outlook: str
    added: Sequence[str]

    @property
    def report(self) -> Path:
        """The HTML report that may be shared. The one in `records` also shows the missed cancers' pictures."""
        return self.model / REPORT

    @property
    def records(self) -> Path:
        """The folder beside the model that holds each case's id, label and predictions. It is not for sharing."""
        return records_of(self.model)

    def to_frame(self) -> pd.DataFrame:
        """Give the figures `before` and `after`, and their `difference`, each with its `value`, `low` and `high`."""
        return side_by_side({"before": self.before, "after": self.after, "difference": self.differences})

    def __repr__(self) -> str:
        return f"<Adaptation: {self.model}, {self.way}, after {self.after!r}>"

    def _repr_html_(self) -> str:
        tables = notebook.side_by_side({"Before": self.before, "After": self.after}, {"After": self.differences})
        said = answers.of_adaptation(self.before, self.after, self.differences, self.reason, self.outlook)
        return notebook.html(*said, *tables, f"The report is {self.records / REPORT}")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        scores = {
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "differences": plain(self.differences),
        }
        tables = {"trials": list(map(plain, self.trials)), "learning_curve": list(map(plain, self.learning_curve))}
        return (
            vars(self)
            | {"model": str(self.model), "records": str(self.records), "added": list(self.added)}
            | scores
            | tables
        )


@notes.gathering()
def adapt(
    model: ModelInput,
    images: ImageSet | MemberInputs,
    labels: LabelInputs = (),
    *,
    out: StrPath,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: Sequence[str] = (),
    refer: float | None = None,
    min_sensitivity: Mapping[str, float] | None = None,
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Adaptation:
    """Fit a model to a clinic's labelled images, and write it as a new model with its report.

    Args:
        model: The model to start from, loaded or as its folder. It is never changed.
        images: The local images, as for `train`. For a model fused from tables, its members' tables of the local cases.
        labels: One or more label tables, as paths or data frames. Without any, `images` holds one folder for each
            class.
        out: The new model folder.
        cost: Costs to decide by in place of the model's own: a name, as for `train`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        refer: The share of all cancers to be referred, by a stored threshold. The default is the original's.
        min_sensitivity: Floors for the model to store: the least share to find of some classes, as in `{"MEL": 0.9}`.
        malignant: The classes that are cancers, in place of the model's own list.
        duplicates: An audit's folder, or its `pairs.csv`. Each confirmed pair stays in one fold.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The scores before and after, their paired differences, and the way of adapting that was chosen.

    Raises:
        DermtailError: There are fewer than 10 new lesions or only one class, the classes don't match the model's, the
            model is not calibrated, or `out` is taken.

    Example:
        ```python
        adapted = dermtail.adapt("model", "local-images", "local.csv", out="local-model")
        print(adapted.way, adapted.differences.balanced_accuracy)
        ```
    """
    original, reading = folder_of(model, device, precision), Reading(**options)
    destination = Destination(Path(out), overwrite)
    destination.check(apart_from=[original])
    if original.manifest.fusion.calibration is None:
        raise DermtailError(
            f"Adapting needs calibrated probabilities, and the rule of {original.path} is "
            f"'{original.manifest.fusion.rule}'. Fuse its members again with `dermtail fuse --rule auto`."
        )
    if original.manifest.tables:
        data = DataOptions(None, as_tables(cast(TableInputs, labels), "labels"), reading, duplicates, skip_bad)
        dataset, members = local_tables(original, as_members(cast(MemberInputs, images)), data, malignant)
    else:
        opened = open_images(_one_set(cast(ImageSet, images)), labels, reading, unnamed="local row")
        data = DataOptions(*opened, reading, duplicates, skip_bad)
        dataset = local_images(original, data, progress, malignant)
    classes = dataset.labels.classes
    costs = _costs(original, classes, cost, rewards, data)
    every = local_cancers(original, dataset.labels, malignant)
    cancers, old = tuple(name for name in classes if name in every), original.manifest
    if refer is None and old.referral and cancers:
        refer = old.referral.target
    policy = Policy(refer, old.floors if min_sensitivity is None else min_sensitivity)
    policy.check(classes, cancers)
    note_foreign(dataset.labels, every)
    note_limits(dataset, original.manifest, costs)
    if original.manifest.tables:
        clinic = Clinic(dataset, original.manifest.all_patterns(), [members], None)
    else:
        from dermtail.adaptation.heads import LocalHeads  # A model fused from tables needs no torch.

        heads = LocalHeads(original, dataset, progress)
        if not heads.class_means:
            notes.remark(
                "This model keeps no class means, so tuning corrects less for the camera, and gains a little less.",
                public=True,
            )
        clinic = Clinic(dataset, original.manifest.all_patterns(), heads.unchanged, heads)
    choice, crossed = choose_way(clinic, progress)
    progress(Step("Writing the model", 0, 1))
    pool = _adapted_pool(original, choice, crossed, costs.with_cancers(cancers), policy, reading.class_map)
    report = replace(cast(ComparisonReport, pool.report), title=f"Adaptation report: {Path(out).resolve().name}")
    replace(pool, report=report).save(destination)
    progress(Step("Writing the model", 1, 1))
    before, after = (part.scores for part in report.parts.values())
    return Adaptation(
        Path(out),
        choice.way,
        choice.reason,
        before,
        after,
        report.differences["After"],
        choice.trials,
        choice.curve,
        choice.outlook,
        classes[len(original.classes) :],
    )


def _one_set(images: ImageSet) -> ImageSet:
    """The command line gives a list, since a model fused from tables takes several."""
    if not isinstance(images, list | tuple) or not all(isinstance(each, str | Path) for each in images):
        return images
    if len(images) == 1:
        return str(images[0])
    if not images or not all(str(each).lower().endswith(IMAGE_SUFFIXES) for each in images):
        raise DermtailError("Give one folder of local images, or a SOURCES.toml that lists several.")
    return images


def _costs(
    original: ModelFolder,
    classes: tuple[str, ...],
    cost: TableInput | None,
    rewards: TableInput | None,
    data: DataOptions,
) -> Costs:
    own, added = original.manifest.costs, classes[len(original.classes) :]
    if cost is None and rewards is None:
        if not added:
            return own
        if own.name not in (CANCER_FIRST, "balanced", "accuracy", MACRO_F1):
            raise DermtailError(
                f"The model's costs '{own.name}' don't price {listing(added)}. Give new ones with --cost."
            )
        cost = own.name
    return load_objective(cost, classes, rewards, data.reading.encodings)


def _adapted_pool(
    original: ModelFolder, choice: Choice, crossed: Crossed, costs: Costs, policy: Policy, class_map: ClassMap
) -> Pool:
    """The original's networks, with the clinic's fusions, validation cases, checks and any tuned heads."""
    clinic, old, cancers = crossed.clinic, original.manifest, costs.cancers
    dataset, labels = clinic.dataset, clinic.labels
    adapted = clinic.adapt(choice.way, np.arange(len(labels)))
    probabilities, mix = clinic.before()
    earlier = costs
    if costs.name == MACRO_F1:  # Each model has the table that is tuned for its own probabilities.
        if costs != old.costs:
            earlier = macro_f1_costs(labels.classes, probabilities, mix)
        costs = macro_f1_costs(labels.classes, crossed.balanced().probabilities, adapted.mix)
    earlier, costs = earlier.with_cancers(cancers), costs.with_cancers(cancers)
    after = crossed.predictions(costs)
    assert after is not None
    rule = policy.fitted(DecisionRule(costs, adapted.mix), CalibrationSet(labels, after.probabilities))
    counts = dict(zip(labels.classes, labels.counts().tolist(), strict=True))
    changes = {
        "classes": labels.classes,
        "fusion": adapted.patterns[0].fusion,
        "patterns": tuple(adapted.patterns) if old.patterns else (),
        "costs": costs,
        "referral": rule.referral,
        "floors": dict(policy.floors),
        "malignant": cancers,
        "sources": {},
        "adaptation": AdaptationRecord(choice.way, choice.reason, counts),
        "parents": (original.as_parent,),
        # A table of a member has the model's own names, which must stay as they are.
        "class_map": old.class_map
        | {k: new for k, new in class_map.renames.items() if not any(among([k], old.classes))},
    }
    if adapted.tuning:
        changes["members"] = {
            name: entry.model_copy(update={"corrected": True, "added": entry.added + clinic.added})
            for name, entry in old.members.items()
        }
    manifest = old.model_copy(update=changes)
    found = {pattern_table(at): crossed.predictions(costs, at) for at in range(len(old.patterns))}
    tables = {k: replace(each, per=labels.per) for k, each in {VAL: under(rule, after), **found}.items() if each}
    own = DecisionRule(earlier, mix, referral=old.referral if rule.referral else None)
    if old.floors:
        known = original.held_out(ClassMap())
        padded = np.pad(known.probabilities, ((0, 0), (0, clinic.added)))
        own = own.with_floors(CalibrationSet(replace(known.labels, classes=labels.classes), padded), old.floors)
    before = replace(own.tabulate(labels.ids, probabilities), per=labels.per)
    networks = {**networks_of(original), **(clinic.heads.files(adapted.tuning) if clinic.heads else {})}

    def scored(table: Predictions, method: str) -> Part:
        cases = replace(make_cases(labels, table, costs), threshold_set_here=table is not before)
        method = method.format(per=labels.per, unit=labels.unit)
        return Part(f"Local {labels.per}s", method, cases, score(cases, labels.counts(), cancers))

    parts = {"Before": scored(before, _BEFORE), "After": scored(tables[VAL], _AFTER)}
    gains = {"After": differences(parts["Before"].cases, parts["After"].cases, labels.counts(), cancers)}
    pictures = dataset.images if dataset.inputs.kind.has_pixels else ()
    files = {labels.ids[row]: image for row, image in zip(dataset.inputs.owners, pictures, strict=False)}
    split, members = Split(labels, np.full(len(labels), PARTS.index("val"))), crossed.members()
    for at, entry in enumerate(old.members.values()):
        members[~dataset.inputs.present()[entry.input], at] = np.nan
    records: dict[Path, Content] = {**tables, BEFORE: before, SPLIT: dataset.by_image(split)}
    return Pool(
        manifest,
        networks,
        seen_with(original.seen, dataset, crossed.numbers()),
        calibrations_of(labels, tables),
        {
            **records,
            **member_tables(manifest, Stack(labels, manifest.member_keys(), [members]), None),
            **({SKIPPED: Skipped(dataset.skipped)} if dataset.skipped else {}),
        },
        ComparisonReport(parts, gains, notes.current(), files, split, choice),
        original.digests,
    )
