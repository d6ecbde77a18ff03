"""The labelled images among a model's records that look most like a new one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.images.files import holds
from dermtail.errors import DermtailError, counted
from dermtail.model.folder import ModelFolder
from dermtail.model.predictor import ImageAnswer
from dermtail.progress import Progress

MOST = 12
_MAY_BE_COPIES = 200


@dataclass(frozen=True)
class Neighbour:
    image: str
    label: str
    file: Path


class Neighbours:
    """Likeness is the cosine along the main axes of the features, which no label has shaped."""

    def __init__(self, folder: ModelFolder, count: int, progress: Progress) -> None:
        if not 0 < count <= MOST:
            raise DermtailError(f"--similar is {count}. Choose from 1 to {MOST}.")
        self._seen, self._count = folder.required_seen("--similar"), count
        files, hashes = self._seen.files or (), self._seen.fingerprints.hashes
        self._rows = np.array([at for at, file in enumerate(files) if file and holds(Path(file), hashes[at])], int)
        if not len(self._rows):
            raise DermtailError(
                f"--similar shows the labelled images of {folder.path}, and its records lead to none of them. Put them "
                "back where they were in training, or train or adapt the model again from image files."
            )
        if lost := len(hashes) - len(self._rows):
            subject = counted(lost, "labelled image is", "labelled images are")
            notes.warn(f"{subject} in no file that the records lead to, and can't be shown as similar.")
        self._files = [Path(files[at]) for at in self._rows.tolist()]
        places = folder.inference.coordinates(self._files, self._seen.fingerprints.take(self._rows).hashes, progress)
        self._directions = {modality: _directions(each) for modality, each in places.items()}

    def of(self, case: str, image: ImageAnswer) -> list[Neighbour]:
        """One image from each of the nearest groups, leaving out any that holds this image, a copy or its lesion."""
        if image.place is None:
            return []
        seen, labels = self._seen, self._seen.split.labels
        order = np.argsort(-self._directions[image.modality] @ _directions(image.place))
        rows = self._rows[order]
        is_own = (np.array(labels.ids) == image.id) | (np.array(seen.lesions or "") == case)
        is_own[rows[:_MAY_BE_COPIES]] |= seen.fingerprints.take(rows[:_MAY_BE_COPIES]).among(image.fingerprints)
        firsts = np.sort(np.unique(labels.groups[rows], return_index=True)[1])
        firsts = firsts[~np.isin(labels.groups[rows[firsts]], labels.groups[is_own])][: self._count]
        names = labels.take(rows[firsts]).names()
        return [
            Neighbour(labels.ids[rows[at]], name, self._files[order[at]])
            for at, name in zip(firsts, names, strict=True)
        ]


def _directions(places: Floats) -> Floats:
    """The last coordinate is no axis."""
    return np.asarray(places[..., :-1] / np.linalg.norm(places[..., :-1], axis=-1, keepdims=True))
