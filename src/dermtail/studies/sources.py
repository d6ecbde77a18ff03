"""``dermtail study sources``: the table of training source against test source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.preparation import DataOptions
from dermtail.data.tables.frames import TableInput, frame_html
from dermtail.errors import DermtailError
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.differences import headline_differences
from dermtail.evaluation.scores import score
from dermtail.evaluation.source_scores import rows_of
from dermtail.files import StrPath
from dermtail.pipeline.plan import Plan, PlanOptions, make_plan, overrides
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent
from dermtail.report.source_study import FILES, Entry, SourcePage, as_frame, write_source_study
from dermtail.studies.runs import StudyFolder
from dermtail.studies.source_arms import Arm, ArmModel, arms_for, design_model
from dermtail.training.distributed import under_torchrun
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.launcher import Launcher, launch
from dermtail.training.execution.records import data_record, digest, member_record
from dermtail.training.execution.runner import report_failures
from dermtail.training.execution.study_store import StudyStore
from dermtail.training.methods import watches_held_out

_OWN_KEYS = {
    "source_mix": "Its table has a row for each value.",
    **dict.fromkeys(("cost", "rule"), "It scores balanced accuracy, after calibration."),
}


@dataclass(frozen=True)
class SourceStudy:
    """The result of the study of sources.

    Attributes:
        entries: Each model's scores on each source, in each part.
        titles: The parts' titles.
        report: The HTML report.
    """

    entries: Sequence[Entry]
    titles: Mapping[str, str]
    report: Path

    @property
    def table(self) -> pd.DataFrame:
        """The main figures, as in ``table.csv``."""
        return as_frame(self.entries)

    def _repr_html_(self) -> str:
        return frame_html(self.table, f"The report is {self.report}")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints; an undefined figure is ``None``."""
        frame = self.table.astype(object)
        return {"table": frame.where(frame.notna(), None).to_dict("records"), "report": str(self.report)}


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
    if under_torchrun():
        raise DermtailError("A study is spread by its runs, with --ray. Start it without torchrun.")
    for key in _OWN_KEYS.keys() & (settings or {}).keys():
        raise DermtailError(f"This study sets '{key}' itself. {_OWN_KEYS[key]}")
    data = DataOptions(Path(sources), (), Reading(**options), duplicates, skip_bad)
    if len(data.sources()) < 2:
        raise DermtailError(f"{sources} lists no two sources. Give a SOURCES.toml with a block for each data set.")
    changes = overrides(settings, malignant) | {"rule": "auto", "source_mix": "pooled"}  # Each arm sets its own.
    folder = StudyFolder(Path(out), overwrite)
    with folder.workdir.held(), launch(device, ray) as launcher:
        plan = make_plan(PlanOptions(data, recipe, changes, split, allow_leak, "balanced", None), launcher, progress)
        designs = (design_model(arm, plan) for arm in arms_for(list(plan.dataset.labels.by_source())))
        if not (models := [model for model in designs if model]):
            raise DermtailError("No model of the study can be trained, as the warnings say. Add images.")
        store = _train(models, plan, folder, launcher, progress)
        tables = {}
        for done, model in enumerate(models):
            progress(Step("Fusing and scoring", done, len(models)))
            tables[model.arm] = model.predict(plan, store)
            for part, table in tables[model.arm].items():
                table.write(folder.out / _predictions_file(model.arm, part))
        titles = {"test": "Test part"} if len(plan.split.rows("test")) else {}
        titles["val"] = "Cross-validation" if len(plan.folds) > 1 else "Validation"
        entries = [entry for part in titles for entry in _score(part, tables, plan)]
        hopeful = any(map(watches_held_out, plan.recipe.members.values()))
        write_source_study(
            folder.out, SourcePage(entries, titles, plan.split, plan.to_dict(), hopeful, notes.current())
        )
        folder.clear_checkpoints()
        progress(Step("Fusing and scoring", len(models), len(models)))
    return SourceStudy(entries, titles, folder.out / "report.html")


def _train(
    models: Sequence[ArmModel], plan: Plan, folder: StudyFolder, launcher: Launcher, progress: Progress
) -> StudyStore:
    run, classes = plan.recipe.run, plan.dataset.labels.classes
    record = {"kind": "sources", **data_record(plan.dataset, plan.split, run)}
    record["folds"] = digest([fold.held_out.tolist() for fold in plan.folds])
    record["members"] = digest({name: member_record(each, classes) for name, each in plan.recipe.members.items()})
    store = folder.store(record, folds=len(plan.folds))
    tasks = [task for model in models for task in model.tasks(plan, store)]
    runs = [(name, fold) for model in models for name in model.members for fold in range(len(plan.folds))]
    tables = [_predictions_file(model.arm, part) for model in models for part in ("val", "test")]
    inputs = InputCache(plan.dataset, launcher.runtime(run.precision))
    folder.open(record, tasks, inputs, [*FILES, *tables, *(store.file(*each) for each in runs)])
    if done := sum(store.has(*each) for each in runs):
        notes.remark(f"{done} of the {len(runs)} networks had been finished earlier.")
    report_failures(launcher.train(tasks, inputs, progress), "The same command resumes the study.")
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
            scored, gain = rows_of(cases[arm], rows), None
            own_arm = next((each for each in cases if each.sources == (source,)), None)
            if own_arm and own_arm != arm:
                gain = headline_differences(rows_of(cases[own_arm], rows), scored).balanced_accuracy
            scores = score(scored, plan.split.counts("train"), plan.malignant)
            entries.append(Entry(part, arm.title, source, source in arm.sources, scores, gain))
    return entries
