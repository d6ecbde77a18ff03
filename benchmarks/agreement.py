"""How far the command line, the HTTP API and ONNX lie from Python, in float32 on a folder's first 200 images.

python benchmarks/agreement.py MODEL IMAGES
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image
from serving import ask, served

import dermtail


def command_line(model, files, work):
    options = ["--out", work / "p.csv", "--precision", "float32"]
    subprocess.run([sys.executable, "-m", "dermtail", "predict", model, *files, *options], check=True)
    table = pd.read_csv(work / "p.csv", keep_default_na=False)
    return table.select_dtypes(float).to_numpy(), table.decision, table.warning != ""


def api(model, files, work):
    with served(model, "--precision", "float32") as (_, client):
        cases = pd.DataFrame([ask(client, file) for file in files])
    return [list(row.values()) for row in cases.probabilities], cases.decision, cases.warning != ""


def onnx(model, files, work):
    session = onnxruntime.InferenceSession(dermtail.export(model, out=work / "model.onnx"))
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    batches = []
    for start in range(0, len(files), 7):
        feed = {
            each["name"]: [square(file, each["size"]) for file in files[start : start + 7]] for each in about["inputs"]
        }
        batches.append(session.run(None, {name: np.stack(images) for name, images in feed.items()}))
    probabilities, _, decisions, unfamiliar = map(np.concatenate, zip(*batches, strict=True))
    return probabilities, np.array(about["choices"])[decisions], unfamiliar


def square(file, size):
    image = Image.open(file).convert("RGB")
    left, top = ((side - min(image.size)) // 2 for side in image.size)
    return image.crop((left, top, left + min(image.size), top + min(image.size))).resize((size, size))


if __name__ == "__main__":
    folder, images = Path(sys.argv[1]), sorted(Path(sys.argv[2]).glob("*.jpg"))[:200]
    ours = dermtail.load(folder, precision="float32").predict(images)
    print("| Route | Largest difference | Other decisions | Other warnings |")
    for route in (command_line, api, onnx):
        with tempfile.TemporaryDirectory() as scratch:
            shares, decided, warned = map(np.array, route(folder, images, Path(scratch)))
        others = (decided != ours.decisions).sum(), (warned != (np.array(ours.warnings) != "")).sum()
        print(
            f"| {route.__name__} | {abs(shares - ours.probabilities).max():.1e} | {others[0]} | {others[1]} |",
            flush=True,
        )
