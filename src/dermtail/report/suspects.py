"""The most suspect labels, with their pictures."""

from collections.abc import Mapping
from dataclasses import dataclass

from dermtail.data.images.decoding import ImageInput
from dermtail.evaluation.suspects import Suspects
from dermtail.report.photos import photo

_SHOWN = 24


@dataclass(frozen=True)
class SuspectCase:
    id: str
    label: str
    label_probability: float
    likeliest: str
    likeliest_probability: float
    picture: str | None


def most_suspect(suspects: Suspects, files: Mapping[str, ImageInput]) -> list[SuspectCase]:
    labels, shown = suspects.labels, []
    for row in suspects.rows[:_SHOWN].tolist():
        case, target, own = labels.ids[row], labels.targets[row], suspects.probabilities[row]
        likeliest = labels.classes[own.argmax()]
        shown.append(
            SuspectCase(case, labels.classes[target], own[target], likeliest, own.max(), photo(files.get(case)))
        )
    return shown
