"""How many of the first hundred suspect labels are wrong, once 3% of HAM10000's are changed at random.

    python benchmarks/suspect_labels.py HAM10000_FOLDER OUT_FOLDER

It needs cleanlab, which ranks the same out-of-fold probabilities in each of its ways. A changed label is any other
class, with an even chance (`uniform`) or by its share (`by-mix`). It changes for one image, or for a whole lesion.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores

import dermtail
from dermtail.data.labels.labels import make_labels
from dermtail.evaluation.suspects import rank_suspects

SHARE, FIRST = 0.03, (100, 300)
TRIALS = [
    ("uniform", "image_id", 0),
    ("uniform", "image_id", 1),
    ("uniform", "lesion_id", 2),
    ("by-mix", "lesion_id", 3),
]
ONE_HEAD = {"method": "logit-adjustment", "distribution": 1, "split_shares": [1, 0, 0]}
METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def changed(table, kind, unit, seed):
    rng, mix = np.random.default_rng(seed), table.dx.value_counts().sort_index()
    labels = table.groupby(unit).dx.first()
    for key in rng.choice(labels.index, round(SHARE * len(labels)), replace=False):
        others = mix.drop(labels[key])
        labels[key] = rng.choice(others.index, p=others / others.sum() if kind == "by-mix" else None)
    return table.assign(dx=table[unit].map(labels))


def rankings(model, noisy):
    """The ids in each ranking's order."""
    val = pd.read_csv(model / "val.csv", index_col="image").sort_index()
    classes, targets = np.unique(noisy.set_index("image_id").dx[val.index], return_inverse=True)
    probabilities = val[classes].to_numpy()
    labels = make_labels(
        list(val.index), list(classes[targets]), lesions=list(noisy.set_index("image_id").lesion_id[val.index])
    )
    found = {"dermtail": val.index[rank_suspects(labels, probabilities).rows]}  # As in the model's suspects.csv.
    for method in METHODS:
        issues = find_label_issues(targets, probabilities, return_indices_ranked_by=method, n_jobs=1)
        found[f"find_label_issues, {method}"] = val.index[issues]
        scores = get_label_quality_scores(targets, probabilities, method=method)
        found[f"get_label_quality_scores, {method}"] = val.index[scores.argsort()]
    return found


if __name__ == "__main__":
    data, out, precisions = Path(sys.argv[1]), Path(sys.argv[2]), {}
    truth = pd.read_csv(data / "HAM10000_metadata.csv")[["image_id", "lesion_id", "dx"]]
    for trial in TRIALS:
        labels, folder = changed(truth, *trial), out / "-".join(map(str, trial))
        if not folder.exists():
            dermtail.train(data / "images", labels, recipe="draft", settings=ONE_HEAD, out=folder)
        wrong = truth.image_id[labels.dx != truth.dx]
        for n in FIRST:
            hits = {name: pd.Series(ids[:n]).isin(wrong).sum() / n for name, ids in rankings(folder, labels).items()}
            precisions[n, folder.name] = hits
    print(pd.DataFrame(precisions).sort_index(axis="columns").round(2).to_string())
