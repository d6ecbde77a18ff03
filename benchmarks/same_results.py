"""Whether this checkout trains and predicts as another revision does, to the bit, and how long each takes.

python benchmarks/same_results.py HAM10000_FOLDER WORK_FOLDER REVISION

Each run has an empty cache. A run that WORK_FOLDER holds already is not repeated; delete its folder to repeat it.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
RESNET = ["--recipe", "standard", "--set", "backbone=resnet18.a1_in1k", "--set", "epochs=2", "--set", "views=2"]


def commands(images: Path, work: Path) -> dict[str, list]:
    found: dict[str, list] = {"demo": ["demo", "--out", "demo"]}
    for name, recipe in {"quick": ["--recipe", "quick"], "resnet18": RESNET}.items():
        found[f"train {name}"] = ["train", images, "--labels", work / "labels.csv", *recipe, "--out", name]
        found[f"predict {name}"] = ["predict", name, work / "new", "--coverage", "0.9", "--out", f"{name}.csv"]
    return found


def run_all(source: Path, folder: Path, steps: dict[str, list]) -> dict[str, tuple[float, float]]:
    """Each step's seconds on the clock and of the processor."""
    if not (record := folder / "seconds.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        environment, seconds = os.environ | {"PYTHONPATH": str(source), "DERMTAIL_CACHE": str(folder / "cache")}, {}
        for name, arguments in steps.items():
            start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, "-m", "dermtail", *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
            seconds[name] = time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        record.write_text(json.dumps(seconds))
    return json.loads(record.read_text())


def learned(folder: Path) -> dict[Path, bytes]:
    files = [*folder.rglob("*.safetensors"), *folder.rglob("*.csv")]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def main(data: Path, work: Path, revision: str) -> None:
    table = pd.read_csv(data / "HAM10000_metadata.csv").sample(frac=1, random_state=0)
    (work / "new").mkdir(parents=True, exist_ok=True)
    table.groupby("dx").head(45).to_csv(work / "labels.csv", index=False)
    for image in table.image_id.tail(150):
        shutil.copyfile(data / f"images/{image}.jpg", work / f"new/{image}.jpg")
    archive = subprocess.run(["git", "archive", revision, "src"], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "x"], cwd=work, input=archive, check=True)
    steps = commands(data / "images", work)
    then = run_all(work / "src", work / revision, steps)
    now = run_all(ROOT / "src", work / "checkout", steps)
    for name in steps:
        print(
            "{}: {:.1f} s ({:.1f} of the processor) then, {:.1f} s ({:.1f}) now".format(name, *then[name], *now[name])
        )
    old, new = learned(work / revision), learned(work / "checkout")
    differing = sorted(str(file) for file in old.keys() | new.keys() if old.get(file) != new.get(file))
    print(f"{len(differing)} of {len(old)} files of weights and tables differ.", *differing, sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3])
