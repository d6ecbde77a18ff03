"""What each ingredient of a recipe adds, by grouped cross-validation on HAM10000's training and validation parts.

ingredients.toml has the arms. Their members' out-of-fold predictions are kept, so a stopped run goes on. The test part
is never read.
"""

import json
import shutil
import tempfile
import tomllib
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.fusion.stacks import labels_of, stacked
from benchmarks.runner import records, row, with_interval
from dermtail.evaluation.repeats import paired_differences
from dermtail.fusion.costs import error_costs
from dermtail.fusion.rules import cross_fit, fit_fusion
from dermtail.predictions.table import Predictions

ARMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MOST_OF_A_CLASS = 300
QUICK = {"arms": ("final-output",)}


def rows_of(run, which):
    """`all` the images outside the test part, or a `sample` of them with one image a lesion."""
    table = run.ham_rows("train", "val").drop(columns="file")
    if which == "sample":
        table = table.sample(frac=1, random_state=0).drop_duplicates("lesion_id").groupby("label").head(MOST_OF_A_CLASS)
    return table.sort_values("image")


def keys_of(name):
    keys = dict(ARMS[name])
    base = keys.pop("like", keys.pop("against", None))
    return (keys_of(base) if base else {}) | keys


def as_toml(keys):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def member_tables(run, name):
    """The files of out-of-fold predictions for `ARM` or `ARM/MEMBER`."""
    arm, _, member = name.partition("/")
    if "pool" in ARMS[arm]:
        return [file for each in ARMS[arm]["pool"] for file in member_tables(run, each)]
    if not (run.out / arm).exists():
        keys = keys_of(arm) | {"split_shares": [1, 0, 0]}
        with tempfile.TemporaryDirectory() as scratch:
            labels, recipe, model, kept = (Path(scratch, each) for each in ("labels.csv", "arm.toml", "model", "kept"))
            rows_of(run, keys.pop("rows")).to_csv(labels, index=False)
            blocks = "".join(f"[[members]]\n{as_toml(block)}" for block in keys.pop("members", []))
            recipe.write_text(as_toml(keys) + blocks)
            run.train(model, recipe, images=run.ham / "images", labels=labels)
            kept.mkdir()
            for file in records(model).glob("members/*/held_out.csv"):
                shutil.copy(file, kept / f"{file.parent.name}.csv")
            shutil.move(kept, run.out / arm)
    return sorted((run.out / arm).glob(f"{member or '*'}.csv"))


def fused(run, name, labels):
    """Each row is predicted by a fusion that did not see its lesion."""
    files, ids, costs = member_tables(run, name), np.array(labels.ids), error_costs(labels.classes, balanced=True)
    members = stacked(files, labels)
    if not (parts := ARMS[name].get("calibrate_on_one_in")):
        return cross_fit(labels.ids, members, labels.targets, labels.groups, costs, "auto")
    folds = StratifiedGroupKFold(parts, shuffle=True, random_state=0).split(ids, labels.targets, labels.groups)
    rows, pieces = [held for _, held in folds], []
    for known, new in zip(rows, rows[1:] + rows[:1], strict=True):
        fusion = fit_fusion(members[known], labels.targets[known], labels.groups[known], costs, "auto")
        pieces.append(fusion.predict(ids[new].tolist(), [members[new]], costs))
    return Predictions.join(pieces).take(np.argsort(np.concatenate(rows[1:] + rows[:1])))


def line(run, name):
    table = rows_of(run, keys_of(name)["rows"])
    table = table.set_index("image")
    labels = labels_of(table.label, table.lesion_id, sorted(set(table.label)))
    targets = labels.targets
    ours = fused(run, name, labels)
    auroc = roc_auc_score(targets, ours.probabilities, multi_class="ovr")
    cells = [name, f"{balanced_accuracy_score(targets, ours.calls()):.3f}", f"{auroc:.4f}"]
    if against := ARMS[name].get("against"):
        calls = (each.calls()[None] for each in (ours, fused(run, against, labels)))
        (gain,) = paired_differences(labels, *calls, [np.arange(len(labels.classes))])
        cells += [against, with_interval(gain, "+")]
    return cells


def main(run, arms=tuple(ARMS)):
    for name in arms:
        row(*line(run, name))
