"""The table that the ISIC challenges' scorer takes."""

from collections.abc import Sequence

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.names import among, name_key, positions
from dermtail.errors import listing
from dermtail.fusion.calibration import change_prevalence
from dermtail.predictions.table import Predictions

ISIC_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
MILK10K = ("AKIEC", "BCC", "BEN_OTH", "BKL", "DF", "INF", "MAL_OTH", "MEL", "NV", "SCCKA", "VASC")

_DECIDED = 0.51


def is_milk10k(classes: Sequence[str], per: str = "lesion") -> bool:
    """Whether rows of this kind, with these classes, are that challenge's and not ISIC 2018's, whose classes it has."""
    return per == "lesion" and all(among(classes, MILK10K)) and not all(among(classes, ISIC_2018))


def milk10k_submission(predictions: Predictions) -> Predictions:
    """Scores that pass 0.5, where the challenge cuts each column, for the decided class alone.

    Each is 0.49 times the probability, plus 0.51 for the decision. So they add up to 1, and keep the probabilities'
    order among the lesions that got the class, and among those that did not.
    """
    scores = (1 - _DECIDED) * predictions.probabilities
    scores[np.arange(len(scores)), predictions.calls()] += _DECIDED
    found = positions(MILK10K, predictions.classes)
    if absent := [name for name, at in zip(MILK10K, found, strict=True) if at is None]:
        notes.warn(f"The model has no class {listing(absent)}, whose scores are written as zeros.")
    notes.remark("In this submission a score above 0.5 marks the decision. The scores are not probabilities.")
    columns = [np.zeros(len(scores)) if at is None else scores[:, at] for at in found]
    return Predictions(predictions.ids, MILK10K, np.stack(columns, axis=1), per="lesion")


def isic_submission(predictions: Predictions, prevalence: Floats | None) -> Predictions:
    """Class columns alone, under an even prevalence, so that the largest is the best call for balanced accuracy.

    The scorer wants exactly its own columns: they get its spelling and order, and 2019's ``UNK`` is added as zeros.
    """
    probabilities = predictions.probabilities
    if is_milk10k(predictions.classes):
        notes.warn("MILK10k takes a row for each lesion, and this model gives one an image. Train with --per lesion.")
    if prevalence is None:
        notes.warn("This model's rule has no calibration, so its scores are not moved to an even prevalence.")
    else:
        probabilities = change_prevalence(probabilities, prevalence, np.ones_like(prevalence))
    ours = set(map(name_key, predictions.classes))
    for official in (ISIC_2018, ISIC_2019):
        if ours <= (theirs := set(map(name_key, official))) and theirs - ours <= {"unk"}:
            found = positions(official, predictions.classes)
            columns = [np.zeros(len(predictions)) if at is None else probabilities[:, at] for at in found]
            if predictions.per == "lesion":
                notes.warn("ISIC 2018 and 2019 take a row for each image, and this model gives one a lesion.")
            return Predictions(predictions.ids, official, np.stack(columns, axis=1), per=predictions.per)
    notes.warn("These classes are not those of ISIC 2018 or 2019, so the columns keep the model's own names.")
    return Predictions(predictions.ids, predictions.classes, probabilities, per=predictions.per)
