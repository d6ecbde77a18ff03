"""A trained model, as a program uses it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dermtail.data.cases.inputs import Inputs, as_list
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables, frame_html
from dermtail.files import StrPath
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.folder import ModelFolder
from dermtail.model.options import DecisionOptions
from dermtail.model.prediction import Request, predict_table
from dermtail.model.predictor import Predictor
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent


class Model:
    """A model folder. Its networks are loaded at the first prediction."""

    def __init__(self, path: StrPath, *, device: str = "auto", precision: str | None = None) -> None:
        self.path = Path(path)
        self._folder = ModelFolder(self.path, device, precision)
        self._manifest = self._folder.manifest

    @property
    def classes(self) -> tuple[str, ...]:
        return self._manifest.classes

    @property
    def modalities(self) -> tuple[str, ...]:
        """The kinds of image that it tells apart; none if it was trained without ``modality``."""
        return self._manifest.cases.modalities if self._manifest.cases.modality_column else ()

    @property
    def metadata(self) -> tuple[str, ...]:
        """The names of the metadata that it reads."""
        return tuple(field.name for field in self._manifest.cases.metadata.fields)

    @property
    def prevalence(self) -> dict[str, float] | None:
        """The class mix that the probabilities assume; ``None`` under a rule that has no calibration."""
        calibration = self._manifest.fusion.calibration
        return dict(zip(self.classes, calibration.prevalence, strict=True)) if calibration else None

    def predict(
        self,
        inputs: Inputs,
        *,
        cases: TableInputs = (),
        cost: TableInput | None = None,
        rewards: TableInput | None = None,
        prevalence: Prevalence | None = None,
        coverage: float | None = None,
        min_sensitivity: Mapping[str, float] | None = None,
        isic: bool = False,
        class_map: Mapping[str, str] | None = None,
        encoding: str | Sequence[str] = (),
        explain: StrPath | None = None,
        progress: Progress = silent,
    ) -> Predictions:
        """Probabilities and decisions for files, folders, PIL images or arrays, or for a dictionary of those by id.

        A model fused from tables takes its members' tables, and one trained on embeddings takes embeddings.
        A model of lesions, modalities or metadata takes ``Case`` objects, or images with the tables ``cases``.
        ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix. ``coverage`` adds
        prediction sets. ``isic`` gives the challenge's submission instead: probabilities under an even mix, alone.
        ``class_map`` merges classes before the decision. An unreadable image is listed in the result's ``failures``.
        ``explain`` is a folder, which gets a heat map for each image.
        """
        mapping, encodings = ClassMap(class_map or {}), parse_encodings(encoding)
        options = DecisionOptions(cost, rewards, prevalence, coverage, min_sensitivity or {}, mapping, encodings, isic)
        return predict_table(
            self.predictor(options), Request(as_list(inputs), as_tables(cases, "cases"), explain), progress
        )

    def embed(self, images: Inputs, *, progress: Progress = silent) -> NDArray[np.float32]:
        """``[image, width]``: the features that the heads read, averaged over the views, for each backbone in turn.

        The rows follow the inputs, and a folder's images are sorted by path. An unreadable image is an error, so that
        no row shifts. ``dermtail.embed`` also gives the ids.
        """
        return self._folder.embedder.embed(as_list(images), progress, skip_bad=False).values

    def _repr_html_(self) -> str:
        mix = {"assumed share": list(self.prevalence.values())} if self.prevalence else {}
        cancers = [name in self._manifest.cancers() for name in self.classes]
        members = len(self._manifest.members or self._manifest.tables)
        about = f"{self.path}: {members} members, deciding by the costs '{self._manifest.costs.name}'."
        return frame_html(pd.DataFrame({"class": self.classes, "malignant": cancers, **mix}), about)

    def predictor(self, options: DecisionOptions) -> Predictor:
        """The model under one set of options, for the package's own commands."""
        return Predictor(self._folder, options)


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder. ``precision`` is ``auto`` or ``float32``; by default, the one that it was trained with."""
    return Model(path, device=device, precision=precision)
