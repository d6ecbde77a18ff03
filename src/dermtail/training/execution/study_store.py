"""The results of a study's runs, which keep their predictions and not their weights."""

import json
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.evaluation.history import Epoch
from dermtail.files import new_file
from dermtail.training.execution.tasks import TrainedNetwork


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
