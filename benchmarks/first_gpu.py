"""A GPU's first half hour: the most valuable runs first. The same command goes on where it was stopped.

    python benchmarks/first_gpu.py HAM10000_FOLDER ISIC2018_TEST_IMAGES OUT_FOLDER [--rehearse]

Each step writes OUT/STEP.log, and OUT/steps.json has each one's status and seconds. A step that fails does not stop the
later ones, and is tried again next time. `--rehearse` runs the same commands with a tiny network, on 300 images.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

DERMTAIL = [sys.executable, "-m", "dermtail"]
TINY = ["backbone=test_resnet", "weights=random", "size=32", "epochs=2", "views=1", "batch_size=32"]
SPEED = "--backbone efficientnet_b3 --size 300 --batch 128 --images 10240 --workers 4 8 16 --rounds 1"
TINY_SPEED = "--backbone test_resnet --size 32 --batch 16 --images 64 --workers 0 --rounds 1 --only Tuned|l$|alone$"


def steps(data, test, out, rehearse):
    labels, tiny = data / "HAM10000_metadata.csv", []
    if rehearse:
        pd.read_csv(labels).groupby("dx").head(43).to_csv(labels := out / "labels.csv", index=False)
        tiny = [word for each in TINY for word in ("--set", each)]
    train = [*DERMTAIL, "train", data / "images", "--labels", labels, "--json", *tiny]
    return {
        "doctor": [*DERMTAIL, "doctor"],
        "standard": [*train, "--recipe", "standard", "--out", out / "standard"],
        "predictions": [*DERMTAIL, "predict", out / "standard", test, "--isic", "--out", out / "standard.csv"],
        "speed": [
            sys.executable,
            Path(__file__).with_name("train_speed.py"),
            *(TINY_SPEED if rehearse else SPEED).split(),
        ],
        "e2e-paper": [*train, "--recipe", "e2e-paper", "--out", out / "e2e-paper"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "test", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    record = options.out / "steps.json"
    ended = json.loads(record.read_text()) if record.exists() else {}
    for name, command in steps(**vars(options)).items():
        # A run that was stopped just after it wrote its model has no record yet.
        if ended.get(name, {}).get("status") == 0 or (options.out / name / "model.json").exists():
            continue
        start = time.monotonic()
        with (options.out / f"{name}.log").open("a") as log:
            status = subprocess.run(command, stdout=log, stderr=subprocess.STDOUT, check=False).returncode
        ended[name] = {"status": status, "seconds": round(time.monotonic() - start)}
        record.write_text(json.dumps(ended, indent=1))
        print(name, ended[name], flush=True)
    sys.exit(any(each["status"] for each in ended.values()))


if __name__ == "__main__":
    main()
