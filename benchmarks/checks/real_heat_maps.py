"""Heat maps of HAM10000's test images, against its masks and by blanking what they mark, beside a centred blob.

The brightest tenth of an image is replaced by a strongly blurred copy. The fall is in the log odds of the class that
was predicted. `--model` must not have trained on these images.
"""

import numpy as np
from PIL import Image, ImageFilter
from scipy.special import logit

import dermtail
from benchmarks.runner import row
from dermtail.data.cases.table import CaseTable
from dermtail.model.model import folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor
from dermtail.progress import silent

QUICK = {"most": 1}


def maps_of(model, table):
    """Each image's evidence, and the predictions."""
    cases = CaseTable.of_images(list(table.image), list(table.file))
    batches = list(Predictor(folder_of(model), DecisionOptions()).answers(cases, True, silent))
    maps = [np.nan_to_num(image.heat_map.evidence) for batch in batches for (image,) in batch.images]
    return np.stack(maps), dermtail.Predictions.join([batch.table for batch in batches])


def blanked(file, evidence):
    image = Image.open(file).convert("RGB")
    marked = Image.fromarray(np.uint8(255) * (evidence > np.quantile(evidence, 0.9))).resize(image.size)
    return Image.composite(image.filter(ImageFilter.GaussianBlur(image.width / 16)), image, marked)


def line(model, table, maps, predictions):
    masks = (Image.open(file.parents[1] / f"masks/{file.stem}_segmentation.png") for file in table.file)
    lesion = np.stack([np.asarray(mask.convert("L").resize(maps.shape[1:])).ravel() > 127 for mask in masks])
    heat, places = maps.reshape(len(maps), -1), (np.arange(len(maps)), predictions.calls())
    peaks = lesion[places[0], heat.argmax(1)] & heat.any(1)
    after = model.predict(list(map(blanked, table.file, maps))).probabilities
    falls = logit(predictions.probabilities[places]) - logit(after[places])
    share = ((heat * lesion).sum(1) / np.maximum(heat.sum(1), 1e-9)).mean()
    return f"{peaks.mean():.0%}", f"{share:.0%}", f"{falls.mean():.2f} ± {falls.std() / len(falls) ** 0.5:.2f}"


def main(run, model="ham", most=9):
    model, table = dermtail.load(run.model(model)), run.ham_rows("test").groupby("label").head(most)
    maps, predictions = maps_of(model, table)
    places = np.linspace(-1, 1, maps.shape[1])
    blob = np.broadcast_to(np.exp(-(places[:, None] ** 2 + places**2) / (2 * 0.35**2)), maps.shape)
    row(f"{len(table)} images", "Peak on the lesion", "Heat on the lesion", "Fall when blanked")
    for name, own in (("dermtail", maps), ("A centred blob", blob)):
        row(name, *line(model, table, own, predictions))
