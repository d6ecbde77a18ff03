"""Processor time, peak memory and cost of `dermtail fuse` on synthetic tables of Fitzpatrick17k's size.

Three members predict 16,577 rows of 114 classes. The costs are the default, balanced ones, and are added up here from
the written decisions: those of the validation rows, which are cross-fitted, and those of as many fresh rows. Linux.
With --alike, the members are so alike that no way of ensembling has a clear lead.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.runner import records

QUICK = {"rows": 120, "classes": 6}
CANCERS = ("squamous cell carcinoma", "basal cell carcinoma", "melanoma", "actinic keratosis", "kaposi sarcoma")
# Each member's noise, how sharp its probabilities are, and how much of the prevalence it has learned.
MEMBERS = {"plain": (0.6, 3.0, 1.0), "reweighted": (0.8, 2.5, 0.0), "small": (1.1, 1.2, 1.0)}
ALIKE = (0.1, 2.0, 1.0)


def write_tables(folder, rows, n_classes, seed, alike):
    """The commonest class is twelve times the rarest. Members share errors, and confuse kindred classes."""
    (folder / "members").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    classes = [f"synthetic condition {at}" for at in range(n_classes)]
    for at, cancer in zip(range(1, n_classes, 4), CANCERS, strict=False):
        classes[at] = cancer
    mix = 1 / (np.arange(n_classes) + n_classes / 11)
    mix /= mix.sum()
    targets = rng.choice(n_classes, rows, p=mix)
    ids = pd.Index([f"synthetic_{seed}_{row:06d}" for row in range(rows)], name="image")
    pd.DataFrame({"label": np.array(classes)[targets]}, ids).to_csv(folder / "truth.csv")
    families = np.arange(n_classes) % 9
    evidence = 1.4 * np.eye(n_classes) + 0.9 * (families[:, None] == families)
    shared = evidence[targets] + 0.8 * rng.standard_normal((rows, n_classes))
    for name, member in MEMBERS.items():
        noise, sharpness, learned = ALIKE if alike else member
        logits = sharpness * (shared + noise * rng.standard_normal(shared.shape)) + learned * np.log(mix)
        table = pd.DataFrame(softmax(logits, axis=1), ids, classes)
        table.to_csv(folder / "members" / f"{name}.csv", float_format="%.7g")


def describe_cost(predictions, truth):
    """An error costs 1 / the prevalence of the true class."""
    labels = pd.read_csv(truth, index_col="image").label
    wrong = pd.read_csv(predictions, index_col="image").decision[labels.index] != labels
    total = (wrong / labels.map(labels.value_counts(normalize=True))).sum()
    return f"total cost {total:,.1f}, accuracy {1 - wrong.mean():.4f}"


def main(run, rows=16_577, classes=114, alike=False):
    work = run.out
    held, fresh, model = work / "held-out", work / "fresh", work / "model"
    write_tables(held, rows, classes, seed=0, alike=alike)
    write_tables(fresh, rows, classes, seed=1, alike=alike)
    for name in MEMBERS:
        calls = pd.read_csv(held / "members" / f"{name}.csv", index_col="image").idxmax(axis="columns")
        print(
            f"member {name}: accuracy {(calls == pd.read_csv(held / 'truth.csv', index_col='image').label).mean():.3f}"
        )
    usage = run.command("fuse", held / "members", "--truth", held / "truth.csv", "--out", model, "--overwrite")
    print(f"fuse: {usage}")
    print(f"cross-fitted: {describe_cost(records(model) / 'val.csv', held / 'truth.csv')}", flush=True)
    run.command("predict", model, fresh / "members", "--out", work / "fresh.csv")
    print(f"fresh rows: {describe_cost(work / 'fresh.csv', fresh / 'truth.csv')}")
