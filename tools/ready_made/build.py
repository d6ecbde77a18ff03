"""Rebuilds a ready-made model, and puts it into the package.

    python tools/ready_made/build.py dermoscopy|lesion DATA WORK

DATA holds ham10000/, milk10k/ and isic-older/. The recipe `quick` trains on the first two, with the third held out, and
is distilled. WORK keeps both models with their records, and a stopped build resumes there.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import safetensors.torch
from jinja2 import Template

import dermtail
from dermtail.checksums import checksum
from dermtail.model.layout import ABOUT, CARD, REPORT, TEST, VAL, backbone_folder, records_of
from dermtail.model.manifest import read_manifest, read_origin, read_spec, write_manifest
from dermtail.model.places import READY_MADE
from dermtail.networks.spec import HEAD_FILE
from dermtail.networks.weights import WEIGHTS_FILE

HERE = Path(__file__).parent
MOST_BYTES = 20 * 10**6
INPUTS = {
    "dermoscopy": "one dermoscopic image",
    "lesion": "a lesion's dermoscopic images, close-ups or both, with any of age, sex and site",
}
CASES = {"dermoscopy": {}, "lesion": {"per": "lesion", "modality": "image_type", "metadata": ["age", "sex", "site"]}}


def train(name, data, work):
    """Gives the student's folder and the file of its sources."""
    work.mkdir(parents=True, exist_ok=True)
    for folder in ("ham10000", "milk10k", "isic-older"):
        if not (work / folder).exists():
            (work / folder).symlink_to((data / folder).resolve())
    sources, teacher, student = Path(shutil.copy(HERE / f"{name}.toml", work)), work / f"{name}-quick", work / name
    with dermtail.progress_bars() as progress:
        options = {"hold_out": "older", "settings": {"split_shares": [1, 0, 0]}, "progress": progress, **CASES[name]}
        if not teacher.exists():
            dermtail.train(sources, recipe="quick", out=teacher, **options)
        if not student.exists():
            dermtail.train(sources, teacher=teacher, out=student, title=f"The ready-made model {name}", **options)
    return student, sources


def package(model, out):
    """A copy without the backbone's weights, which the Hub has, and with its hidden layers in half precision."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(
        model, out, ignore=shutil.ignore_patterns("history.csv", ".*", REPORT.name), copy_function=shutil.copyfile
    )
    manifest, on_hub = read_manifest(out), {}
    for backbone in {entry.backbone for entry in manifest.members.values() if entry.backbone}:
        (out / (file := backbone_folder(backbone) / WEIGHTS_FILE)).unlink()
        on_hub[file.as_posix()] = f"{read_spec(out, backbone).name}@{read_origin(out, backbone).revision}"
    checksums = dict(manifest.checksums)
    for file in out.rglob(HEAD_FILE):
        weights = safetensors.torch.load(file.read_bytes())
        file.write_bytes(safetensors.torch.save(weights | {"hidden.0.weight": weights["hidden.0.weight"].half()}))
        checksums[file.relative_to(out).as_posix()] = checksum(file)
    write_manifest(out, manifest.model_copy(update={"checksums": checksums, "on_hub": on_hub, "records": {}}))
    return sum((model / file).stat().st_size for file in on_hub)


def describe(name, model, sources, out, download):
    """Writes about.json, and puts what only this build knows at the top of the card."""
    home, away = (dermtail.evaluate(records_of(model) / table, sources, skip_bad=True) for table in (VAL, TEST))
    recipe = pd.read_csv(HERE.parents[1] / "benchmarks/generalisation/recipes.csv").query("arm == 'quick'")
    lost, melanoma = recipe.set_index("tested").balanced_accuracy, next(k for k in away.per_class if k.lower() == "mel")
    scores = [
        f"Trained on HAM10000 alone, its recipe fell from a balanced accuracy of {lost['ham']:.2f} there to "
        f"{lost['milk']:.2f} on MILK10k's dermoscopic images.",
        f"In the ISIC Archive's first collections, which it never saw, it refers {away.triage.sensitivity.value:.0%} "
        f"of the melanomas and {1 - away.triage.specificity.value:.0%} of the nevi, and its AUROC for melanoma is "
        f"{away.per_class[melanoma].auroc.value:.2f}.",
        f"In cross-validation on its own sources, its balanced accuracy is {home.balanced_accuracy.value:.2f}.",
        "It has not been scored outside the project.",
    ]
    about = {"inputs": INPUTS[name], "download": download, "licence": "CC BY-NC 4.0", "scores": scores}
    (out / ABOUT).write_text(json.dumps(about, indent=1) + "\n", encoding="utf-8")
    front, rest = (out / CARD).read_text(encoding="utf-8").split("# Model card\n")
    rest = rest[rest.index("\n## ") :].replace("; the report shows each source", "")
    rest = "".join(line for line in rest.splitlines(True) if not line.startswith("dermtail does not know the data"))
    preface = Template((HERE / "preface.md").read_text(encoding="utf-8")).render(name=name, **about)
    (out / CARD).write_text(f"{front}{preface}\n{rest}", encoding="utf-8")


if __name__ == "__main__":
    name, data, work = sys.argv[1], *map(Path, sys.argv[2:])
    model, sources = train(name, data, work)
    describe(name, model, sources, READY_MADE / name, package(model, READY_MADE / name))
    dermtail.load(name)  # It checks that the Hub's file is the one that was trained on.
    if (size := next(each.size for each in dermtail.models() if each.name == name)) > MOST_BYTES:
        sys.exit(f"The model takes {size:,} bytes, which is too many for the package.")
