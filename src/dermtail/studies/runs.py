"""A study's folder. It keeps each run's predictions, and no weights, so that a stopped study can resume."""

import json
import zlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.dataset import Dataset
from dermtail.data.split import Split
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.history import Epoch
from dermtail.files import check_out_folder, discard, new_file, new_folder, remove_drafts, reserve
from dermtail.progress import Progress
from dermtail.training.distributed import under_torchrun
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.launcher import Launcher, launch
from dermtail.training.execution.records import Record, Revision, changes, digest
from dermtail.training.execution.runner import report_failures
from dermtail.training.execution.tasks import TrainedNetwork, TrainingTask
from dermtail.training.settings import MemberSettings
from dermtail.workdir import WorkDir

FORMAT = 1
_RECORD = "study.json"


@dataclass(frozen=True)
class Arm:
    """One row of a study's table. ``member`` has no seed yet; ``against`` names the arm that it is compared with."""

    name: str
    member: MemberSettings
    against: str | None = None


@dataclass(frozen=True)
class RunSpec:
    """One network of an arm."""

    arm: Arm
    seed: int
    split: Split

    @property
    def key(self) -> str:
        return f"{self.arm.name}-seed{self.seed}"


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
class StudyStore:
    """Results go to ``out``. The runs in ``with_features`` also keep their validation rows' features.

    A run is one network: a member on one of its ``folds``.
    """

    out: Path
    checkpoints: Path
    with_features: Collection[str] = ()
    folds: int = 1

    def folder(self, member: str, fold: int) -> Path:
        return self.checkpoints / self._run(member, fold)

    def file(self, member: str, fold: int = 0) -> str:
        """Within ``out``."""
        return f"runs/{self._run(member, fold)}.npz"

    def has(self, member: str, fold: int) -> bool:
        return self.read(member, fold) is not None

    def save(self, trained: TrainedNetwork) -> None:
        features = np.empty((0, 0))
        if trained.member in self.with_features:
            features = trained.held_out_features().cpu().numpy()
        with new_file(self.out / self.file(trained.member, trained.fold)) as draft, draft.open("wb") as stream:
            np.savez_compressed(
                stream,
                val=trained.held_out.astype(np.float32),
                test=trained.test.astype(np.float32),
                confidence=np.array(trained.result.confidence, np.float32),
                features=features,
                history=json.dumps(list(map(asdict, trained.result.history))),
                diverged=trained.result.diverged,
            )

    def read(self, member: str, fold: int = 0) -> RunResult | None:
        """``None`` for a result that is missing or damaged, which is then trained again."""
        try:
            with (self.out / self.file(member, fold)).open("rb") as stream, np.load(stream) as stored:
                val, test, confidence = (stored[name].astype(float) for name in ("val", "test", "confidence"))
                history = [Epoch(**epoch) for epoch in json.loads(stored["history"].item())]
                return RunResult(val, test, confidence, stored["features"], history, bool(stored.get("diverged")))
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, NotImplementedError, zlib.error):
            return None

    def _run(self, member: str, fold: int) -> str:
        return f"{member}-fold{fold + 1}" if self.folds > 1 else member


class StudyFolder:
    """A folder is made, or its earlier study discarded, only once the data and the backbone have proved usable."""

    def __init__(self, out: Path, overwrite: bool, launcher: Launcher, progress: Progress) -> None:
        self.out, self._overwrite, self.launcher, self.progress = out, overwrite, launcher, progress
        self._workdir = WorkDir(out.resolve())
        self.resumes = _resumes(out, overwrite)

    def store(self, record: Record, folds: int = 1, with_features: Collection[str] = ()) -> StudyStore:
        """The store of the study that ``record`` describes. Another study in the folder is refused."""
        self._record = {"format": FORMAT, **record}
        remedy = "Give --out another folder, or start again with --overwrite."
        try:
            changed = self.resumes and changes(json.loads((self.out / _RECORD).read_bytes()), self._record)
        except (OSError, ValueError, TypeError) as error:
            raise DermtailError(f"{self.out / _RECORD} is damaged. {remedy}") from error
        if changed:
            raise DermtailError(f"{self.out} holds a study that differs in its {listing(changed)}. {remedy}")
        self._store = StudyStore(
            self.out, self._workdir.work / "studies" / digest(self._record)[:16], with_features, folds
        )
        return self._store

    def train(self, tasks: Sequence[TrainingTask], dataset: Dataset, files: Sequence[str], remedy: str) -> None:
        """Train the runs that the store lacks, and reserve the other ``files`` that the study will write."""
        inputs = InputCache(dataset, self.launcher.runtime(tasks[0].run.precision))
        inputs.announce_space(tasks, self._workdir.root, keeps_weights=False)
        runs = [(name, fold) for task in tasks for name in task.members for fold in range(len(task.folds))]
        finished = sum(self._store.has(*run) for run in runs) if self.resumes else 0
        if self.resumes:
            notes.remark(f"{finished} of the {len(runs)} networks had been finished earlier.")
        else:
            self.clear_checkpoints()
            with new_folder(self.out, self._overwrite) as draft:
                (draft / _RECORD).write_text(json.dumps(self._record, indent=1), encoding="utf-8")
        remove_drafts(self.out)
        revisions = {f"backbones/{name}.json": each for name, each in inputs.revisions(tasks).items()}
        for file, now in revisions.items():
            then = Revision.read(self.out / file)
            if finished == len(runs) and then and then.commit and then.commit == now.commit:
                revisions[file] = then  # Other libraries may digest the same files otherwise, and nothing is trained.
            elif change := now.change_from(then):
                raise DermtailError(f"{change} Or start the study again, with --overwrite.")
        reserve(self.out, [*files, *(self._store.file(*run) for run in runs), *revisions])
        for file, now in revisions.items():
            now.write(self.out / file)
        report_failures(self.launcher.train(tasks, inputs, self.progress), remedy)

    def clear_checkpoints(self) -> None:
        discard(self._workdir.work / "studies")


@contextmanager
def open_study(out: Path, overwrite: bool, device: str, ray: str | None, progress: Progress) -> Iterator[StudyFolder]:
    """Lock a study's folder, and connect to the place where it trains."""
    if under_torchrun():
        raise DermtailError("A study is spread by its runs, with --ray. Start it without torchrun.")
    if not _resumes(out, overwrite):
        check_out_folder(out, overwrite)
    with WorkDir(out.resolve()).held(), launch(device, ray) as launcher:
        yield StudyFolder(out, overwrite, launcher, progress)


def records_of(frame: pd.DataFrame) -> list[dict[Hashable, Any]]:
    """A table's rows for JSON, with ``None`` for an undefined figure."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _resumes(out: Path, overwrite: bool) -> bool:
    return not overwrite and (out / _RECORD).is_file()
