"""Which colour handling and which features carry over to another clinic, with each source held out in turn.

    python benchmarks/carry_over.py HAM10000_FOLDER MILK10K_FOLDER

A class-weighted logistic regression on frozen DINOv2-S at 112 pixels trains on a sample of one source, and is scored on
a sample of the other: one image a lesion, and at most 200 a class. Gains are paired, on the first row.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from adapting import dermoscopic
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dermtail.data.labels.labels import Labels
from dermtail.data.scan import scan_images
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.differences import headline_differences
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.fusion.costs import error_costs
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import choose_runtime
from dermtail.networks.spec import BackboneRequest
from dermtail.predictions.table import Predictions
from dermtail.progress import silent
from dermtail.training.features import cached_features

CLASSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")


def sample(table, folder, id_column, label_column):
    table = table.sample(frac=1, random_state=0).drop_duplicates("lesion_id").groupby(label_column).head(200)
    ids, targets = tuple(table[id_column]), np.array([CLASSES.index(name) for name in table[label_column]])
    return Labels(ids, CLASSES, targets, np.arange(len(ids)), "lesion"), [folder / f"images/{each}.jpg" for each in ids]


def features(files, colour):
    """``[image, layer, summary, channel]``; the summaries are the class token, the mean, the centre and the spread."""
    request = BackboneRequest(
        "facebook/dinov2-small", "pretrained", 112, colour, (3, 6, 9, 12), ("mean", "centre", "spread")
    )
    hashes = scan_images(files, silent)[0].hashes
    (rows,) = cached_features(create_backbone(request), files, hashes, 1, choose_runtime(), silent)
    return rows.take(np.arange(len(files))).reshape(len(files), 4, 4, -1)


def alike(both, labels):
    """The half of the features whose class means differ least between the sources. This reads both sources' labels."""
    flat = [each.reshape(len(each), -1) for each in both]
    gaps = [flat[0][labels[0].targets == at].mean(0) - flat[1][labels[1].targets == at].mean(0) for at in range(7)]
    distance = abs(np.mean(gaps, axis=0)) / (flat[0].std(0) + flat[1].std(0) + 1e-6)
    return [each[:, distance < np.median(distance)] for each in flat]


def scored(training, targets, tested, labels):
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.003, class_weight="balanced", max_iter=300))
    head.fit(training.reshape(len(training), -1), targets)
    table = Predictions(labels.ids, CLASSES, head.predict_proba(tested.reshape(len(tested), -1)).astype(float))
    return make_cases(labels, table, error_costs(CLASSES, balanced=True))


if __name__ == "__main__":
    ham, milk = map(Path, sys.argv[1:])
    table = pd.read_csv(ham / "HAM10000_metadata.csv")
    table = table[table.image_id.isin(pd.read_csv(ham / "split.csv").query("split != 'test'").image)]
    samples = sample(table, ham, "image_id", "dx"), sample(dermoscopic(milk, CLASSES), milk, "isic_id", "label")
    labels = [each for each, _ in samples]
    arms = {
        colour: [features(files, colour) for _, files in samples] for colour in ("gray-world", "shades-of-gray", "none")
    }
    plain = arms["gray-world"]
    arms["Without layer 3"] = [each[:, 1:] for each in plain]
    arms["Layers 9 and 12 alone"] = [each[:, 2:] for each in plain]
    arms["Without the spread"] = [each[:, :, :3] for each in plain]
    arms["The half of the features that least tell the sources apart"] = alike(plain, labels)
    print(f"| | HAM10000 to MILK10k, {len(labels[1])} | Gain | MILK10k to HAM10000, {len(labels[0])} | Gain |")
    first = {}
    for name, both in arms.items():
        cells = []
        for source, other in ((0, 1), (1, 0)):
            cases = scored(both[source], labels[source].targets, both[other], labels[other])
            gain = headline_differences(first.setdefault(source, cases), cases).balanced_accuracy
            cells.append(f"{balanced_accuracy(labels[other].targets, cases.calls):.3f}")
            cells.append(f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
