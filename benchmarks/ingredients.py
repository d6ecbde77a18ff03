"""What each ingredient of a recipe adds, by grouped cross-validation on HAM10000's training and validation parts.

    python benchmarks/ingredients.py HAM10000_FOLDER OUT_FOLDER [ARM ...]

An arm of ingredients.toml is the arm that it is measured `against`, with some keys changed. Finished arms are kept, so
a stopped run goes on. The test part is never read.
"""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import dermtail
from dermtail.data.labels import Labels
from dermtail.evaluation.repeats import paired_differences

ARMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MOST_OF_A_CLASS = 300


def rows_of(data, which):
    """`all` the images outside the test part, or a `sample` of them with one image a lesion."""
    table = pd.read_csv(data / "HAM10000_metadata.csv")[["image_id", "lesion_id", "dx"]]
    table = table[table.image_id.map(pd.read_csv(data / "split.csv", index_col="image").split) != "test"]
    if which == "sample":
        table = table.sample(frac=1, random_state=0).drop_duplicates("lesion_id").groupby("dx").head(MOST_OF_A_CLASS)
    return table.sort_values("image_id")


def keys_of(name):
    keys = dict(ARMS[name])
    return (keys_of(keys.pop("against")) if "against" in keys else {}) | keys


def as_toml(keys):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def held_out(data, out, name):
    """The arm's out-of-fold predictions, and the truth in the same order."""
    keys, kept = keys_of(name), out / f"{name}.csv"
    table = rows_of(data, keys.pop("rows"))
    if not kept.exists():
        blocks = "".join(f"[[members]]\n{as_toml(block)}" for block in keys.pop("members", []))
        (recipe := out / f"{name}.toml").write_text(as_toml(keys | {"split_shares": [1, 0, 0]}) + blocks)
        table.to_csv(labels := out / f"{name}-labels.csv", index=False)
        dermtail.train(data / "images", labels, recipe=recipe, out=out / name, overwrite=True)
        shutil.copy(out / name / "val.csv", kept)
        shutil.rmtree(out / name)
    return pd.read_csv(kept, index_col="image").loc[table.image_id], table


def line(data, out, name):
    ours, table = held_out(data, out, name)
    classes, targets = np.unique(table.dx, return_inverse=True)
    auroc = np.mean([roc_auc_score(table.dx == each, ours[each]) for each in classes])
    text = f"| {name} | {balanced_accuracy_score(table.dx, ours.decision):.3f} | {auroc:.4f} |"
    if against := ARMS[name].get("against"):
        calls = (np.searchsorted(classes, each.decision)[None] for each in (ours, held_out(data, out, against)[0]))
        groups = np.unique(table.lesion_id, return_inverse=True)[1]
        labels = Labels(tuple(table.image_id), tuple(classes), targets, groups, "lesion")
        (gain,) = paired_differences(labels, *calls, [np.arange(len(classes))])
        text += f" {against} | {gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}) |"
    return text


if __name__ == "__main__":
    (folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    for arm in sys.argv[3:] or ARMS:
        print(line(Path(sys.argv[1]), folder, arm), flush=True)
