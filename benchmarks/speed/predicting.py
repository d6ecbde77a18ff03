"""Time `predict` beside its backbone's bare forward passes on the CPU, its memory on two folders, and `--help`.

The files are synthetic JPEGs of 600 × 450. A loaded model of six members on five folds and the bare passes, at their
fastest batch size, take turns. Needs an idle Linux.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dermtail
from benchmarks.speed.bare import bare_network, bare_seconds
from benchmarks.speed.photographs import write_photographs

QUICK = {"images": 32, "turns": 1, "folders": (4,), "models": ("resnet18",)}
MODELS = {
    "quick": {"backbone": "facebook/dinov2-small", "views": 2},
    "resnet18": {"backbone": "resnet18", "views": 1, "weights": "random", "layers": [], "summaries": ["mean"]},
}


def seconds_of(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def compare(run, name, data, images, turns):
    settings, size = MODELS[name] | {"epochs": 2}, 16 if run.quick else 224
    folder = run.train(data / name, settings=settings, images=data / "images", labels=data / "labels.csv", device="cpu")
    model, network = dermtail.load(folder, device="cpu"), bare_network(run, settings["backbone"])
    model.predict(data / "images" / "0.jpg")
    batch = min((2, 4, 8, 16), key=lambda batch: min(bare_seconds(network, batch, 16, size) for _ in range(2)))
    times = [
        (bare_seconds(network, batch, images * settings["views"], size), seconds_of(model.predict, data / "images"))
        for _ in range(turns)
    ]
    theirs, ours = (images / statistics.mean(each) for each in zip(*times, strict=True))
    print(f"{name}: {ours:.1f} images a second, bare {theirs:.1f}: {ours / theirs:.0%}")
    print("  by turn:", *(f"{theirs / ours:.0%}" for theirs, ours in times), flush=True)


def main(run, images=64, turns=8, folders=(300, 3000), models=tuple(MODELS)):
    times = [seconds_of(subprocess.check_output, [sys.executable, "-m", "dermtail", "--help"]) for _ in range(turns)]
    print(f"--help: {statistics.median(times):.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_photographs(data := Path(scratch), images, 0, small=run.quick)
        for name in models:
            compare(run, name, data, images, turns)
        for n in folders:
            (folder := data / str(n)).mkdir()
            for at in range(n):
                (folder / f"new_{at}.jpg").hardlink_to(data / "images" / f"{at % images}.jpg")
            usage = run.command("predict", data / name, folder, "--out", data / f"{n}.csv", "--device", "cpu")
            print(f"{name}, {n:,} images: {usage.gib:.2f} GiB", flush=True)
