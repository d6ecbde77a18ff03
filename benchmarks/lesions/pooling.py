"""What HAM10000 gains from pooling a lesion's images, and from age, sex and site, with paired intervals.

It trains `quick` by image and by lesion on one split. Every row of the result scores the same lesions.
"""

import pandas as pd

import dermtail
from benchmarks.runner import records, with_interval


def tables_of(part, by_image, by_lesion, with_metadata, truth):
    """Each way's probabilities and decisions, one row a lesion."""
    images = pd.read_csv(records(by_image) / f"{part}.csv").merge(truth[["image", "lesion_id"]])
    classes, mix = list(dermtail.load(by_image).classes), pd.Series(dermtail.load(by_image).prevalence)
    found = {}
    for name, rows in {
        "One image, at random": images.sample(frac=1, random_state=0).groupby("lesion_id")[classes].first(),
        "The mean of its images' probabilities": images.groupby("lesion_id")[classes].mean(),
    }.items():
        found[name] = rows.assign(decision=(rows / mix).idxmax(axis=1))
    for name, model in {"--per lesion": by_lesion, "With age, sex and site": with_metadata}.items():
        found[name] = pd.read_csv(records(model) / f"{part}.csv", index_col="lesion_id")[[*classes, "decision"]]
    return found


def main(run, views=1):
    truth, out = run.ham_table(), run.out
    ways = {"by-image": {}, "by-lesion": {"per": "lesion"}}
    ways["with-metadata"] = {"per": "lesion", "metadata": ["age", "sex", "site"]}
    models = [
        run.train(out / name, settings={"views": views}, **run.ham_options(), **own) for name, own in ways.items()
    ]
    sizes = truth.groupby("lesion_id").size()
    for part, least in (("val", 2), ("val", 1), ("test", 1))[: 1 if run.quick else None]:
        files = {}
        for name, table in tables_of(part, *models, truth).items():
            files[name] = out / f"{len(files)}.csv"
            table[sizes[table.index] >= least].to_csv(files[name])
        lesions = truth[truth.lesion_id.isin(pd.read_csv(out / "0.csv").lesion_id)].drop_duplicates("lesion_id")
        lesions[["lesion_id", "label"]].to_csv(out / "truth.csv", index=False)
        print(f"\n{part}: {len(lesions):,} lesions with at least {least} images")
        print("| Way | Balanced accuracy | AUROC | Against | Gain in balanced accuracy | Gain in AUROC |")
        names = list(files)
        for name, against in zip(names[1:], (names[0], names[0], names[2]), strict=True):
            compared = dermtail.compare([files[against], files[name]], out / "truth.csv")
            (first, scores), (gain,) = compared.models.values(), compared.differences.values()
            if name == names[1]:
                print(f"| {against} | {with_interval(first.balanced_accuracy)} | {first.auroc.value:.3f} | | | |")
            print(
                f"| {name} | {with_interval(scores.balanced_accuracy)} | {scores.auroc.value:.3f} | {against} "
                f"| {with_interval(gain.balanced_accuracy, '+')} | {with_interval(gain.auroc, '+')} |"
            )
