"""Training a study's networks, and keeping each result so that the study can go on where it stopped."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.history import Epoch
from dermtail.files import check_out_folder, discard, new_file, new_folder, remove_drafts, reserve
from dermtail.notes import Notes
from dermtail.progress import Progress
from dermtail.report.method_study import FILES
from dermtail.studies.design import Design, RunSpec
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.records import Record, changes, data_record, digest, member_record
from dermtail.training.execution.runner import report_failures
from dermtail.training.execution.tasks import TrainedNetwork, TrainingTask, tasks_for
from dermtail.training.loop import divergence_warning
from dermtail.training.methods import BUILT_IN
from dermtail.workdir import WorkDir

FORMAT = 1
_RECORD = "study.json"


@dataclass(frozen=True)
class RunResult:
    """``confidence`` is ``[epoch, validation row]``. ``features`` has the validation rows for seed 0, and else none."""

    val: Floats
    test: Floats
    confidence: Floats
    features: Floats
    history: list[Epoch]
    diverged: bool

    @property
    def kept(self) -> Epoch:
        return next(epoch for epoch in self.history if epoch.kept)


@dataclass(frozen=True)
class _StudyStore:
    out: Path
    checkpoints: Path
    seeds: Mapping[str, int]

    def folder(self, member: str, fold: int) -> Path:
        return self.checkpoints / member

    def has(self, member: str, fold: int) -> bool:
        return _read(self.out / _name(member)) is not None

    def save(self, trained: TrainedNetwork) -> None:
        with_features = self.seeds[trained.member] == 0
        with new_file(self.out / _name(trained.member)) as draft, draft.open("wb") as stream:
            np.savez_compressed(
                stream,
                val=trained.held_out.astype(np.float32),
                test=trained.test.astype(np.float32),
                confidence=np.array(trained.result.confidence, np.float32),
                features=trained.held_out_features().cpu().numpy() if with_features else np.empty((0, 0)),
                history=json.dumps(list(map(asdict, trained.result.history))),
                diverged=trained.result.diverged,
            )


class StudyFolder:
    """A folder is made, or its earlier study discarded, only once the data and the backbone have proved usable."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out, self._overwrite, self.workdir = out, overwrite, WorkDir(out.resolve())
        if self._fresh():
            check_out_folder(out, overwrite)

    def runs(
        self, kind: str, specs: Sequence[RunSpec], design: Design, dataset: Dataset, progress: Progress
    ) -> list[RunResult]:
        """Train the runs that have no result yet, saving each as it ends. The caller holds ``workdir``."""
        own = {key: value for key, value in member_record(design.member).items() if key not in ("method", "seed")}
        record = {"format": FORMAT, "kind": kind, **data_record(dataset, specs[0].split, design.recipe.run), **own}
        checkpoints = self.workdir.work / "studies" / digest(record)[:16]
        store = _StudyStore(self.out, checkpoints, {spec.key: spec.seed for spec in specs})
        if not (fresh := self._fresh()):
            self._check_same(record)
            self._remark_on_earlier(specs, design.notes)
        tasks = _tasks(specs, design, dataset, store)
        inputs = InputCache(dataset, design.launcher.runtime(design.recipe.run.precision))
        inputs.announce_space(tasks, self.workdir.root, keeps_weights=False, notes=Notes())
        if fresh:
            discard(checkpoints.parent)
            with new_folder(self.out, self._overwrite) as draft:
                (draft / _RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
        remove_drafts(self.out)
        reserve(self.out, [*FILES, *(_name(spec.key) for spec in specs)])
        report_failures(
            design.launcher.train(tasks, inputs, progress),
            "Other settings start a new study; to keep the finished runs, leave the method out with --methods.",
        )
        runs = {spec.key: run for spec in specs if (run := _read(self.out / _name(spec.key)))}
        if diverged := [key for key, run in runs.items() if run.diverged]:
            design.notes.warn(divergence_warning(listing(diverged)))
        return list(runs.values())

    def _fresh(self) -> bool:
        return self._overwrite or not (self.out / _RECORD).is_file()

    def _check_same(self, record: Record) -> None:
        remedy = "Give --out another folder, or start again with --overwrite."
        try:
            changed = changes(json.loads((self.out / _RECORD).read_text(encoding="utf-8")), record)
        except (OSError, ValueError, AttributeError) as error:
            raise DermtailError(f"{self.out / _RECORD} is damaged. {remedy}") from error
        if changed:
            raise DermtailError(f"{self.out} holds a study that differs in its {listing(changed)}. {remedy}")

    def _remark_on_earlier(self, specs: Sequence[RunSpec], notes: Notes) -> None:
        done = {spec.key: spec for spec in specs if _read(self.out / _name(spec.key))}
        notes.remark(f"{len(done)} of the {len(specs)} runs had been finished earlier.")
        if own := {spec.arm.member.method for spec in done.values()} - set(BUILT_IN):
            notes.remark(f"A change to the code of {listing(sorted(own))} can't be noticed. Give it a new name.")
        if others := {file.stem for file in self.out.glob("runs/*.npz")} - {spec.key for spec in specs}:
            notes.remark(
                f"The folder keeps {len(others)} other runs, which the new tables leave out: "
                f"{listing(sorted(others), 3)}. Ask for their methods and seeds too, to see them again."
            )


def _tasks(specs: Sequence[RunSpec], design: Design, dataset: Dataset, store: _StudyStore) -> list[TrainingTask]:
    tasks = []
    for _, group in groupby(specs, lambda spec: id(spec.split)):
        own = list(group)
        members = {spec.key: spec.arm.member.model_copy(update={"seed": spec.seed}) for spec in own}
        folds, test = own[0].split.folds(1, by_image=False, seed=0), own[0].split.rows("test")
        tasks += tasks_for(members, design.recipe.run, dataset, folds, test, store)
    return tasks


def _name(key: str) -> str:
    return f"runs/{key}.npz"


def _read(file: Path) -> RunResult | None:
    """A result that is missing or damaged is trained again."""
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            val, test, confidence = (stored[name].astype(float) for name in ("val", "test", "confidence"))
            history = [Epoch(**epoch) for epoch in json.loads(stored["history"].item())]
            return RunResult(val, test, confidence, stored["features"], history, bool(stored.get("diverged")))
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None
