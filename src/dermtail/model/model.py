"""A trained model, as a program uses it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dermtail import notes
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
from dermtail.predictions.table import Predictions, Referral
from dermtail.progress import Progress, silent


class Model:
    """A model folder, as `load` opens it. Its networks are loaded at the first prediction.

    Args:
        path: The model folder.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.

    Raises:
        DermtailError: The folder is no model, is damaged, or is from a later release.
    """

    def __init__(self, path: StrPath, *, device: str = "auto", precision: str | None = None) -> None:
        self.path = Path(path)
        self._folder = ModelFolder(self.path, device, precision)
        self._manifest = self._folder.manifest

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes, in the order of the columns of probabilities."""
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
        """The prevalence that the probabilities assume; ``None`` under a rule that has no calibration."""
        calibration = self._manifest.fusion.calibration
        return dict(zip(self.classes, calibration.prevalence, strict=True)) if calibration else None

    @property
    def referral(self) -> Referral | None:
        """The `threshold` on the risk, with its `target` and what is `promised`; `None` if the model has none."""
        return self._manifest.referral

    @notes.gathering()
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
        """Give probabilities and decisions for new images.

        Args:
            inputs: Image files, folders, PIL images or arrays, or a dictionary of those by id. A model of lesions also
                takes `Case` objects. A model fused from tables takes its members' tables, and a model of embeddings
                takes embeddings.
            cases: Tables that give each image's lesion, modality and metadata, if the model takes those.
            cost: Costs to decide by in place of the model's own: a name, as for `train`, or a table.
            rewards: In place of `cost`, a table in which higher is better.
            prevalence: The prevalence of the new images: a dictionary, a table `class,prevalence`, or a source's name.
                By default, that of the model's validation images.
            coverage: Add a conformal prediction set to each row. For each class, about this share of its images have it
                in their set, if they are like the validation ones.
            min_sensitivity: Shift the decisions until these shares of these classes are found, as in `{"MEL": 0.95}`.
            isic: Give a submission for the ISIC challenge, in its own columns and with no decisions. The other options
                of the decision are then refused, except `prevalence` for MILK10k.
            class_map: Classes to rename or merge before deciding, as in `{"AK": "AKIEC"}`.
            encoding: The tables' text encoding, such as `"cp1252"`, or `"FILE=NAME"` for one table. The default is
                UTF-8.
            explain: A folder that gets a heat map for each image.
            progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

        Returns:
            A row for each image or lesion. An unreadable image has no row, and is listed in `failures`.

        Raises:
            DermtailError: The model is damaged, there is nothing to predict, or an option doesn't suit the model.
        """
        mapping, encodings = ClassMap(class_map or {}), parse_encodings(encoding)
        options = DecisionOptions(cost, rewards, prevalence, coverage, min_sensitivity or {}, mapping, encodings, isic)
        return predict_table(
            Predictor(self._folder, options), Request(as_list(inputs), as_tables(cases, "cases"), explain), progress
        )

    @notes.gathering()
    def embed(self, images: Inputs, *, progress: Progress = silent) -> NDArray[np.float32]:
        """Give the features that the model's heads read, averaged over test-time augmentation.

        Args:
            images: Image files, folders, PIL images or arrays. A folder's images are sorted by path.
            progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

        Returns:
            An `[image, width]` array in the order of the inputs, with the backbones side by side. `dermtail.embed` also
            gives the ids.

        Raises:
            DermtailError: The model has no networks, or an image is unreadable. No image is skipped, since the rows
                would shift.
        """
        return self._folder.embedder.embed(as_list(images), progress, skip_bad=False).values

    def __repr__(self) -> str:
        return f"<Model: {self.path}, of {', '.join(self.classes)}>"

    def _repr_html_(self) -> str:
        mix = {"assumed share": list(self.prevalence.values())} if self.prevalence else {}
        cancers = [name in self._manifest.cancers() for name in self.classes]
        members = len(self._manifest.members or self._manifest.tables)
        about = f"{self.path}: {members} members, deciding by the costs '{self._manifest.costs.name}'."
        return frame_html(pd.DataFrame({"class": self.classes, "malignant": cancers, **mix}), about)


ModelInput: TypeAlias = StrPath | Model


def folder_of(model: ModelInput, device: str = "auto", precision: str | None = None) -> ModelFolder:
    """A loaded model keeps its own device and precision, unless these ask for others."""
    if isinstance(model, Model):
        return model._folder.on(device, precision)
    return ModelFolder(Path(model), device, precision)


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder.

    Args:
        path: The folder that `train`, `fuse` or `adapt` wrote, in any release; a ready-made model's name; or
            `"hf-hub:OWNER/NAME[@REVISION]"`.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as the model was
            trained.

    Returns:
        The model. Its networks are loaded at the first prediction.

    Raises:
        DermtailError: The folder is no model, is damaged, or is from a later release.

    Example:
        ```python
        model = dermtail.load("model")
        print(model.classes, model.predict("new-images").decisions)
        ```
    """
    return Model(path, device=device, precision=precision)
