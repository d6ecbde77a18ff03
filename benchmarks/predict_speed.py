"""Time `predict` beside its backbone's bare forward passes on the CPU, its memory on two folders, and `--help`.

    python benchmarks/predict_speed.py

The files are synthetic JPEGs of 600 × 450. A loaded model and the bare passes, at their fastest batch size, take eight
turns each. Needs an idle Linux.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
import transformers
from photographs import write_photographs

import dermtail
from dermtail.allocator import keep_freed_memory
from dermtail.networks.runtime import choose_runtime

IMAGES = 64
RESNET = {"backbone": "resnet18", "weights": "random", "layers": [], "summaries": ["mean"]}


def seconds_of(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


@torch.no_grad()
def bare(network, batch, passes):
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    with choose_runtime("cpu").autocast():
        for _ in range(passes // batch):
            network(images)


def compare(name, network, views, settings, data):
    """Six members on five folds, as in `quick`."""
    settings = settings | {"views": views, "epochs": 2}
    dermtail.train(data / "images", data / "labels.csv", out=data / name, settings=settings, device="cpu")
    model = dermtail.load(data / name, device="cpu")
    model.predict(data / "images" / "0.jpg")
    network.eval().to(memory_format=torch.channels_last)
    batch = min((2, 4, 8, 16), key=lambda size: min(seconds_of(bare, network, size, 16) for _ in range(2)))
    turns = [
        (seconds_of(bare, network, batch, IMAGES * views), seconds_of(model.predict, data / "images")) for _ in range(8)
    ]
    theirs, ours = (IMAGES / statistics.mean(each) for each in zip(*turns, strict=True))
    print(f"{name}, {views} views: {ours:.1f} images a second, bare {theirs:.1f}: {ours / theirs:.0%}")
    print("  by turn:", *(f"{theirs / ours:.0%}" for theirs, ours in turns), flush=True)


def peak_memory(model, data, n):
    (folder := data / str(n)).mkdir()
    for at in range(n):
        (folder / f"new_{at}.jpg").hardlink_to(data / "images" / f"{at % IMAGES}.jpg")
    # A child starts with its parent's peak, so the command reads its own.
    code = "import sys, dermtail; dermtail.predict(*sys.argv[1:3], out=sys.argv[3], device='cpu')\n"
    code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    peak = subprocess.check_output([sys.executable, "-c", code, model, folder, data / f"{n}.csv"])
    print(f"{model.name}, {n:,} images: {int(peak) / 2**20:.2f} GiB", flush=True)


def main(data):
    command = [Path(sys.executable).with_name("dermtail"), "--help"]
    times = [seconds_of(subprocess.check_output, command) for _ in range(11)]
    print(f"--help: {statistics.median(times):.2f} s", flush=True)
    os.environ["DERMTAIL_CACHE"] = str(data / "cache")
    write_photographs(data, IMAGES, 0)
    compare("quick", transformers.AutoModel.from_pretrained("facebook/dinov2-small"), 2, {}, data)
    compare("resnet18", timm.create_model("resnet18", num_classes=0), 1, RESNET, data)
    for n in (300, 3000):
        peak_memory(data / "resnet18", data, n)


if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as work:
        main(Path(work))
