"""Labels joined to their image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dermtail.data.images import content_hash, find_images, name_images
from dermtail.data.label_tables import Columns, read_labels
from dermtail.data.labels import Labels, make_labels
from dermtail.data.names import IdIndex
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.notes import Notes


@dataclass(frozen=True)
class Dataset:
    labels: Labels
    paths: tuple[Path, ...]

    @cached_property
    def hashes(self) -> tuple[str, ...]:
        return tuple(map(content_hash, self.paths))


def load_dataset(folder: Path, tables: Sequence[StrPath], columns: Columns, by: str, notes: Notes) -> Dataset:
    """The labelled images of a folder. With no tables, each folder directly inside it is a class."""
    if not tables:
        if columns != Columns() or by in ("patient", "lesion"):
            raise DermtailError("Folders by class have no columns, patients or lesions. Give a table with --labels.")
        return _from_class_folders(folder, notes)
    labels = read_labels(tables, columns, by, notes)
    files = find_images(folder, notes)
    paths = files_of(labels.ids, files, folder)
    if spare := len(files) - len(paths):
        notes.remark(f"{spare:,} images in the folder have no label and are not used.")
    return Dataset(labels, paths)


def read_truth(sources: Sequence[Path], columns: Columns, notes: Notes) -> Labels:
    """The labels in tables, or in a folder that holds one folder a class."""
    if not sources:
        raise DermtailError("The true classes are missing. Give a label table with --truth.")
    if len(sources) == 1 and sources[0].is_dir():
        labels = load_dataset(sources[0], (), columns, "auto", notes).labels
    else:
        labels = read_labels(sources, columns, "auto", notes)
    if labels.unit == "image":
        notes.warn("No lesion or patient ids are known. If a lesion has several images, the intervals are too narrow.")
    return labels


def files_of(ids: Sequence[str], files: Sequence[Path], folder: Path) -> tuple[Path, ...]:
    """The file of each id, among the files of a folder."""
    index = IdIndex([file.relative_to(folder).as_posix() for file in files], folder)
    found = index.locate(ids, "file", "Add the files, or remove their rows from the label table.")
    return tuple(files[at] for at in found)


def _from_class_folders(folder: Path, notes: Notes) -> Dataset:
    files = find_images(folder, notes)
    if loose := [file.name for file in files if file.parent == folder]:
        raise DermtailError(
            f"{folder} holds images that are in no class folder: {listing(loose, 3)}. "
            "Give their labels with --labels, or put each image in a folder named after its class."
        )
    ids = name_images(files)
    labels = make_labels(ids, [file.relative_to(folder).parts[0].strip() for file in files])
    if {"train", "training"} & (names := {name.lower() for name in labels.classes}) and len(names) <= 3:
        raise DermtailError(
            f"The folders in {folder} ({listing(labels.classes)}) look like parts of a split, not classes. "
            "Give the folder that holds one folder a class, or a table with --labels."
        )
    paths = dict(zip(ids, files, strict=True))
    return Dataset(labels, tuple(paths[image] for image in labels.ids))
