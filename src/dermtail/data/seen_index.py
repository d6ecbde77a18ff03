"""The one rule for which new cases a model has seen."""

import math
import re
from collections.abc import Container, Mapping

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.cases.table import CaseTable
from dermtail.data.dataset import Dataset
from dermtail.data.duplicates.known import photographed_before
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import IdIndex, id_key, name_key
from dermtail.data.seen import Seen, id_digest
from dermtail.errors import DermtailError, counted, listing
from dermtail.progress import Progress

_ARCHIVE_ID = re.compile(r"(ISIC|IL|HAM)_\d{7}", re.IGNORECASE)
_COUNTER = re.compile(
    r"(les(ion)?|case|pat(ient)?|im(g|age)|dsc[fn]?|photo|[a-z])?[ _-]?\d{1,6}|\(.* \d+\)", re.IGNORECASE
)
_MOST_SEARCHED = 50_000
"""The model's images and the new ones together. It bounds the search's time, and the keypoints in the cache."""
_LEAST_IMAGES, _LEAST_SHARE = 20, 0.01
"""For fewer images, or fewer new ones than this share of the model's own, the search would outlast a prediction."""


class SeenIndex:
    """The model's own ``digests`` know bytes and ISIC ids. Any records also know copies and other ids, and
    lead to the images, among which other photographs of a lesion can be searched for.
    """

    def __init__(self, digests: frozenset[str], seen: Seen | None) -> None:
        self._digests, self._seen, self._fingerprints = digests, seen, Fingerprints.unknown(0)
        self._images, self._lesions = IdIndex([], "The model"), frozenset[str]()
        self.is_whole = seen is not None and digests <= seen.digests()
        if seen is not None:
            self._rows = rows = seen.split.rows("train", "val").tolist()
            self._hashes = frozenset(seen.fingerprints.hashes)
            self._fingerprints = seen.fingerprints.take(rows)
            self._images = IdIndex([_original(seen.split.labels.ids[row]) for row in rows], "The model")
            self._lesions = frozenset(name_key(seen.lesions[row]) for row in rows) if seen.lesions else frozenset()

    def marks(self, cases: CaseTable, fingerprints: Fingerprints) -> tuple[str, ...]:
        """For each case: ``content`` if an image of it is a copy, ``id`` if an id settles it, and otherwise nothing.

        Two clinics may both have an ``IMG_0001``, or a lesion 7. So beside another picture only an archive's id counts,
        and where no picture can tell, any id but a mere counter. A row of a table has nothing but its id.
        """
        marks = ["id" if self._knows_lesion(case) and _is_distinctive(case) else "" for case in cases.ids]
        copies = fingerprints.among(self._fingerprints) | np.array(
            [each in self._digests for each in fingerprints.hashes]
        )
        for image, owner, is_copy in zip(cases.image_ids, cases.owners.tolist(), copies, strict=True):
            if is_copy:
                marks[owner] = "content"
            elif not marks[owner] and id_digest(image) in self._digests:
                marks[owner] = "id"
            elif not marks[owner] and self._images.matches(_original(image)):
                settles = _ARCHIVE_ID.search(image) if cases.kind.has_pixels else _is_distinctive(image)
                marks[owner] = "id" if settles or not cases.images else ""
        return tuple(marks)

    def knows(self, dataset: Dataset, progress: Progress) -> Bools:
        """For each case: whether it has a mark, or is photographed again."""
        cases, hashes = dataset.inputs, dict(zip(dataset.inputs.image_ids, dataset.fingerprints.hashes, strict=True))
        marks = dict(zip(cases.ids, self.marks(cases, dataset.fingerprints), strict=True))
        again = self.photographed_again(marks, cases, hashes, progress)
        return np.array([bool(mark) or case in again for case, mark in marks.items()])

    def photographed_again(
        self,
        marks: Mapping[str, str],
        cases: CaseTable,
        hashes: Mapping[str, str],
        progress: Progress,
        skips_few: bool = False,
    ) -> set[str]:
        """The cases that have none of the ``marks``, and show a seen lesion in another photograph.

        ``hashes`` has the readable images, by id. The model's own test set was searched in training.
        """
        seen = self._seen
        if seen is None or not (cases.kind.has_pixels and cases.images):
            return set()
        rows = self._rows
        new = [
            (cases.ids[owner], hashes[image], content)
            for image, owner, content in zip(cases.image_ids, cases.owners.tolist(), cases.images, strict=True)
            if image in hashes and hashes[image] not in self._hashes and not marks[cases.ids[owner]]
        ]
        if not new:
            return set()
        skipped = "Other photographs of the model's lesions were not searched for"
        least = math.ceil(_LEAST_SHARE * len(rows))
        if skips_few and (len(hashes) < _LEAST_IMAGES or len(new) < least):
            notes.remark(f"{skipped}. That takes {max(least, _LEAST_IMAGES):,} new images at once.")
            return set()
        if len(new) + len(rows) > _MOST_SEARCHED:
            notes.warn(
                f"{skipped}: with its own, these are over {_MOST_SEARCHED:,} images. `dermtail audit` has no limit."
            )
            return set()
        files, groups = [seen.files[row] if seen.files else "" for row in rows], seen.split.labels.groups[rows]
        images = {digest: content for _, digest, content in new}
        try:
            found = photographed_before(files, self._fingerprints.hashes, groups, images, progress)
        except DermtailError as error:  # Predicting must work where no cache can be written.
            notes.warn(f"{skipped}. {error}")
            return set()
        return {case for case, digest, _ in new if digest in found}

    def warn_of_namesakes(self, cases: CaseTable, new: Container[str]) -> None:
        """Of the ``new`` cases whose ids the model knows, though that settles nothing."""
        namesakes = {case: None for case in cases.ids if case in new and self._knows_lesion(case)}
        for image, owner in zip(cases.image_ids, cases.owners.tolist(), strict=True):
            if cases.ids[owner] in new and self._images.matches(_original(image)):
                namesakes[cases.ids[owner]] = None
        if namesakes:
            per = cases.schema.per
            notes.warn(
                f"{counted(len(namesakes), f'{per} has', f'{per}s have')} the id of an image or a lesion that the "
                f"model has seen, and another picture ({listing(namesakes, 3)}). They count as new. If they show "
                "the same lesions, leave them out."
            )

    def _knows_lesion(self, case: str) -> bool:
        return bool(self._lesions) and name_key(case) in self._lesions


def with_their_groups(labels: Labels, seen: Bools) -> Bools:
    """Another photograph of a seen lesion or patient is no new case either."""
    return np.isin(labels.groups, labels.groups[seen])


def _is_distinctive(name: str) -> bool:
    return not _COUNTER.fullmatch(name.rpartition("/")[2])


def _original(image: str) -> str:
    """ISIC 2019 adds ``_downsampled`` to the ids of some images from earlier years."""
    return "/".join(id_key(image)).removesuffix("_downsampled")
