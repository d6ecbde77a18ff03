"""How many of the first hundred suspect labels are wrong, once 3% of HAM10000's are changed at random.

If cleanlab is installed, it ranks the same out-of-fold probabilities in each of its ways. A changed label is any other
class, with an even chance (`uniform`) or by its share (`by-mix`). It changes for one image, or for a whole lesion.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.runner import records

QUICK = {"trials": 1}
SHARE, FIRST = 0.03, (100, 300)
TRIALS = [
    ("uniform", "image", 0),
    ("uniform", "image", 1),
    ("uniform", "lesion_id", 2),
    ("by-mix", "lesion_id", 3),
]
ONE_HEAD = {"method": "logit-adjustment", "distribution": 1, "split_shares": [1, 0, 0]}
METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def changed(table, kind, unit, seed):
    rng, mix = np.random.default_rng(seed), table.label.value_counts().sort_index()
    labels = table.groupby(unit).label.first()
    for key in rng.choice(labels.index, round(SHARE * len(labels)), replace=False):
        others = mix.drop(labels[key])
        labels[key] = rng.choice(others.index, p=others / others.sum() if kind == "by-mix" else None)
    return table.assign(label=table[unit].map(labels))


def rankings(model, noisy):
    """The ids in each ranking's order."""
    found = {"dermtail": pd.read_csv(records(model) / "suspects.csv").image}
    if not find_spec("cleanlab"):
        return found
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    val = pd.read_csv(records(model) / "val.csv", index_col="image").sort_index()
    classes, targets = np.unique(noisy.set_index("image").label[val.index], return_inverse=True)
    probabilities = val[classes].to_numpy()
    for method in METHODS:
        issues = find_label_issues(targets, probabilities, return_indices_ranked_by=method, n_jobs=1)
        found[f"find_label_issues, {method}"] = val.index[issues]
        scores = get_label_quality_scores(targets, probabilities, method=method)
        found[f"get_label_quality_scores, {method}"] = val.index[scores.argsort()]
    return found


def main(run, trials=4):
    truth, precisions = run.ham_table().drop(columns="file"), {}
    for trial in TRIALS[:trials]:
        labels, folder = changed(truth, *trial), run.out / "-".join(map(str, trial))
        run.train(folder, "draft", ONE_HEAD, images=run.ham / "images", labels=labels)
        wrong = truth.image[labels.label != truth.label]
        for n in FIRST:
            hits = {name: pd.Series(ids[:n]).isin(wrong).sum() / n for name, ids in rankings(folder, labels).items()}
            precisions[n, folder.name] = hits
    print(pd.DataFrame(precisions).sort_index(axis="columns").round(2).to_string())
