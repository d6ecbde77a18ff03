"""Labels joined to their image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.cases.descriptions import Descriptions
from dermtail.data.cases.schema import CaseSchema
from dermtail.data.cases.table import CaseTable, labelled_cases
from dermtail.data.collection import Collection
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
    """``labels`` and ``inputs`` have a row for each case, and ``fingerprints`` one for each of their images.

    Every file is readable, and copies share a group. ``skipped`` says why each bad image was left out.
    """

    labels: Labels
    inputs: CaseTable
    fingerprints: Fingerprints
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def images(self) -> tuple[ImageInput, ...]:
        return self.inputs.images

    def without(self, cases: Bools) -> "Dataset":
        kept = np.flatnonzero(~cases[self.inputs.owners])
        return Dataset(
            self.labels.without(cases), self.inputs.with_images(kept), self.fingerprints.take(kept), self.skipped
        )

    def grouped(self, described: Descriptions, schema: CaseSchema) -> "Dataset":
        """From a case for each image to the cases of a ``schema``."""
        cases = replace(labelled_cases(self.labels, described, schema), images=self.images, kind=self.inputs.kind)
        lost = {row.case for row in described.rows if row.image in self.skipped} - set(cases.ids)
        if lost and schema.per == "lesion":
            subject = counted(
                len(lost), "lesion has no readable image, and is", "lesions have no readable image, and are"
            )
            notes.warn(f"{subject} left out: {listing(sorted(lost), 20)}.", public=f"{subject} left out.")
        return replace(self, labels=cases.labels(self.labels), inputs=cases)

    def by_image(self, split: Split) -> Split:
        """A split of the cases, with a row for each image."""
        owners = self.inputs.owners
        return Split(replace(split.labels.take(owners), ids=self.inputs.image_ids, per="image"), split.parts[owners])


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
        notes.remark(f"{subject} not used.", public=True)
    labels, found = listed.labels, {image: file for image, file in listed.files.items() if image not in unplaced}
    failures: dict[int, UnreadableError] = {}
    contents = list(found.values())
    if not listed.kind.has_pixels:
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
    inputs = CaseTable.of_images(labels.ids, [found[image] for image in labels.ids], listed.kind)
    return Dataset(_with_copies(labels, fingerprints), inputs, fingerprints, skipped)


def _without(labels: Labels, skipped: dict[str, str]) -> Labels:
    causes = (f"{image} ({cause})" for image, cause in skipped.items())
    text = f"{counted(len(skipped), 'image is', 'images are')} skipped"
    notes.warn(f"{text}: {listing(causes, len(skipped))}.", public=f"{text}.")
    kept = labels.without(np.array([image in skipped for image in labels.ids]))
    if lost := [name for name in labels.classes if name not in kept.classes]:
        notes.warn(f"No image of {listing(lost)} is left.", public=True)
    return kept


def _with_copies(labels: Labels, fingerprints: Fingerprints) -> Labels:
    if not len(pairs := fingerprints.copies()):
        return labels
    labels = labels.tied(pairs)
    examples = listing((" = ".join(labels.ids[row] for row in pair) for pair in pairs), 3)
    extra = len(labels) - len(np.unique(labels.pictures()))
    subject = counted(extra, "image is a copy of another, and counts", "images are copies of others, and count")
    notes.remark(f"{subject} as the same lesion: {examples}.", public=f"{subject} as the same lesion.")
    remark_on_shared_pictures(labels)
    if torn := mixed_groups(labels.pictures(), labels.targets):
        examples = listing((" = ".join(labels.ids[row] for row in rows[:3]) for rows in torn), 3)
        subject = counted(len(torn), "picture has", "pictures have")
        notes.warn(
            f"{subject} copies with different labels: {examples}. Correct the labels.",
            public=f"{subject} copies with different labels.",
        )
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
