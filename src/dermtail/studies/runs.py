"""Training a study's networks, and keeping each result so that the study can go on where it stopped."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset
from dermtail.data.images import content_hash
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.history import Epoch
from dermtail.files import check_out_folder, new_file, new_folder, reserve
from dermtail.notes import Notes
from dermtail.progress import Progress, Step
from dermtail.report.method_study import FILES
from dermtail.studies.design import Design, Trial
from dermtail.training.loop import DivergedError
from dermtail.training.methods import BUILT_IN
from dermtail.training.pool import TrainedNetwork, train_pool

FORMAT = 1
_RECORD = "study.json"


@dataclass(frozen=True)
class Run:
    """``confidence`` is ``[epoch, validation row]``. ``features`` has the validation rows for seed 0, and else none."""

    val: Floats
    test: Floats
    confidence: Floats
    features: Floats
    history: list[Epoch]

    @property
    def kept(self) -> Epoch:
        return next(epoch for epoch in self.history if epoch.kept)


class StudyFolder:
    """A folder is made, or its earlier study discarded, only once the first new run has ended."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.out, self._overwrite = out, overwrite
        self._fresh = overwrite or not (out / _RECORD).is_file()
        if self._fresh:
            check_out_folder(out, overwrite)

    def runs(
        self, kind: str, trials: Sequence[Trial], design: Design, dataset: Dataset, progress: Progress
    ) -> list[Run]:
        """Train the trials that have no result yet, saving each as it ends."""
        record, names = _record(kind, design, dataset, trials[0]), [*FILES, *map(_name, trials)]
        todo = list(trials)
        if not self._fresh:
            self._check_same(record)
            reserve(self.out, names)
            todo = self._unfinished(trials, design.notes)
        for trial, trained in _train(todo, design, dataset, progress):
            if self._fresh:
                with new_folder(self.out, self._overwrite) as draft:
                    (draft / _RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
                reserve(self.out, names)
                self._fresh = False
            _write(self.out / _name(trial), trained, with_features=trial.seed == 0)
        return [run for trial in trials if (run := _read(self.out / _name(trial)))]

    def _check_same(self, record: dict[str, Any]) -> None:
        remedy = "Give --out another folder, or start again with --overwrite."
        try:
            stored = json.loads((self.out / _RECORD).read_text(encoding="utf-8"))
            changed = [key for key in stored.keys() & record.keys() if stored[key] != record[key]]
        except (OSError, ValueError, AttributeError) as error:
            raise DermtailError(f"{self.out / _RECORD} is damaged. {remedy}") from error
        if changed:
            raise DermtailError(f"{self.out} holds a study that differs in its {listing(sorted(changed))}. {remedy}")

    def _unfinished(self, trials: Sequence[Trial], notes: Notes) -> list[Trial]:
        done = {trial.key: trial for trial in trials if _read(self.out / _name(trial))}
        notes.remark(f"{len(done)} of the {len(trials)} runs had been finished earlier.")
        if own := {trial.arm.member.method for trial in done.values()} - set(BUILT_IN):
            notes.remark(f"A change to the code of {listing(sorted(own))} can't be noticed. Give it a new name.")
        if others := {file.stem for file in self.out.glob("runs/*.npz")} - {trial.key for trial in trials}:
            notes.remark(
                f"The folder keeps {len(others)} other runs, which the new tables leave out: "
                f"{listing(sorted(others), 3)}. Ask for their methods and seeds too, to see them again."
            )
        return [trial for trial in trials if trial.key not in done]


def _train(
    trials: Sequence[Trial], design: Design, dataset: Dataset, progress: Progress
) -> Iterator[tuple[Trial, TrainedNetwork]]:
    def overall(before: int, count: int, step: Step) -> None:
        if step.task == "Training":
            step = replace(step, done=before + count * step.done / step.total, total=len(trials))
        progress(step)

    done = 0
    for _, group in groupby(trials, lambda trial: id(trial.split)):
        named = {trial.key: trial for trial in group}
        split = next(iter(named.values())).split
        members = {key: trial.arm.member.model_copy(update={"seed": trial.seed}) for key, trial in named.items()}
        recipe, report = replace(design.recipe, members=members), partial(overall, done, len(named))
        folds = split.folds(1, by_image=False, seed=0)
        try:
            for trained in train_pool(recipe, dataset, folds, split.rows("test"), design.runtime, report):
                yield named[trained.member], trained
        except DivergedError as error:
            raise DermtailError(
                f"{error} That starts a new study; to keep the finished runs, leave this method out with --methods."
            ) from error
        done += len(named)


def _record(kind: str, design: Design, dataset: Dataset, first: Trial) -> dict[str, Any]:
    def digest(*parts: object) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    labels, weights = dataset.labels, Path(design.member.weights)
    return {
        "format": FORMAT,
        "kind": kind,
        "images": digest(labels.ids, dataset.contents.hashes),
        "labels": digest(labels.classes, labels.targets.tolist(), labels.groups.tolist()),
        "split": digest(first.split.parts.tolist()),
        "precision": design.recipe.run.precision,
        **design.member.model_dump(mode="json", exclude={"method", "seed"}),
        "weights": content_hash(weights) if weights.is_file() else design.member.weights,
    }


def _name(trial: Trial) -> str:
    return f"runs/{trial.key}.npz"


def _write(file: Path, trained: TrainedNetwork, with_features: bool) -> None:
    with new_file(file) as draft, draft.open("wb") as stream:
        np.savez_compressed(
            stream,
            val=trained.held_out.astype(np.float32),
            test=trained.test.astype(np.float32),
            confidence=np.array(trained.course.confidence, np.float32),
            features=trained.held_out_features().cpu().numpy() if with_features else np.empty((0, 0)),
            history=json.dumps(list(map(asdict, trained.course.history))),
        )


def _read(file: Path) -> Run | None:
    """A result that is missing or damaged is trained again."""
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            val, test, confidence = (stored[name].astype(float) for name in ("val", "test", "confidence"))
            history = [Epoch(**epoch) for epoch in json.loads(stored["history"].item())]
            return Run(val, test, confidence, stored["features"], history)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return None
