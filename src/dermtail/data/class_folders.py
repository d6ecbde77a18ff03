"""Labels from one folder a class, and refusing the folders that are something else."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.images.files import name_images
from dermtail.data.labels.columns import part_number
from dermtail.data.labels.groups import groups_in_names, with_exported_copies
from dermtail.data.labels.labels import Labels, make_labels
from dermtail.data.labels.malignant import malignancy
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.names import IdIndex, words_of
from dermtail.data.tables.table import TABLE_SUFFIXES
from dermtail.errors import DermtailError, listing
from dermtail.files import is_litter

_PART_OF_A_SPLIT = re.compile(
    r"(train(ing)?|val(id|idation)?|test(ing)?|dev|eval|holdout|fold)(set|dir|data|images|imgs)?"
)
_PIECES = {"part", "batch", "chunk", "shard", "archive", "volume", "vol", "images", "zip"}


def from_class_folders(files: Sequence[Path], folder: Path) -> Labels:
    if loose := [file.name for file in files if file.parent == folder]:
        raise DermtailError(
            f"{folder} holds images that are in no class folder: {listing(loose, 3)}. "
            "Give their labels with --labels, or put each image in a folder named after its class."
        )
    ids = name_images(files)
    paths = [file.relative_to(folder).parts for _, file in sorted(zip(ids, files, strict=True))]
    classes, inner = [parts[0].strip() for parts in paths], ["/".join(parts[1:-1]).casefold() for parts in paths]
    unit, groups = groups_in_names(["/".join(parts[1:]) for parts in paths])
    if groups is None and len(set(inner)) >= max(3 * len(set(classes)), len(paths) ** 0.5, 1):  # Too many for subtypes.
        notes.remark(f"The images of each inner folder, such as '{max(inner)}', stay together.")
        unit, groups = "group", inner
    labels = make_labels(sorted(ids), classes, groups, unit)
    if not len(labels):
        return labels
    _refuse_if_a_table_differs(labels, folder)
    _refuse_if_named_otherwise(labels.classes, folder)
    if (own_split := np.array([part_number(name.partition("/")[0]) for name in inner])).min() >= 0:
        labels = replace(labels, parts=own_split)
    else:
        _check_if_alike_inside(paths, folder)
    return with_exported_copies(labels)


def _refuse_if_named_otherwise(names: Sequence[str], folder: Path) -> None:
    words = list(map(words_of, names))
    parts = [own for own in words if any(map(_PART_OF_A_SPLIT.fullmatch, own))]
    is_numbered = all(re.search(r"\d", name) for name in names) and all(own == words[0] for own in words)
    if len(parts) > 1 or any("train" in word for own in parts for word in own):
        kind = "parts of a split"
    elif is_numbered and _PIECES & set(words[0]):
        kind = "pieces of an archive"
    else:
        return
    raise DermtailError(
        f"The folders in {folder} ({listing(names)}) look like {kind}, not classes. "
        "Give the folder that holds one folder a class, or a table with --labels."
    )


def _refuse_if_a_table_differs(by_folder: Labels, folder: Path) -> None:
    """A table beside the folders that labels their images, and puts no folder's mostly in one class of its own."""
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() not in TABLE_SUFFIXES or is_litter(file.name):
            continue
        try:
            with notes.gathering(quiet=True):
                table = read_labels([file], Reading(), "image")
        except DermtailError:
            continue
        index, classes = IdIndex(by_folder.ids, folder), defaultdict(list)
        for image, target in zip(table.ids, table.targets.tolist(), strict=True):
            for row in index.matches(image):
                classes[by_folder.targets[row]].append(target)
        usual = {at: max(set(own), key=own.count) for at, own in classes.items()}
        listed, agreeing = sum(map(len, classes.values())), sum(own.count(usual[at]) for at, own in classes.items())
        is_another_grouping = agreeing < 0.9 * listed or (len(set(usual.values())) == 1 < len(usual))
        if listed >= len(by_folder) / 2 and is_another_grouping:
            raise DermtailError(
                f"{file} labels these images otherwise than their folders do ({listing(by_folder.classes)}). "
                f"Add --labels {file}; or, if the folders are the classes, move that table away."
            )


def _check_if_alike_inside(paths: Sequence[tuple[str, ...]], folder: Path) -> None:
    inside: dict[str, set[str]] = defaultdict(set)
    for parts in paths:
        inside[parts[0]].update(name.casefold() for name in parts[1:-1][:1])
    if len(inside) > 1 and len(shared := set.intersection(*inside.values())) > 1:
        if all(malignancy(name) is None for name in inside) and all(malignancy(name) is not None for name in shared):
            raise DermtailError(
                f"The folders in {folder} ({listing(inside)}) each hold the diagnoses {listing(sorted(shared))}, so "
                "either could be the classes. Give one of those folders, or a table with --labels."
            )
        notes.warn(
            f"The classes are taken to be {listing(inside)}, and each holds the folders {listing(sorted(shared))}. If "
            f"those are the classes, give one of the folders in {folder}, or a table with --labels."
        )
