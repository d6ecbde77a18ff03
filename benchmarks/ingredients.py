"""What each ingredient of a recipe adds, by grouped cross-validation on HAM10000's training and validation parts.

    python benchmarks/ingredients.py HAM10000_FOLDER OUT_FOLDER [ARM ...]

ingredients.toml has the arms. Their members' out-of-fold predictions are kept, so a stopped run goes on. The test part
is never read.
"""

import json
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import dermtail
from dermtail.allocator import keep_freed_memory
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.repeats import paired_differences
from dermtail.fusion.costs import error_costs
from dermtail.fusion.rules import cross_fit, fit_fusion
from dermtail.predictions.table import Predictions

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
    base = keys.pop("like", keys.pop("against", None))
    return (keys_of(base) if base else {}) | keys


def as_toml(keys):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def member_tables(data, out, name):
    """The files of out-of-fold predictions for `ARM` or `ARM/MEMBER`."""
    arm, _, member = name.partition("/")
    if "pool" in ARMS[arm]:
        return [file for each in ARMS[arm]["pool"] for file in member_tables(data, out, each)]
    if not (out / arm).exists():
        keys = keys_of(arm) | {"split_shares": [1, 0, 0]}
        with tempfile.TemporaryDirectory() as scratch:
            labels, recipe, model, kept = (Path(scratch, each) for each in ("labels.csv", "arm.toml", "model", "kept"))
            rows_of(data, keys.pop("rows")).to_csv(labels, index=False)
            blocks = "".join(f"[[members]]\n{as_toml(block)}" for block in keys.pop("members", []))
            recipe.write_text(as_toml(keys) + blocks)
            dermtail.train(data / "images", labels, recipe=recipe, out=model)
            kept.mkdir()
            for file in model.glob("members/*/held_out.csv"):
                shutil.copy(file, kept / f"{file.parent.name}.csv")
            shutil.move(kept, out / arm)
    return sorted((out / arm).glob(f"{member or '*'}.csv"))


def fused(data, out, name, labels):
    """Each row is predicted by a fusion that did not see its lesion."""
    files, ids, costs = member_tables(data, out, name), np.array(labels.ids), error_costs(labels.classes, balanced=True)
    members = np.stack([pd.read_csv(file, index_col="image").loc[ids, list(labels.classes)] for file in files], axis=1)
    if not (parts := ARMS[name].get("calibrate_on_one_in")):
        return cross_fit(labels.ids, members, labels.targets, labels.groups, costs, "auto")
    folds = StratifiedGroupKFold(parts, shuffle=True, random_state=0).split(ids, labels.targets, labels.groups)
    rows, pieces = [held for _, held in folds], []
    for known, new in zip(rows, rows[1:] + rows[:1], strict=True):
        fusion = fit_fusion(members[known], labels.targets[known], labels.groups[known], costs, "auto")
        pieces.append(fusion.predict(ids[new].tolist(), [members[new]], costs))
    return Predictions.join(pieces).take(np.argsort(np.concatenate(rows[1:] + rows[:1])))


def line(data, out, name):
    table = rows_of(data, keys_of(name)["rows"])
    classes, targets = np.unique(table.dx, return_inverse=True)
    groups = np.unique(table.lesion_id, return_inverse=True)[1]
    labels = Labels(tuple(table.image_id), tuple(classes), targets, groups, "lesion")
    ours = fused(data, out, name, labels)
    auroc = roc_auc_score(targets, ours.probabilities, multi_class="ovr")
    text = f"| {name} | {balanced_accuracy_score(targets, ours.calls()):.3f} | {auroc:.4f} |"
    if against := ARMS[name].get("against"):
        calls = (each.calls()[None] for each in (ours, fused(data, out, against, labels)))
        (gain,) = paired_differences(labels, *calls, [np.arange(len(classes))])
        text += f" {against} | {gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}) |"
    return text


if __name__ == "__main__":
    keep_freed_memory()
    (folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or ARMS:
        print(line(Path(sys.argv[1]), folder, chosen), flush=True)
