"""The table that the ISIC challenges' scorer takes."""

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.names import name_key, positions
from dermtail.fusion.calibration import change_prevalence
from dermtail.notes import Notes
from dermtail.predictions.table import Predictions

ISIC_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")


def isic_submission(predictions: Predictions, prevalence: Floats | None, notes: Notes) -> Predictions:
    """Class columns alone, under an even class mix, so that the largest is the best call for balanced accuracy.

    The scorer wants exactly its own columns: they get its spelling and order, and 2019's ``UNK`` is added as zeros.
    """
    probabilities = predictions.probabilities
    if prevalence is None:
        notes.warn("This model's rule has no calibration, so its scores are not moved to an even class mix.")
    else:
        probabilities = change_prevalence(probabilities, prevalence, np.ones_like(prevalence))
    ours = set(map(name_key, predictions.classes))
    for official in (ISIC_2018, ISIC_2019):
        if ours <= (theirs := set(map(name_key, official))) and theirs - ours <= {"unk"}:
            found = positions(official, predictions.classes)
            columns = [np.zeros(len(predictions)) if at is None else probabilities[:, at] for at in found]
            return Predictions(predictions.ids, official, np.stack(columns, axis=1))
    notes.warn("These classes are not those of ISIC 2018 or 2019, so the columns keep the model's own names.")
    return Predictions(predictions.ids, predictions.classes, probabilities)
