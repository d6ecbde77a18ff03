"""The cases whose labels are likeliest wrong, by the predictions of networks that never trained on them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.tables.table import write_table


@dataclass(frozen=True)
class Suspects:
    """The ``rows`` whose label is not the likeliest class, most suspect first. ``probabilities`` has every row."""

    labels: Labels
    probabilities: Floats
    rows: Ints

    def write(self, path: Path) -> None:
        labels, likeliest = self.labels, self.probabilities.argmax(axis=1)
        header = ["lesion_id" if labels.per == "lesion" else "image", "label", "likeliest"]
        lines = []
        for row in self.rows.tolist():
            classes = (labels.targets[row], likeliest[row])
            names, shares = (labels.classes[at] for at in classes), (self.probabilities[row, at] for at in classes)
            lines.append([labels.ids[row], *names, *map(float, shares)])
        write_table(path, [*header, "label_probability", "likeliest_probability"], lines)


def rank_suspects(labels: Labels, probabilities: Floats) -> Suspects:
    """By the probability of the label. A lesion has one diagnosis, so its images' probabilities are averaged."""
    if labels.lesions is not None:
        lesions = np.unique(labels.lesions, return_inverse=True)[1]
        sums = np.stack([np.bincount(lesions, column) for column in probabilities.T], axis=1)
        probabilities = (sums / np.bincount(lesions)[:, None])[lesions]
    given = probabilities[np.arange(len(labels)), labels.targets]
    order = np.argsort(given, kind="stable")
    return Suspects(labels, probabilities, order[(probabilities.argmax(axis=1) != labels.targets)[order]])
