"""``dermtail study sources``: a recipe is trained on each source and on all, and each model is scored on each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.preparation import DataOptions
from dermtail.data.sources.mixes import check_comparable
from dermtail.data.split import Fold
from dermtail.data.tables.frames import TableInput, frame_html
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.differences import headline_differences
from dermtail.evaluation.scores import score
from dermtail.files import StrPath
from dermtail.fusion.costs import error_costs
from dermtail.fusion.pattern_fits import fit_patterns
from dermtail.pipeline.plan import Plan, PlanOptions, make_plan, overrides
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent
from dermtail.report.source_study import FILES, Entry, SourcePage, as_frame, write_source_study
from dermtail.studies.runs import StudyFolder, StudyStore, open_study, records_of
from dermtail.training.execution.records import data_record, digest, member_record
from dermtail.training.execution.tasks import TrainingTask, tasks_for
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import watches_held_out
from dermtail.training.sampling import class_shares
from dermtail.training.settings import MemberSettings

_LEAST_HELD_OUT = 5
_OWN_KEYS = {
    "source_mix": "Its table has a row for each value.",
    **dict.fromkeys(("cost", "rule"), "It scores balanced accuracy, after calibration."),
}


@dataclass(frozen=True)
class Arm:
    """One row of the study's table. ``key`` names its files."""

    key: str
    title: str
    sources: tuple[str, ...]
    source_mix: str = "own"


def arms_for(sources: Sequence[str]) -> list[Arm]:
    """Each source alone, all but each, and all together with and without the adjustment for each one's prevalence."""
    arms = [Arm(f"only-{name}", name, (name,)) for name in sources]
    if len(sources) > 2:
        for name in sources:
            arms.append(Arm(f"without-{name}", f"All but {name}", tuple(each for each in sources if each != name)))
    pooled = Arm("all-pooled", "All, as one data set", tuple(sources), "pooled")
    return [*arms, pooled, Arm("all", "All, each by its own prevalence", tuple(sources))]


@dataclass(frozen=True)
class ArmModel:
    """``labels`` has every row, but only the classes that the arm can learn, and true classes only in its ``folds``.

    ``others`` are the other rows that are scored.
    """

    arm: Arm
    labels: Labels
    folds: Sequence[Fold]
    others: Ints
    members: Mapping[str, MemberSettings]

    def tasks(self, plan: Plan, store: StudyStore) -> list[TrainingTask]:
        run = plan.recipe.run.model_copy(update={"source_mix": self.arm.source_mix})
        return tasks_for(self.members, run, replace(plan.dataset, labels=self.labels), self.folds, self.others, store)

    def predict(self, plan: Plan, store: StudyStore) -> dict[str, Predictions]:
        """The validation rows of every source under ``val``, and the test set under ``test``, in all the classes.

        A validation row is predicted by the networks of its own fold, whether or not the arm trained on its source.
        """
        held_out, others = self._member_probabilities(store)
        own = np.sort(np.concatenate([fold.held_out for fold in self.folds]))
        labels, costs = self.labels.take(own), error_costs(self.labels.classes, balanced=True)
        stack = Stack(labels, list(self.members), [held_out[own]])
        (fit,) = fit_patterns(stack, costs, "auto", silent, self.arm.source_mix == "own")

        def fused(rows: Ints, folds: Sequence[Floats]) -> Predictions:
            return fit.pattern.fusion.predict([self.labels.ids[row] for row in rows.tolist()], folds, costs)

        held_by, val = plan.held_by()[self.others], fit.crossed(stack, costs)
        if len(at := np.flatnonzero(held_by)):
            foreign = fused(self.others[at], [others[held_by[at] - 1, at]])
            val = Predictions.join([val, foreign]).take(np.argsort(np.r_[own, self.others[at]]))
        tables = {"val": val}
        if len(at := np.flatnonzero(held_by == 0)):
            tables["test"] = fused(self.others[at], list(others[:, at]))
        return {part: _in_classes(table, plan.dataset.labels.classes) for part, table in tables.items()}

    def _member_probabilities(self, store: StudyStore) -> tuple[Floats, Floats]:
        """``[row, member, class]`` for the arm's validation rows, and ``[fold, other row, member, class]``."""
        shape = (len(self.members), len(self.labels.classes))
        held_out, others = np.empty((len(self.labels), *shape)), np.empty((len(self.folds), len(self.others), *shape))
        for at, name in enumerate(self.members):
            for number, fold in enumerate(self.folds):
                result = store.read(name, number)
                assert result is not None
                held_out[fold.held_out, at], others[number, :, at] = result.val, result.test
                if result.diverged:
                    notes.warn(divergence_warning(name))
        return held_out, others


def design_model(arm: Arm, plan: Plan) -> ArmModel | None:
    """``None``, with a warning, if the arm's sources can't train and calibrate a model."""
    try:
        return _designed(arm, plan)
    except DermtailError as error:
        notes.warn(f"The row '{arm.title}' is left out. {error}")
        return None


def _designed(arm: Arm, plan: Plan) -> ArmModel:
    labels = plan.dataset.labels
    assert labels.sources is not None
    own = np.isin(labels.sources, arm.sources)
    learned = np.all([labels.take(fold.train[own[fold.train]]).counts() > 0 for fold in plan.folds], axis=0)
    if learned.sum() < 2:
        raise DermtailError("It has training images of fewer than two classes.")
    own &= learned[labels.targets]
    folds = [Fold(fold.train[own[fold.train]], fold.held_out[own[fold.held_out]]) for fold in plan.folds]
    held_out = own & (plan.held_by() > 0)
    if len(np.unique(labels.groups[held_out])) < _LEAST_HELD_OUT or not all(len(fold.held_out) for fold in folds):
        raise DermtailError(f"It has too few validation {labels.unit}s to calibrate on.")
    classes = tuple(name for name, is_learned in zip(labels.classes, learned, strict=True) if is_learned)
    arm_labels = replace(labels, classes=classes, targets=np.where(own, learned.cumsum()[labels.targets] - 1, 0))
    if arm.source_mix == "own":
        check_comparable(arm_labels.take(np.flatnonzero(own)), advise=False)
    members = _members(arm, plan, classes)
    if unknown := [name for name in labels.classes if name not in classes]:
        notes.warn(
            f"The model '{arm.title}' has too few training images of {listing(unknown, 30)} to learn, or none, and "
            "misses every such image. To compare on the shared classes alone, leave the others out with --drop."
        )
    scored = np.r_[np.flatnonzero(plan.held_by()), plan.split.rows("test")]
    return ArmModel(arm, arm_labels, folds, np.setdiff1d(scored, np.flatnonzero(held_out)), members)


def _members(arm: Arm, plan: Plan, classes: tuple[str, ...]) -> dict[str, MemberSettings]:
    """The recipe's members whose class distribution these classes allow."""
    members = {}
    for name, member in plan.recipe.members.items():
        cancers = [each for each in malignant_classes(plan.dataset.labels.classes, member.malignant) if each in classes]
        own = member.model_copy(update={"malignant": tuple(cancers)})
        if member.distribution <= 2 or (cancers and class_shares(own, classes) is not None):
            members[f"{arm.key}/{name}"] = own
    if not members:
        raise DermtailError("The recipe's members need both malignant and benign classes.")
    return members


def _in_classes(table: Predictions, classes: tuple[str, ...]) -> Predictions:
    probabilities = np.zeros((len(table), len(classes)))
    probabilities[:, [classes.index(name) for name in table.classes]] = table.probabilities
    return replace(table, classes=classes, probabilities=probabilities)


@dataclass(frozen=True)
class SourceStudy:
    """The result of the study of sources.

    Attributes:
        entries: Each model's scores on each source, in each set.
        titles: The sets' titles.
        report: The HTML report.
    """

    entries: Sequence[Entry]
    titles: Mapping[str, str]
    report: Path

    @property
    def table(self) -> pd.DataFrame:
        """The main figures, as in ``table.csv``."""
        return as_frame(self.entries)

    def to_frame(self) -> pd.DataFrame:
        """Give `table`."""
        return self.table

    def __repr__(self) -> str:
        return f"<SourceStudy: {self.report}>"

    def _repr_html_(self) -> str:
        return frame_html(self.table, f"The report is {self.report}")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints; an undefined figure is ``None``."""
        return {"table": records_of(self.table), "report": str(self.report)}


@notes.gathering()
def study_sources(
    sources: StrPath,
    *,
    out: StrPath,
    split: TableInput | None = None,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    malignant: Sequence[str] = (),
    duplicates: TableInput | None = None,
    skip_bad: bool = False,
    allow_leak: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    ray: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> SourceStudy:
    """Train a recipe on each data set and on all together, and score every model on each data set.

    With three or more, each is also left out in turn. All the models share one split and its folds.

    Args:
        sources: A `SOURCES.toml` that lists two or more data sets.
        out: The study's folder. If it holds this study already, the study resumes.
        split: A table with the columns `image` and `split`. By default a new split is made, by patient or lesion.
        recipe: A recipe's name, or a TOML file. The default is `"best"` on an accelerator, and `"quick"` without one or
            for embeddings.
        settings: Recipe keys to change, such as `{"epochs": 5}`. This is `--set`.
        malignant: The classes that are cancers. By default they are known by their names.
        duplicates: An audit's folder or `pairs.csv`, to add or overrule near-duplicates; `"none"` skips the search.
        skip_bad: Leave out missing or unreadable images and list them, where otherwise they are an error.
        allow_leak: Accept a `split` that has a patient, a lesion or copies on two sides.
        overwrite: Start the study again, where otherwise it resumes.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        ray: The address of a Ray cluster to train on, such as `"auto"`.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        Each model's scores on each source.

    Raises:
        DermtailError: There are fewer than two sources, the data is unusable, `out` holds another study, or a run
            fails.
    """
    for key in _OWN_KEYS.keys() & (settings or {}).keys():
        raise DermtailError(f"This study sets '{key}' itself. {_OWN_KEYS[key]}")
    data = DataOptions(Path(sources), (), Reading(**options), duplicates, skip_bad)
    if len(data.sources) < 2:
        raise DermtailError(f"{sources} lists no two sources. Give a SOURCES.toml with a block for each data set.")
    changes = overrides(settings, malignant) | {"rule": "auto", "source_mix": "pooled"}  # Each arm sets its own.
    with open_study(Path(out), overwrite, device, ray, progress) as folder:
        plan = make_plan(
            PlanOptions(data, recipe, changes, split, allow_leak, "balanced", None), folder.launcher, progress
        )
        designs = (design_model(arm, plan) for arm in arms_for(list(plan.dataset.labels.by_source())))
        if not (models := [model for model in designs if model]):
            raise DermtailError("No model of the study can be trained, as the warnings say. Add images.")
        store = _train(models, plan, folder)
        tables = {}
        for done, model in enumerate(models):
            progress(Step("Fusing and scoring", done, len(models)))
            tables[model.arm] = model.predict(plan, store)
            for part, table in tables[model.arm].items():
                table.write(folder.out / _predictions_file(model.arm, part))
        titles = {"test": "Test set"} if len(plan.split.rows("test")) else {}
        titles["val"] = "Cross-validation" if len(plan.folds) > 1 else "Validation"
        entries = [entry for part in titles for entry in _score(part, tables, plan)]
        is_optimistic = any(map(watches_held_out, plan.recipe.members.values()))
        write_source_study(
            folder.out, SourcePage(entries, titles, plan.split, plan.to_dict(), is_optimistic, notes.current())
        )
        folder.clear_checkpoints()
        progress(Step("Fusing and scoring", len(models), len(models)))
    return SourceStudy(entries, titles, folder.out / "report.html")


def _train(models: Sequence[ArmModel], plan: Plan, folder: StudyFolder) -> StudyStore:
    run, classes = plan.recipe.run, plan.dataset.labels.classes
    record = {"kind": "sources", **data_record(plan.dataset, plan.split, run)}
    record["folds"] = digest([fold.held_out.tolist() for fold in plan.folds])
    record["members"] = digest({name: member_record(each, classes) for name, each in plan.recipe.members.items()})
    store = folder.store(record, folds=len(plan.folds))
    tasks = [task for model in models for task in model.tasks(plan, store)]
    tables = [_predictions_file(model.arm, part) for model in models for part in ("val", "test")]
    folder.train(tasks, plan.dataset, [*FILES, *tables], "The same command resumes the study.")
    return store


def _predictions_file(arm: Arm, part: str) -> str:
    return f"predictions/{arm.key}-{part}.csv"


def _score(part: str, tables: Mapping[Arm, Mapping[str, Predictions]], plan: Plan) -> list[Entry]:
    """Every model is scored on the same rows, so its gain on a source's own model is paired."""
    labels = plan.dataset.labels.take(plan.split.rows("test") if part == "test" else np.flatnonzero(plan.held_by()))
    cases = {arm: make_cases(labels, own[part], plan.costs) for arm, own in tables.items()}
    entries = []
    for arm in cases:
        for source, rows in labels.by_source().items():
            scored, gain = cases[arm].take(rows), None
            own_arm = next((each for each in cases if each.sources == (source,)), None)
            if own_arm and own_arm != arm:
                gain = headline_differences(cases[own_arm].take(rows), scored).balanced_accuracy
            scores = score(scored, plan.split.counts("train"), plan.malignant)
            entries.append(Entry(part, arm.title, source, source in arm.sources, scores, gain))
    return entries
