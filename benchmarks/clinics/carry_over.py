"""Which colour handling and which features carry over to another clinic, with each source held out in turn.

A class-weighted logistic regression on frozen DINOv2-S at 112 pixels trains on a sample of one source, and is scored on
a sample of the other: one image a lesion, and at most 200 a class. Gains are paired, on the first row.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dermtail
from benchmarks.runner import row, with_interval

QUICK = {"most": 3, "arms": ("no-colour",)}
ARMS = {
    "shades-of-gray": {"colour": "shades-of-gray"},
    "no-colour": {"colour": "none"},
    "without-layer-3": {"layers": [6, 9, 12]},
    "layers-9-and-12": {"layers": [9, 12]},
    "without-spread": {"summaries": ["mean", "centre"]},
}


def alike(both, samples):
    """The half of the features whose class means differ least between the sources. This reads both sources' labels."""
    means = [pd.DataFrame(own).groupby(table.label.to_numpy()).mean() for own, table in zip(both, samples, strict=True)]
    distance = abs((means[0] - means[1]).mean().to_numpy()) / (both[0].std(0) + both[1].std(0) + 1e-6)
    return [each[:, distance < np.median(distance)] for each in both]


def predicted(training, labels, tested, table):
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.003, class_weight="balanced", max_iter=300))
    probabilities = head.fit(training, labels).predict_proba(tested).astype(float)
    return pd.DataFrame(probabilities, table.image, head.classes_).reset_index()


def main(run, most=200, arms=tuple(ARMS)):
    samples = [
        table.sample(frac=1, random_state=0).drop_duplicates("lesion_id").groupby("label").head(most)
        for table in (run.ham_rows("train", "val"), run.milk_table())
    ]
    settings = {"quick": {}} | {name: ARMS[name] for name in arms}
    features = {name: [run.embed(table, size=112, **own).values for table in samples] for name, own in settings.items()}
    features["least-telling-half"] = alike(features["quick"], samples)
    for title, source, other in (("HAM10000 to MILK10k", 0, 1), ("MILK10k to HAM10000", 1, 0)):
        tables = {
            name: predicted(both[source], samples[source].label, both[other], samples[other])
            for name, both in features.items()
        }
        compared = dermtail.compare(tables, samples[other].drop(columns="file"))
        row(f"{title}, {len(samples[other]):,} lesions", "Balanced accuracy", "Gain")
        for name, scores in compared.models.items():
            gain = with_interval(compared.differences[name].balanced_accuracy, "+") if name != "quick" else ""
            row(name, f"{scores.balanced_accuracy.value:.3f}", gain)
