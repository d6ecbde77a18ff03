"""The folder of an adapted model: the original's networks, with the clinic's fusions, held-out rows and checks."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.adaptation.local_cases import LEAST_GROUPS
from dermtail.adaptation.ways import Adapted, Clinic
from dermtail.data.arrays import Ints
from dermtail.data.dataset import Dataset
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import id_key
from dermtail.data.split import PARTS, Split
from dermtail.errors import counted, listing
from dermtail.model.folder import ModelFolder
from dermtail.model.manifest import Layout
from dermtail.model.seen import Seen
from dermtail.networks.spec import NetworkEntry

_TRAIN, _VAL, _TEST = range(len(PARTS))
_TABLES = ("held_out.csv", "test.csv")


def write_networks(original: ModelFolder, clinic: Clinic, adapted: Adapted, root: Path) -> dict[str, NetworkEntry]:
    """The members' own tables of predictions stay behind, since they are of the original's images."""
    entries = original.manifest.members
    if clinic.heads is None:
        return entries
    old, new = Layout(original.path), Layout(root)
    for name in {entry.backbone for entry in entries.values() if entry.backbone}:
        _copy(old.backbone(name), new.backbone(name))
    for name in entries:
        _copy(old.member(name), new.member(name))
    checks = clinic.heads.local_checks(LEAST_GROUPS)
    for name, (check, marked) in checks.items():
        check.save(new.image_check(name))
        if marked:
            subject = counted(
                len(marked), "local image is unlike the others, and was", "local images are unlike the others, and were"
            )
            notes.warn(f"{subject} used: {listing(marked, 5)}.")
    judged = {entry.input for entry in entries.values() if entry.familiarity}
    if kept := sorted(judged - {entries[name].input for name in checks}):
        notes.warn(f"Too few local images are {listing(kept)}, so the warnings about such images stay as they were.")
    if adapted.tuning is None:
        return entries
    clinic.heads.save_heads(root, adapted.tuning)
    return {
        name: entry.model_copy(update={"corrected": True, "added": entry.added + clinic.added})
        for name, entry in entries.items()
    }


def local_split(dataset: Dataset) -> Split:
    """Every local case is held out by some fold."""
    return Split(dataset.labels, np.full(len(dataset.labels), _VAL))


def seen_with(earlier: Seen, dataset: Dataset, folds: Ints) -> Seen:
    """The original's images count as training images, and its test part stays one, less what is now local."""
    local, owners = dataset.by_image(local_split(dataset)).labels, dataset.inputs.owners
    names, tested = set(map(id_key, local.ids)), earlier.split.parts == _TEST
    renamed = np.array([id_key(image) in names for image in earlier.split.labels.ids])
    rows = np.flatnonzero(~(tested & (renamed | earlier.fingerprints.among(dataset.fingerprints))))
    old, prints = earlier.split.labels.take(rows), earlier.fingerprints.take(rows)
    labels = Labels(
        old.ids + local.ids,
        local.classes,
        np.r_[old.targets, local.targets],
        np.r_[old.groups, earlier.split.labels.groups.max() + 1 + local.groups],
        local.unit,
    )
    parts = np.r_[np.where(tested[rows], _TEST, _TRAIN), np.full(len(local), _VAL)]
    fingerprints = Fingerprints(
        prints.hashes + dataset.fingerprints.hashes, np.r_[prints.perceptual, dataset.fingerprints.perceptual]
    )
    seen = Seen(Split(labels, parts), np.r_[np.zeros(len(rows), int), folds[owners]], fingerprints)
    if earlier.lesions is None:
        return seen
    return replace(seen, lesions=(*(earlier.lesions[row] for row in rows), *(dataset.labels.ids[at] for at in owners)))


def _copy(source: Path, target: Path) -> None:
    """The copy can be written to, even if the original can't."""
    for file in source.rglob("*"):
        if file.is_file() and file.name not in _TABLES:
            (place := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)
