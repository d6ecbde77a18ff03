"""What HAM10000 gains from pooling a lesion's images, and from age, sex and site, with paired intervals.

python benchmarks/ham_lesions.py HAM10000_FOLDER OUT_FOLDER [KEY=VALUE ...]

It trains `quick` by image and by lesion on one split. Every row of the result scores the same lesions.
"""

import sys
from pathlib import Path

import pandas as pd

import dermtail
from dermtail.training.recipe import parse_override


def trained(data, out, settings, **options):
    if not out.exists():
        labels, split = data / "HAM10000_metadata.csv", data / "split.csv"
        dermtail.train(data / "images", labels, split=split, recipe="quick", settings=settings, out=out, **options)
    return out


def tables_of(part, by_image, by_lesion, with_metadata, truth):
    """Each way's probabilities and decisions, one row a lesion."""
    images = pd.read_csv(by_image / f"{part}.csv").merge(truth[["image", "lesion_id"]])
    classes, mix = list(dermtail.load(by_image).classes), pd.Series(dermtail.load(by_image).prevalence)
    found = {}
    for name, rows in {
        "One image, at random": images.sample(frac=1, random_state=0).groupby("lesion_id")[classes].first(),
        "The mean of its images' probabilities": images.groupby("lesion_id")[classes].mean(),
    }.items():
        found[name] = rows.assign(decision=(rows / mix).idxmax(axis=1))
    for name, model in {"--per lesion": by_lesion, "With age, sex and site": with_metadata}.items():
        found[name] = pd.read_csv(model / f"{part}.csv", index_col="lesion_id")[[*classes, "decision"]]
    return found


def shown(estimate, sign=""):
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def main(data, out, settings):
    truth = pd.read_csv(data / "HAM10000_metadata.csv").rename(columns={"image_id": "image"})
    models = (
        trained(data, out / "by-image", settings),
        trained(data, out / "by-lesion", settings, per="lesion"),
        trained(data, out / "with-metadata", settings, per="lesion", metadata=["age", "sex", "site"]),
    )
    sizes = truth.groupby("lesion_id").size()
    for part, least in (("val", 1), ("val", 2), ("test", 1)):
        files = {}
        for name, table in tables_of(part, *models, truth).items():
            files[name] = out / f"{len(files)}.csv"
            table[sizes[table.index] >= least].to_csv(files[name])
        lesions = truth[truth.lesion_id.isin(pd.read_csv(out / "0.csv").lesion_id)].drop_duplicates("lesion_id")
        lesions[["lesion_id", "dx"]].to_csv(out / "truth.csv", index=False)
        print(f"\n{part}: {len(lesions):,} lesions with at least {least} images")
        print("| Way | Balanced accuracy | AUROC | Against | Gain in balanced accuracy | Gain in AUROC |")
        names = list(files)
        for name, against in zip(names[1:], (names[0], names[0], names[2]), strict=True):
            compared = dermtail.compare([files[against], files[name]], out / "truth.csv")
            (first, scores), (gain,) = compared.models.values(), compared.differences.values()
            if name == names[1]:
                print(f"| {against} | {shown(first.balanced_accuracy)} | {first.auroc.value:.3f} | | | |")
            print(
                f"| {name} | {shown(scores.balanced_accuracy)} | {scores.auroc.value:.3f} | {against} "
                f"| {shown(gain.balanced_accuracy, '+')} | {shown(gain.auroc, '+')} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), dict(map(parse_override, sys.argv[3:])))
