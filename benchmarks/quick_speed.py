"""Time `dermtail train --recipe quick` from an empty cache, beside the backbone's bare forward passes.

    python benchmarks/quick_speed.py HAM10000_FOLDER OUT_FOLDER

The bare passes are timed on a sample before and after the run, at the fastest batch size, and scaled to all the
images and views. Needs an otherwise idle Linux machine.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers

from dermtail.networks.runtime import choose_runtime
from dermtail.training.recipe import load_recipe

MEMBER = next(iter(load_recipe("quick").members.values()))


@torch.no_grad()
def bare_rate(network, batch, seconds):
    images = torch.randn(batch, 3, MEMBER.size, MEMBER.size)
    with choose_runtime("cpu").autocast():
        network(images)
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            network(images)
            done += batch
    return done / (time.perf_counter() - start)


def timed_train(data, out, name, *options):
    command = [sys.executable, "-m", "dermtail", "train", data / "images", "--recipe", "quick", "--device", "cpu"]
    command += ["--labels", data / "HAM10000_metadata.csv", "--split", data / "split.csv", "--out", out / name]
    start = time.perf_counter()
    with (out / f"{name}.json").open("w") as result:
        environment = os.environ | {"DERMTAIL_CACHE": str(out / "cache")}
        subprocess.run([*command, "--json", *options], env=environment, stdout=result, check=True)
    return time.perf_counter() - start


def main(data, out):
    out.mkdir(parents=True)
    network = transformers.AutoModel.from_pretrained(MEMBER.backbone).eval()
    batch = max((2, 4, 8, 16, 32), key=lambda size: bare_rate(network, size, 4))
    rates = [bare_rate(network, batch, 30)]
    first = timed_train(data, out, "first")
    rates.append(bare_rate(network, batch, 30))
    second = timed_train(data, out, "second", "--cost", "accuracy", "--set", "seed=1")
    bare = len(list((data / "images").iterdir())) * MEMBER.views / (sum(rates) / 2)
    figures = {
        "bare_batch": batch,
        "bare_images_a_second": rates,
        "bare_seconds": bare,
        "first_run_seconds": first,
        "ratio": first / bare,
        "second_run_seconds": second,
        "peak_gib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
