"""Labels joined to their image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.cases.named_inputs import NamedInputs
from dermtail.data.collection import Collection, embedding_width
from dermtail.data.images.decoding import ImageInput, UnreadableError, unreadable
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labelled_files import labelled_files
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.linking import mixed_groups
from dermtail.data.names import mismatch
from dermtail.data.scan import scan_images
from dermtail.data.sources.joining import remark_on_shared_pictures
from dermtail.data.split import Split
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError, counted, listing
from dermtail.progress import Progress


@dataclass(frozen=True)
class Dataset:
    """``labels`` has a row for each case. ``images`` and ``fingerprints`` go by image, as ``inputs`` lists them.

    Every file is readable, and copies share a group. ``skipped`` says why each bad image was left out.
    """

    labels: Labels
    inputs: NamedInputs
    images: tuple[ImageInput, ...]
    fingerprints: Fingerprints
    skipped: dict[str, str] = field(default_factory=dict)

    @cached_property
    def embedding_width(self) -> int:
        """0, unless the images are known only by their embeddings."""
        return embedding_width(self.images)

    def without(self, rows: Bools) -> "Dataset":
        """The other images, before they are grouped into cases."""
        labels, kept = self.labels.without(rows), np.flatnonzero(~rows)
        images = tuple(self.images[row] for row in kept)
        return Dataset(
            labels, NamedInputs.one_image_each(labels.ids), images, self.fingerprints.take(kept), self.skipped
        )

    def by_image(self, split: Split) -> Split:
        """A split of the cases, with a row for each image."""
        owners = self.inputs.owners
        return Split(
            replace(split.labels.take(owners), ids=tuple(self.inputs.image_ids), per="image"), split.parts[owners]
        )


def load_dataset(
    folder: Path | Collection,
    tables: Sequence[TablePlace],
    reading: Reading,
    by: str,
    skip_bad: bool,
    progress: Progress,
    unplaced: Mapping[str, str] | None = None,
) -> Dataset:
    """The labelled images of a folder, or of a file of sources. With no tables, each inner folder is a class.

    ``unplaced`` has images that are to be skipped for a fault of their rows, and the faults.
    """
    unplaced = unplaced or {}
    listed = labelled_files(folder, tables, reading, by)
    if listed.unlabelled:
        place = "" if isinstance(folder, Collection) else " in the folder"
        subject = counted(
            len(listed.unlabelled), f"image{place} has no label and is", f"images{place} have no label and are"
        )
        notes.remark(f"{subject} not used.")
    labels, found = listed.labels, {image: file for image, file in listed.files.items() if image not in unplaced}
    failures: dict[int, UnreadableError] = {}
    if embedding_width(contents := list(found.values())):
        fingerprints = replace(Fingerprints.unknown(len(found)), hashes=tuple(map(content_hash, contents)))
    else:
        fingerprints, failures = scan_images(contents, progress)
    faults = {image: failures[at] for at, image in enumerate(found) if at in failures}
    if isinstance(folder, Collection):
        faults = {image: UnreadableError(image, fault.cause) for image, fault in faults.items()}
    missing = [image for image in labels.ids if image not in found]
    spare = [each.name if isinstance(each, Path) else name for name, each in listed.unlabelled.items()]
    hint = mismatch([image for image in missing if image not in unplaced], spare)
    if (faults or missing) and not (skip_bad and fingerprints.hashes):
        raise _bad_files(folder, missing, list(faults.values()), len(labels), hint)
    if hint:
        notes.warn(hint.strip())
    skipped = {image: unplaced.get(image, "no such file") for image in missing}
    skipped |= {image: fault.cause for image, fault in faults.items()}
    if skipped:
        labels = _without(labels, skipped)
    images = tuple(found[image] for image in labels.ids)
    inputs = NamedInputs.one_image_each(labels.ids)
    return Dataset(_with_copies(labels, fingerprints), inputs, images, fingerprints, skipped)


def _without(labels: Labels, skipped: dict[str, str]) -> Labels:
    causes = (f"{image} ({cause})" for image, cause in skipped.items())
    notes.warn(f"{counted(len(skipped), 'image is', 'images are')} skipped: {listing(causes, len(skipped))}.")
    kept = labels.without(np.array([image in skipped for image in labels.ids]))
    if lost := [name for name in labels.classes if name not in kept.classes]:
        notes.warn(f"No image of {listing(lost)} is left.")
    return kept


def _with_copies(labels: Labels, fingerprints: Fingerprints) -> Labels:
    if not len(pairs := fingerprints.copies()):
        return labels
    labels = labels.tied(pairs)
    examples = listing((" = ".join(labels.ids[row] for row in pair) for pair in pairs), 3)
    extra = len(labels) - len(np.unique(labels.pictures()))
    subject = counted(extra, "image is a copy of another, and counts", "images are copies of others, and count")
    notes.remark(f"{subject} as the same lesion: {examples}.")
    remark_on_shared_pictures(labels)
    if torn := mixed_groups(labels.pictures(), labels.targets):
        examples = listing((" = ".join(labels.ids[row] for row in rows[:3]) for rows in torn), 3)
        subject = counted(len(torn), "picture has", "pictures have")
        notes.warn(f"{subject} copies with different labels: {examples}. Correct the labels.")
    return labels


def _bad_files(
    folder: Path | Collection, missing: Sequence[str], faults: Sequence[UnreadableError], n: int, hint: str
) -> DermtailError:
    remedy = "Add or replace them."
    if len(missing) + len(faults) < n:
        remedy = "Add or replace them, or go on without them with --skip-bad."
    if hint and not faults:
        remedy = f"Otherwise, {remedy[0].lower()}{remedy[1:]}"
    text = str(unreadable(faults, remedy)) if faults else remedy
    if missing:
        lacking = "entry" if isinstance(folder, Collection) else "file"
        text = f"{folder} has no {lacking} for {len(missing):,} of {n:,} images: {listing(missing, 20)}. {hint}{text}"
    return DermtailError(text)
