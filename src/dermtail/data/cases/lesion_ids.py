"""The id under which each lesion is a case."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from dermtail.data.names import name_key

_NUMBER = re.compile(r"[a-z]{0,6}[ _-]?\d{1,3}|9+", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"0+|-\d+|99+")
_MOST_IMAGES = 10


def is_number(lesion: str) -> bool:
    """Such as ``7`` or ``L12``, which need not be unique."""
    return bool(_NUMBER.fullmatch(lesion))


def doubtful_id(pairs: Sequence[tuple[str, str]]) -> str:
    """From each image's lesion and patient: a sentence on an id that has too many images to be one lesion's."""
    sizes = Counter(pairs)
    usual = max((n for (lesion, _), n in sizes.items() if not _PLACEHOLDER.fullmatch(lesion)), default=1)
    for (lesion, patient), n in sizes.most_common():
        if (is_number(lesion) and n > _MOST_IMAGES and not patient) or (
            _PLACEHOLDER.fullmatch(lesion) and n > 2 * usual
        ):
            return f"The lesion '{lesion}' has {n:,} images."
    return ""


class LesionIds:
    """From the lesion and the patient of each image; a patient may be empty.

    If some lesion id recurs between patients, or ``by_patient`` says that it did in training, every lesion is named
    ``patient/lesion``.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]], by_patient: bool) -> None:
        self._spellings: dict[str, str] = {}
        self._patients: dict[str, dict[str, str]] = defaultdict(dict)
        for lesion, patient in pairs:
            self._spellings.setdefault(name_key(lesion), lesion)
            if patient:
                self._patients[name_key(lesion)].setdefault(name_key(patient), patient)
        self.by_patient = by_patient or any(len(own) > 1 for own in self._patients.values())

    def of_image(self, image: str, lesion: str, patient: str) -> str:
        """An image whose lesion is unknown, or could be several patients', is a case of its own."""
        patients = self._patients.get(name_key(lesion), {})
        if not lesion or (len(patients) > 1 and not patient):
            return f"{image} (no lesion id)" if name_key(image) in self._spellings else image
        spelled = self._spellings[name_key(lesion)]
        if not self.by_patient or not patients:
            return spelled
        owner = patients[name_key(patient)] if patient else next(iter(patients.values()))
        return f"{owner}/{spelled}"

    def without_images(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Those of these lesions that no image belongs to."""
        found = []
        for lesion, patient in pairs:
            patients = self._patients.get(name_key(lesion), {})
            is_another = self.by_patient and patient and patients and name_key(patient) not in patients
            if is_another or name_key(lesion) not in self._spellings:
                found.append(f"{patient}/{lesion}" if self.by_patient and patient else lesion)
        return list(dict.fromkeys(found))
