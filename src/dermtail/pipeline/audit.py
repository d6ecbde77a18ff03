"""``dermtail audit``."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast

import numpy as np

from dermtail import notes
from dermtail.auditing.candidates import proposed_pairs
from dermtail.auditing.findings import LISTED_PAIRS, Audit, Pair, torn_groups, write_pairs
from dermtail.cluster import on_cluster
from dermtail.data.arrays import Ints
from dermtail.data.cache import CachedRows
from dermtail.data.class_folders import from_class_folders
from dermtail.data.collection import Collection, ImageSet, open_images
from dermtail.data.download.published import downloaded_tables
from dermtail.data.duplicates.search import distinct_rows, match_images
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import find_images
from dermtail.data.kinds import InputKind
from dermtail.data.labelled_files import LabelledFiles, labelled_files, mapped, with_files
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.labels.reading import read_labels
from dermtail.data.linking import linked, mixed_groups
from dermtail.data.names import IdIndex
from dermtail.data.pairs import PAIRS_FILE
from dermtail.data.scan import scan_images
from dermtail.data.sources.file import is_sources_file
from dermtail.data.split import PARTS, read_parts
from dermtail.data.tables.frames import TableInput, TableInputs, TablePlace, as_table, as_tables
from dermtail.errors import DermtailError, counted
from dermtail.files import StrPath, check_out_folder, new_folder
from dermtail.networks.spec import BackboneRequest
from dermtail.progress import Progress, silent
from dermtail.report.audit import write_audit

BACKBONE = "facebook/dinov2-small"


@dataclass(frozen=True)
class _Likenesses:
    """``ties`` is ``[pair, 2]``, the rows of all the copies and confirmed pairs."""

    unreadable: dict[str, str]
    copies: list[list[str]]
    pairs: list[Pair]
    ties: Ints


@notes.gathering()
def audit(
    images: ImageSet | None = None,
    labels: TableInputs = (),
    *,
    split: TableInput | None = None,
    out: StrPath | None = None,
    backbone: str = BACKBONE,
    overwrite: bool = False,
    device: str = "auto",
    ray: str | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Audit:
    """Look for what would break a run or inflate its scores: bad files, copies, near-duplicates, conflicts and leaks.

    Args:
        images: The folder of images, a `SOURCES.toml`, or images in memory. Without it, only the tables are checked.
        labels: One or more label tables, as paths or data frames.
        split: A table with the columns `image` and `split`, to check for leaks.
        out: A folder that gets a page of pictures, and the `pairs.csv` that `split` and `train` take as `duplicates`.
        backbone: A network that proposes further near-duplicates. `"none"` needs no download, and finds slightly fewer.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        ray: The address of a Ray cluster, such as `"auto"`, whose workers then run the backbone on the images.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        The findings. A bad image is a finding, and no error.

    Raises:
        DermtailError: There is nothing to audit, a table is unusable, or `out` is taken.

    Example:
        ```python
        found = dermtail.audit("images", "labels.csv", backbone="none", out="audit")
        print(found.unreadable, found.copies)
        ```
    """
    if out is not None:
        check_out_folder(Path(out), overwrite)
    reading = Reading(**options)
    place, tables = (None, as_tables(labels, "labels")) if images is None else open_images(images, labels, reading)
    known, files = _gather(place, tables, reading)
    if not InputKind.of(files.values()).has_pixels:
        raise DermtailError("The audit compares pictures, which embeddings lack. Give the images, or only --labels.")
    # The labelled images come first. Each of the others is a lesion of its own.
    ids = list(dict.fromkeys([*known.ids, *files]))
    parts = None if split is None else _parts(as_table(split, "the split"), ids, reading)
    alone = len(known.left_out) + np.arange(len(known), len(ids))
    groups = np.r_[known.groups, alone]
    lesions = np.arange(len(ids)) if known.lesions is None else np.r_[known.lesions, alone]
    with on_cluster(ray, device) as own:
        found = _likenesses(ids, files, lesions, backbone, own, progress)
    names = {image: known.classes[at] for image, at in zip(known.ids, known.targets, strict=True)}
    counts, group_counts = known.counts().tolist(), known.group_counts().tolist()
    order = np.argsort(-known.counts(), kind="stable")
    result = Audit(
        n=len(known) or len(files),
        classes={known.classes[at]: counts[at] for at in order},
        unit=known.unit,
        groups={known.classes[at]: group_counts[at] for at in order},
        unlabelled=ids[len(known) :],
        missing=[image for image in known.ids if image not in files and images is not None],
        unreadable=found.unreadable,
        copies=found.copies,
        pairs=found.pairs,
        crossing=None if parts is None else torn_groups(ids, groups, found.ties, parts),
        conflicts=torn_groups(ids, lesions, found.ties, names),
        has_images=images is not None,
    )
    if out is not None:
        with new_folder(Path(out), overwrite) as draft:
            write_pairs(draft / PAIRS_FILE, result.pairs, names)
            (draft / "audit.json").write_text(json.dumps(result.to_dict(), indent=1), encoding="utf-8")
            write_audit(draft / "report.html", result, files, names, parts or {})
    return result


def _gather(
    folder: Path | Collection | None, tables: list[TablePlace], reading: Reading
) -> tuple[Labels, Mapping[str, ImageInput]]:
    """The labels, which may be none, and each image's file under its id."""
    if folder is None and not tables:
        raise DermtailError("There is nothing to audit. Give a folder of images, or a table with --labels.")
    if folder is None:
        notes.remark("Without the folder of images, only the tables are checked.")
        found = LabelledFiles(mapped(read_labels(tables, reading, "auto"), reading), {}, {})
    elif (
        isinstance(folder, Collection)
        or tables
        or reading.where
        or is_sources_file(folder)
        or downloaded_tables(folder)
    ):
        found = labelled_files(folder, tables, reading, "auto")
    else:  # Here, an image may lie in no class folder.
        files = find_images(folder)
        labels = from_class_folders([file for file in files if file.parent != folder], folder)
        found = with_files(mapped(labels, reading) if len(labels) else labels, files, folder)
    if found.labels.unit == "image":
        notes.warn("No lesion or patient ids are known. Only the pairs found here can keep a lesion on one side.")
    return found.labels, {**found.files, **found.unlabelled}


def _parts(split: TablePlace, ids: Sequence[str], reading: Reading) -> dict[str, str]:
    listed, parts = read_parts(split, reading.encodings)
    index = IdIndex(listed, split)
    placed = {image: PARTS[parts[at]] for image in ids if (at := index.find(image)) is not None}
    if not placed:
        raise DermtailError(f"{split} names none of these images. Give their own split.")
    if len(placed) < len(ids):
        notes.warn(f"{counted(len(ids) - len(placed), 'image has', 'images have')} no set in {split.name}.")
    return placed


def _likenesses(
    ids: Sequence[str], files: Mapping[str, ImageInput], lesions: Ints, backbone: str, device: str, progress: Progress
) -> _Likenesses:
    rows = np.flatnonzero([image in files for image in ids])
    fingerprints, failures = scan_images([files[ids[row]] for row in rows.tolist()], progress)
    unreadable = {ids[rows[at]]: fault.cause for at, fault in failures.items()}
    if not len(rows := np.delete(rows, list(failures))):
        return _Likenesses(unreadable, [], [], np.empty((0, 2), np.int64))
    copies = fingerprints.copies()
    pictures = linked(copies, len(rows))
    sets = [[ids[row] for row in rows[group].tolist()] for group in mixed_groups(pictures, np.arange(len(rows)))]
    pairs = [Pair(ids[a], ids[b], None, True) for a, b in rows[copies] if lesions[a] != lesions[b]]
    firsts = distinct_rows(fingerprints, copies)
    paths, hashes = [files[ids[row]] for row in rows[firsts]], fingerprints.take(firsts).hashes
    apart = linked(lesions[rows[copies]], lesions.max() + 1)[lesions[rows[firsts]]]

    def features() -> CachedRows | None:
        if backbone == "none":
            return None
        from dermtail.feature_cache import cached_features
        from dermtail.networks.loading.factory import create_backbone
        from dermtail.networks.runtime import choose_runtime

        runtime, layers = choose_runtime(device), (6, 9, 12) if backbone == BACKBONE else ()
        try:
            encoder = create_backbone(BackboneRequest(backbone, "pretrained", 112, "gray-world", layers, ("centre",)))
        except DermtailError as error:
            raise DermtailError(f"{error} To go without a backbone, add --backbone none.") from error
        return cast(CachedRows, cached_features(encoder, paths, hashes, 1, runtime, progress)[0])

    near, matches, confirmed = match_images(paths, hashes, apart, progress, proposed_pairs(features, apart, progress))
    near, listed = np.sort(rows[firsts][near], axis=1), slice(max(LISTED_PAIRS, confirmed.sum()))
    for (a, b), count, is_one in zip(near[listed], matches[listed].tolist(), confirmed[listed].tolist(), strict=True):
        pairs.append(Pair(ids[a], ids[b], count, is_one))
    return _Likenesses(unreadable, sets, pairs, np.concatenate([rows[copies], near[confirmed]]))
