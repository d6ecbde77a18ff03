"""Recipes at home and at other clinics: each arm of recipes.toml trains with some sources held out.

An arm's rows in recipes.csv are replaced as it ends. Decisions are those of `--cost balanced`. Arms with the same
backbone and size share their cached features.
"""

import time
import tomllib
from pathlib import Path

import pandas as pd
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.runner import records, with_files

HERE = Path(__file__).parent
QUICK = {"arms": ("quick",)}


def arm_named(name):
    arm = tomllib.loads((HERE / "recipes.toml").read_text())[name]
    return (arm_named(arm.pop("like")) if "like" in arm else {}) | arm


def sources(run, most, close_ups=False, nevi=None):
    """With ``most``, each class of a source has at most so many images, and HAM10000 goes without its test set.

    With ``nevi``, HAM10000 has only so many of those.
    """
    older = with_files(pd.read_csv(run.data / "isic-older/labels.csv"), run.data / "isic-older")
    ham = run.ham_rows("train", "val") if most else run.ham_table()
    if nevi:
        ham = ham.drop(ham[ham.label == "nv"].sample(frac=1, random_state=0).index[nevi:])
    milk = pd.concat(map(run.milk_table, ["dermoscopic", "clinical: close-up"][: 1 + close_ups]))
    tables = {"ham": ham, "milk": milk, "older": older.assign(lesion_id=older.image)}
    if most:
        tables = {name: own.sample(frac=1, random_state=0).groupby("label").head(most) for name, own in tables.items()}
    blocks = []
    for name, table in tables.items():
        table[["image", "label", "lesion_id"]].to_csv(run.out / f"{name}.csv", index=False)
        blocks.append(f"[[sources]]\nname = '{name}'\nimages = '{table.file.iloc[0].parent}'\nlabels = '{name}.csv'\n")
    (run.out / "sources.toml").write_text("\n".join(blocks))
    return run.out / "sources.toml"


def scores(table):
    """Over the classes that the source has. A decision may be any of the model's."""
    present = sorted(set(table.label))
    aurocs = {label: roc_auc_score(table.label == label, table[label]) for label in present}
    return {
        "images": len(table),
        "balanced_accuracy": recall_score(table.label, table.decision, labels=present, average="macro"),
        "macro_auroc": sum(aurocs.values()) / len(aurocs),
        "melanoma_auroc": aurocs["mel"],
        "melanomas_found": (table.decision[table.label == "mel"] == "mel").mean(),
        "nevi_called_melanoma": (table.decision[table.label == "nv"] == "mel").mean(),
    }


def trained(run, name):
    """The arm's model, which is trained unless it is there."""
    arm = arm_named(name)
    images = sources(run, arm.pop("most", None), arm.pop("close_ups", False), arm.pop("nevi", None))
    options = {"images": images, "hold_out": arm.pop("hold_out"), "duplicates": arm.pop("duplicates", None)}
    return run.train(run.work / "generalisation/recipes" / name, arm.pop("recipe"), arm, cost="balanced", **options)


def main(run, arms=()):
    results = (run.out if run.quick else HERE) / "recipes.csv"
    for name in arms or tomllib.loads((HERE / "recipes.toml").read_text()):
        start = time.process_time()
        folder = records(trained(run, name))
        truth = pd.concat(pd.read_csv(run.out / f"{own}.csv").assign(tested=own) for own in ("ham", "milk", "older"))
        truth = truth[~truth.image.isin(run.milk_table("clinical: close-up").image)]
        truth["image"] = truth.tested + "/" + truth.image
        rows = [
            {"arm": name, "tested": source, "held_out": part == "test", **scores(table)}
            for part in ("val", "test")
            for source, table in truth.merge(pd.read_csv(folder / f"{part}.csv"), on="image").groupby("tested")
        ]
        rows[0]["cpu_minutes"] = round((time.process_time() - start) / 60, 1)
        print(pd.DataFrame(rows).round(3).to_string(index=False), flush=True)
        earlier = [pd.read_csv(results).query("arm != @name")] if results.exists() else []
        pd.concat([*earlier, pd.DataFrame(rows).round(4)]).to_csv(results, index=False)
