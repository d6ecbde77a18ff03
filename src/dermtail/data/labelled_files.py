"""The labels of a folder or of a ``SOURCES.toml``, and the file of each labelled image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from dermtail import notes
from dermtail.data.class_folders import from_class_folders
from dermtail.data.collection import Collection, of_embeddings, of_packed
from dermtail.data.download.published import downloaded_tables
from dermtail.data.embeddings import is_embeddings_file
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import find_images, name_images, one_of_namesakes
from dermtail.data.images.packed import is_packed
from dermtail.data.kinds import PICTURES, InputKind
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.names import IdIndex, column_key
from dermtail.data.sources.cases import has_field
from dermtail.data.sources.file import SOURCE, is_sources_file, read_sources
from dermtail.data.sources.joining import join_labels
from dermtail.data.sources.mixes import remark_on_classes
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError, counted, listing

Item = TypeVar("Item")


@dataclass(frozen=True)
class LabelledFiles:
    """``files`` has each labelled image that has one. ``unlabelled`` has the other files, under ids of their own."""

    labels: Labels
    files: Mapping[str, ImageInput]
    unlabelled: Mapping[str, ImageInput]
    kind: InputKind = PICTURES


def labelled_files(place: Path | Collection, tables: Sequence[TablePlace], reading: Reading, by: str) -> LabelledFiles:
    """``place`` holds the images, or is a file of sources. Images that are left out on request are in neither."""
    if isinstance(place, Path) and is_embeddings_file(place):
        place = of_embeddings(place, reading.encodings)
    if isinstance(place, Path) and is_packed(place):
        place = of_packed(place)
    if isinstance(place, Collection):
        return _in_collection(place, tables, reading, by)
    if not is_sources_file(place):
        labels = mapped(labels_of(place, tables, reading, by), reading)
        return with_files(labels, find_images(place), place)
    sources, parts = read_sources(place, tables, reading), []
    files, unlabelled, makers = dict[str, ImageInput](), dict[str, ImageInput](), []
    for source in sources:
        with source.named():
            own = labelled_files(source.images, source.tables, source.reading, by)
        parts.append(own.labels)
        makers.append(own.kind.made_by)
        files |= {source.qualified(image): file for image, file in own.files.items()}
        unlabelled |= {source.qualified(image): file for image, file in own.unlabelled.items()}
    labels = mapped(join_labels(sources, parts), reading)
    remark_on_classes(labels)
    files = {image: files[image] for image in labels.ids if image in files}
    return LabelledFiles(labels, files, unlabelled, InputKind.of(files.values(), makers))


def _in_collection(collection: Collection, tables: Sequence[TablePlace], reading: Reading, by: str) -> LabelledFiles:
    if not (tables := tables or collection.tables):
        raise DermtailError(f"{collection} has no labels. Give their table with --labels.")
    labels = mapped(read_labels(tables, reading, by), reading)
    names = list(collection.items)
    index = IdIndex(names, collection)
    owned = _owned(labels.ids, names, index)
    used = {*owned.values(), *(names[at] for image in labels.left_out for at in index.matches(image))}
    unlabelled = {name: each for name, each in collection.items.items() if name not in used}
    files = {image: collection.items[name] for image, name in owned.items()}
    return LabelledFiles(labels, files, unlabelled, InputKind.of(collection.items.values(), [collection.made_by]))


def with_files(labels: Labels, files: Sequence[Path], folder: Path) -> LabelledFiles:
    """Match the labels to the files of a folder."""
    files = _without_namesakes(labels.ids, files, folder)
    index = _index_of(files, folder)
    owned = _owned(labels.ids, files, index)
    filtered = {files[at] for image in labels.left_out for at in index.matches(image)}
    spare, taken = sorted(set(files) - set(owned.values()) - filtered), set(labels.ids)
    unlabelled = {}
    for name, file in zip(name_images(spare), spare, strict=True):
        unlabelled[file.relative_to(folder).as_posix() if name in taken else name] = file
    return LabelledFiles(labels, owned, unlabelled)


def labels_of(
    folder: Path | None, tables: Sequence[TablePlace], reading: Reading, by: str, traits: Sequence[str] = ()
) -> Labels:
    """The labels in the tables; with none, those that came with a download, or the folders by class."""
    if tables or folder is None or (tables := downloaded_tables(folder)):
        return read_labels(tables, reading, by, traits)
    named = reading.id_column or reading.label_column or reading.group_column or reading.where or traits
    if named or by in ("patient", "lesion"):
        raise DermtailError("Folders by class have no columns, patients or lesions. Give a label table.")
    with notes.gathering(quiet=True):
        files = find_images(folder)
    return from_class_folders(files, folder)


def mapped(labels: Labels, reading: Reading, predicted: Sequence[str] = ()) -> Labels:
    """The labels after ``--map`` and ``--drop``, which may also name the ``predicted`` classes."""
    reading.class_map.check([*labels.classes, *predicted])
    return reading.class_map.in_labels(labels)


def read_truth(
    paths: Sequence[TablePlace], reading: Reading, predicted: Sequence[str] = (), traits: Sequence[str] = ()
) -> Labels:
    """The labels in tables, or in a folder or a file of sources that ``train`` would take alone."""
    if not paths:
        raise DermtailError("The true classes are missing. Give a label table with --truth.")
    on_disk = [path for path in paths if isinstance(path, Path)]
    if file := next(filter(is_sources_file, on_disk), None):
        labels = _truth_of_sources(file, [path for path in paths if path != file], reading, traits)
    else:
        folder = on_disk[0] if len(paths) == len(on_disk) == 1 and on_disk[0].is_dir() else None
        labels = labels_of(folder, () if folder else paths, reading, "auto", traits)
    if labels.unit == "image":
        notes.warn(
            "No lesion or patient ids are known. If a lesion has several images, the intervals are too narrow.",
            public=True,
        )
    return mapped(labels, reading, predicted)


def files_of(ids: Sequence[str], files: Sequence[Path], folder: Path) -> dict[str, Path]:
    """The file of each id that has one, among the files of a folder."""
    with notes.gathering(quiet=True):
        files = _without_namesakes(ids, files, folder)
    return _owned(ids, files, _index_of(files, folder))


def _without_namesakes(ids: Sequence[str], files: Sequence[Path], folder: Path) -> list[Path]:
    """Where an id matches several files that are one image, one of them is kept."""
    index, spare = _index_of(files, folder), set[Path]()
    for image in ids:
        namesakes = [files[at] for at in index.matches(image)]
        if len(namesakes) > 1 and (kept := one_of_namesakes(namesakes)):
            spare |= set(namesakes) - {kept}
    if spare:
        names = listing((file.relative_to(folder).as_posix() for file in sorted(spare)), 3)
        subject = counted(len(spare), "file repeats", "files repeat")
        notes.remark(
            f"{subject} another of the same id, byte for byte or as its DICOM or AVIF form, and "
            f"count as one image with it: {names}."
        )
    return [file for file in files if file not in spare]


def _index_of(files: Sequence[Path], folder: Path) -> IdIndex:
    return IdIndex([file.relative_to(folder).as_posix() for file in files], folder)


def _owned(ids: Sequence[str], files: Sequence[Item], index: IdIndex) -> dict[str, Item]:
    present = [image for image in ids if index.find(image) is not None]
    return {image: files[at] for image, at in zip(present, index.locate(present, "file", ""), strict=True)}


def _truth_of_sources(file: Path, others: Sequence[TablePlace], reading: Reading, traits: Sequence[str]) -> Labels:
    """The source is a trait too, so that the scores are broken down by it."""
    sources, parts = read_sources(file, others, reading), []
    columns = [name for name in traits if column_key(name) != SOURCE]
    if absent := [name for name in columns if not any(has_field(source, name) for source in sources)]:
        raise DermtailError(f"--by {absent[0]}: no source has such a column. Check its name.")
    for source in sources:
        with source.named():
            own_columns = [name for name in columns if has_field(source, name)]
            own = labels_of(source.images, source.tables, source.reading, "auto", own_columns)
            if traits and not own_columns:
                own = replace(own, traits={})
            parts.append(mapped(own, source.reading))
    labels = join_labels(sources, parts)
    assert labels.sources is not None
    return replace(labels, traits={SOURCE: labels.sources, **labels.traits})
