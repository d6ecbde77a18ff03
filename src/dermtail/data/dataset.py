"""Labels joined to their image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dermtail.data.cases.named_inputs import NamedInputs
from dermtail.data.download.published import downloaded_tables
from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.images.files import find_images, name_images
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.images.scan import scan_images
from dermtail.data.labels.labels import Labels, make_labels
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.linking import mixed_groups
from dermtail.data.names import IdIndex
from dermtail.data.split import Split
from dermtail.errors import DermtailError, listing
from dermtail.notes import Notes
from dermtail.progress import Progress


@dataclass(frozen=True)
class Dataset:
    """``labels`` has a row for each case. ``paths`` and ``fingerprints`` go by image, as ``inputs`` lists them.

    Every file is readable, and copies share a group. ``skipped`` says why each bad image was left out.
    """

    labels: Labels
    inputs: NamedInputs
    paths: tuple[Path, ...]
    fingerprints: Fingerprints
    skipped: dict[str, str] = field(default_factory=dict)

    def by_image(self, split: Split) -> Split:
        """A split of the cases, with a row for each image."""
        owners = self.inputs.owners
        return Split(
            replace(split.labels.take(owners), ids=tuple(self.inputs.image_ids), per="image"), split.parts[owners]
        )


def load_dataset(
    folder: Path,
    tables: Sequence[Path],
    reading: Reading,
    by: str,
    skip_bad: bool,
    notes: Notes,
    progress: Progress,
    unplaced: Mapping[str, str] | None = None,
) -> Dataset:
    """The labelled images of a folder. With no tables, each folder directly inside it is a class.

    ``unplaced`` has images that are to be skipped for a fault of their rows, and the faults.
    """
    unplaced = unplaced or {}
    labels = mapped(labels_of(folder, tables, reading, by, notes), reading, notes)
    files = find_images(folder, notes)
    found = files_of(labels.ids, files, folder)
    if (spare := len(files) - len(found) - len(labels.left_out)) > 0:
        notes.remark(f"{spare:,} images in the folder have no label and are not used.")
    found = {image: file for image, file in found.items() if image not in unplaced}
    fingerprints, failures = scan_images(list(found.values()), progress)
    faults = {image: failures[at] for at, image in enumerate(found) if at in failures}
    missing = [image for image in labels.ids if image not in found]
    if (faults or missing) and not (skip_bad and fingerprints.hashes):
        raise _bad_files(folder, missing, list(faults.values()), len(labels))
    skipped = {image: unplaced.get(image, "no such file") for image in missing}
    skipped |= {image: fault.cause for image, fault in faults.items()}
    if skipped:
        labels = _without(labels, skipped, notes)
    paths = tuple(found[image] for image in labels.ids)
    inputs = NamedInputs.one_image_each(labels.ids)
    return Dataset(_with_copies(labels, fingerprints, notes), inputs, paths, fingerprints, skipped)


def labels_of(
    folder: Path | None, tables: Sequence[Path], reading: Reading, by: str, notes: Notes, traits: Sequence[str] = ()
) -> Labels:
    """The labels in the tables; with none, those that came with a download, or the folders by class."""
    if tables or folder is None or (tables := downloaded_tables(folder)):
        return read_labels(tables, reading, by, notes, traits)
    if reading.id_column or reading.label_column or reading.group_column or traits or by in ("patient", "lesion"):
        raise DermtailError("Folders by class have no columns, patients or lesions. Give a label table.")
    return from_class_folders(find_images(folder, Notes(quiet=True)), folder)


def mapped(labels: Labels, reading: Reading, notes: Notes, predicted: Sequence[str] = ()) -> Labels:
    """The labels after ``--map`` and ``--drop``, which may also name the ``predicted`` classes."""
    reading.class_map.check([*labels.classes, *predicted])
    return reading.class_map.in_labels(labels, notes)


def read_truth(
    sources: Sequence[Path], reading: Reading, notes: Notes, predicted: Sequence[str] = (), traits: Sequence[str] = ()
) -> Labels:
    """The labels in tables, or in a folder that ``train`` would take alone."""
    if not sources:
        raise DermtailError("The true classes are missing. Give a label table with --truth.")
    folder = sources[0] if len(sources) == 1 and sources[0].is_dir() else None
    labels = labels_of(folder, () if folder else sources, reading, "auto", notes, traits)
    if labels.unit == "image":
        notes.warn("No lesion or patient ids are known. If a lesion has several images, the intervals are too narrow.")
    return mapped(labels, reading, notes, predicted)


def files_of(ids: Sequence[str], files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """The file of each id that has one, among the files of a folder."""
    index = IdIndex([file.relative_to(folder).as_posix() for file in files], folder)
    present = [image for image in ids if index.find(image) is not None]
    return {image: files[at] for image, at in zip(present, index.locate(present, "file", ""), strict=True)}


def from_class_folders(files: Sequence[Path], folder: Path) -> Labels:
    if loose := [file.name for file in files if file.parent == folder]:
        raise DermtailError(
            f"{folder} holds images that are in no class folder: {listing(loose, 3)}. "
            "Give their labels with --labels, or put each image in a folder named after its class."
        )
    labels = make_labels(name_images(files), [file.relative_to(folder).parts[0].strip() for file in files])
    if {"train", "training"} & (names := {name.lower() for name in labels.classes}) and len(names) <= 3:
        raise DermtailError(
            f"The folders in {folder} ({listing(labels.classes)}) look like parts of a split, not classes. "
            "Give the folder that holds one folder a class, or a table with --labels."
        )
    return labels


def _without(labels: Labels, skipped: dict[str, str], notes: Notes) -> Labels:
    causes = (f"{image} ({cause})" for image, cause in skipped.items())
    notes.warn(f"{len(skipped):,} images are skipped: {listing(causes, len(skipped))}.")
    kept = labels.without(np.array([image in skipped for image in labels.ids]))
    if lost := [name for name in labels.classes if name not in kept.classes]:
        notes.warn(f"No image of {listing(lost)} is left.")
    return kept


def _with_copies(labels: Labels, fingerprints: Fingerprints, notes: Notes) -> Labels:
    if not len(pairs := fingerprints.copies()):
        return labels
    labels = labels.tied(pairs)
    examples = listing((" = ".join(labels.ids[row] for row in pair) for pair in pairs), 3)
    extra = len(labels) - len(np.unique(labels.pictures()))
    notes.remark(f"{extra:,} images are copies of others, and count as the same lesion: {examples}.")
    if torn := mixed_groups(labels.pictures(), labels.targets):
        examples = listing((" = ".join(labels.ids[row] for row in rows[:3]) for rows in torn), 3)
        notes.warn(f"{len(torn):,} pictures have copies with different labels: {examples}. Correct the labels.")
    return labels


def _bad_files(folder: Path, missing: Sequence[str], faults: Sequence[UnreadableError], n: int) -> DermtailError:
    remedy = "Add or replace them."
    if len(missing) + len(faults) < n:
        remedy = "Add or replace them, or go on without them with --skip-bad."
    text = str(unreadable(faults, remedy)) if faults else remedy
    if missing:
        text = f"{folder} has no file for {len(missing):,} of {n:,} images: {listing(missing, 20)}. {text}"
    return DermtailError(text)
