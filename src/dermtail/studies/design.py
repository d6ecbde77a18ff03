"""What the studies of training methods share: their recipe, their splits, and the way from runs to a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.data.preparation import DataOptions, load_and_split, load_data
from dermtail.data.split import make_split
from dermtail.data.tables.frames import TableInput, frame_html
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.pipeline.plan import remark_on_caps
from dermtail.progress import Step
from dermtail.report import study_figures
from dermtail.report.method_study import FILES, StudyPage, write_method_study
from dermtail.studies import paper_figures
from dermtail.studies.runs import Arm, RunResult, RunSpec, StudyFolder, StudyStore, records_of
from dermtail.studies.tables import tabulate, tiers_of
from dermtail.training.execution.records import data_record, member_record
from dermtail.training.execution.tasks import tasks_for
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import BUILT_IN, METHODS
from dermtail.training.recipe import Recipe, for_classes, load_recipe
from dermtail.training.settings import MemberSettings

_OWN_KEYS = {
    "method": "Name the methods with --methods.",
    "seed": "Give their number with --seeds.",
    "folds": "It trains on the training set, and scores the test set.",
} | dict.fromkeys(("cost", "rule"), "It scores balanced accuracy, by the argmax and after calibration.")


@dataclass(frozen=True)
class MethodStudy:
    """The result of a study of methods.

    Attributes:
        table: Means, deviations and gains, with a row for each method and way of deciding.
        runs: The figures of each seed.
        report: The HTML report.
    """

    table: pd.DataFrame
    runs: pd.DataFrame
    report: Path

    def to_frame(self) -> pd.DataFrame:
        """Give a copy of `table`."""
        return self.table.copy()

    def __repr__(self) -> str:
        return f"<MethodStudy: {self.report}>"

    def _repr_html_(self) -> str:
        return frame_html(self.table, f"The report is {self.report}")

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints; an undefined figure is ``None``."""
        return {"table": records_of(self.table), "runs": records_of(self.runs), "report": str(self.report)}


class Design:
    """A study of methods. Each run is the recipe's first ``member``, trained on the training set."""

    def __init__(
        self,
        kind: str,
        folder: StudyFolder,
        data: DataOptions,
        recipe: StrPath,
        settings: Mapping[str, Any],
        seeds: int,
    ) -> None:
        if seeds < 1:
            raise DermtailError(f"--seeds is {seeds}. Give a number from 1 up.")
        for key in _OWN_KEYS.keys() & settings.keys():
            raise DermtailError(f"A study sets '{key}' itself. {_OWN_KEYS[key]}")
        self._kind, self._folder, self._data, self._seeds = kind, folder, data, range(seeds)
        self._source, self._settings, whole = recipe, settings, load_recipe(recipe, settings)
        name, self.member = next(iter(whole.members.items()))
        self._run = whole.run.model_copy(update={"folds": 1})
        self._recipe = Recipe(whole.name, self._run, {name: self.member})
        if len(whole.members) > 1 or whole.run.folds > 1:
            notes.remark(f"Each run is one network, with the settings of the recipe's first member, {name}.")

    def member_with(self, method: str, **changes: float) -> MemberSettings:
        """The first member under another method, checked as any recipe is."""
        load_recipe(self._source, {**self._settings, "method": method, "frozen": self.member.frozen})
        return self.member.model_copy(update={"method": method, **changes})

    def on_one_split(self, arms: Sequence[Arm], file: TableInput | None, allow_leak: bool) -> MethodStudy:
        """Train each arm with each seed."""
        dataset, split = load_and_split(self._data, self._run.split_options(file, allow_leak), self._folder.progress)
        return self._compare([RunSpec(arm, seed, split) for seed in self._seeds for arm in arms], dataset)

    def on_both_kinds_of_split(self, methods: Sequence[str]) -> MethodStudy:
        """For each seed, train each method on a new split by group, and on one by image."""
        members = {name: self.member_with(name) for name in methods}
        dataset, run, specs = load_data(self._data, self._run.split_by, self._folder.progress), self._run, []
        if (unit := dataset.labels.unit) == "image":
            raise DermtailError(
                "No lesion or patient ids are known, so no split can keep them apart. Give them in --labels."
            )
        for seed, by in product(self._seeds, (unit, "image")):
            split = make_split(dataset.labels, by == "image", run.split_seed + seed, run.split_shares)
            for name, member in members.items():
                arm = Arm(f"{name}-by-{by}", member, None if by == unit else f"{name}-by-{unit}")
                specs.append(RunSpec(arm, seed, split))
        return self._compare(specs, dataset)

    def _compare(self, specs: Sequence[RunSpec], dataset: Dataset) -> MethodStudy:
        folder, first = self._folder, specs[0]
        for_classes(self._recipe, dataset.labels.classes)
        for split in (spec.split for spec in specs):
            if not len(split.rows("test")) or len(set(split.labels.groups[split.rows("val")])) < 2:
                raise DermtailError(
                    "A study needs a validation set to calibrate on, and a test set. Give a split with both."
                )
        if len(self._seeds) == 1:
            notes.warn("There is one seed, so no interval counts the chance in training. Add more with --seeds.")
        remark_on_caps(self._recipe, first.split)
        runs = self._train(specs, dataset)
        _warn_of_first_stages(specs, runs)
        folder.progress(Step("Scoring and drawing", 0, 1))
        tiers = tiers_of(first.split.counts("train"))
        table, by_seed = tabulate(specs, runs, tiers)
        figures = {"scores": study_figures.scores(table, by_seed), "classes": paper_figures.class_tail(first)}
        if self._kind != "leakage":
            figures["losses"] = paper_figures.loss_curves(self.member.delta)
        if self._kind == "long-tail":
            figures |= paper_figures.of_networks(specs, runs)
        settings = self.member.model_dump(mode="json", exclude={"method", "seed"})
        settings["device"] = folder.launcher.describe(self._run.precision)
        page = StudyPage(self._kind, table, by_seed, first.split, tiers, figures, settings, notes.current())
        write_method_study(folder.out, page)
        folder.progress(Step("Scoring and drawing", 1, 1))
        return MethodStudy(table, by_seed, folder.out / "report.html")

    def _train(self, specs: Sequence[RunSpec], dataset: Dataset) -> list[RunResult]:
        settings, tasks = member_record(self.member, dataset.labels.classes), []
        del settings["method"], settings["seed"]
        record = {"kind": self._kind, **data_record(dataset, specs[0].split, self._run), **settings}
        store = self._folder.store(record, with_features={spec.key for spec in specs if spec.seed == 0})
        if self._folder.resumes:
            _remark_on_earlier(specs, store)
        for split in {id(spec.split): spec.split for spec in specs}.values():
            own = (spec for spec in specs if spec.split is split)
            members = {spec.key: spec.arm.member.model_copy(update={"seed": spec.seed}) for spec in own}
            folds = split.folds(1, by_image=False, seed=0)
            tasks += tasks_for(members, self._run, dataset, folds, split.rows("test"), store)
        remedy = "Other settings start a new study; to keep the finished runs, leave the method out with --methods."
        self._folder.train(tasks, dataset, FILES, remedy)
        runs = {spec.key: run for spec in specs if (run := store.read(spec.key))}
        if diverged := [key for key, run in runs.items() if run.diverged]:
            notes.warn(divergence_warning(listing(diverged)))
        return list(runs.values())


def _remark_on_earlier(specs: Sequence[RunSpec], store: StudyStore) -> None:
    if own := {spec.arm.member.method for spec in specs if store.read(spec.key)} - set(BUILT_IN):
        notes.remark(f"A change to the code of {listing(sorted(own))} can't be noticed. Give it a new name.")
    if others := {file.stem for file in store.out.glob("runs/*.npz")} - {spec.key for spec in specs}:
        notes.remark(
            f"The folder keeps {len(others)} other runs, which the new tables leave out: "
            f"{listing(sorted(others), 3)}. Ask for their methods and seeds too, to see them again."
        )


def _warn_of_first_stages(specs: Sequence[RunSpec], runs: Sequence[RunResult]) -> None:
    early = Counter(
        spec.arm.name
        for spec, run in zip(specs, runs, strict=True)
        if len(METHODS[spec.arm.member.method].stages) > 1 and run.kept.stage == run.history[0].stage
    )
    if early:
        notes.warn(
            "Some runs kept an epoch of their first stage, so the later stages played no part in their scores: "
            f"{', '.join(f'{count} of {name}' for name, count in early.items())}."
        )
