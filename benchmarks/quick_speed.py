"""Time `dermtail train --recipe quick` from an empty cache, beside the backbone's bare forward passes.

    python benchmarks/quick_speed.py HAM10000_FOLDER|MILK10K_FOLDER OUT_FOLDER

A shared machine's speed drifts, so the run is paused every 40 seconds while the bare passes are timed, at their
fastest batch size. The pauses don't count toward the run. Needs an otherwise idle Linux machine.
"""

import contextlib
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers

from dermtail.allocator import keep_freed_memory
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


def data_options(data):
    """HAM10000 by image, with its split; or MILK10k by lesion, with its modalities and metadata."""
    if (data / "HAM10000_metadata.csv").exists():
        return ["--labels", data / "HAM10000_metadata.csv", "--split", data / "split.csv"]
    options = [
        "--labels",
        data / "MILK10k_Training_GroundTruth.csv",
        "--labels",
        data / "MILK10k_Training_Metadata.csv",
    ]
    options += ["--per", "lesion", "--modality", "image_type"]
    return [*options, "--metadata", "age", "--metadata", "sex", "--metadata", "site"]


def timed_train(data, out, name, pause, *options):
    """The seconds that the command ran. ``pause`` is called whenever it is stopped."""
    command = [sys.executable, "-m", "dermtail", "train", data / "images", "--recipe", "quick", "--device", "cpu"]
    command += [*data_options(data), "--out", out / name]
    environment, seconds = os.environ | {"DERMTAIL_CACHE": str(out / "cache")}, 0
    with (out / f"{name}.json").open("w") as result:
        run = subprocess.Popen([*command, "--json", *options], env=environment, stdout=result)
        while run.returncode is None:
            start = time.perf_counter()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(40)
            run.send_signal(signal.SIGSTOP)
            seconds += time.perf_counter() - start
            pause()
            run.send_signal(signal.SIGCONT)
    if run.returncode:
        sys.exit("The run failed.")
    return seconds


def main(data, out):
    out.mkdir(parents=True)
    network = transformers.AutoModel.from_pretrained(MEMBER.backbone).eval()
    batch = max((2, 4, 8, 16, 32), key=lambda size: bare_rate(network, size, 4))
    rates = []
    first = timed_train(data, out, "first", lambda: rates.append(bare_rate(network, batch, 3)))
    print(f"The first run took {first:.0f} s, at {statistics.mean(rates):.2f} bare images a second.", flush=True)
    second = timed_train(data, out, "second", lambda: None, "--cost", "accuracy", "--set", "seed=1")
    bare = len(list((data / "images").iterdir())) * MEMBER.views / statistics.mean(rates)
    figures = {
        "bare_batch": batch,
        "bare_images_a_second": [min(rates), statistics.mean(rates), max(rates)],
        "bare_seconds": bare,
        "first_run_seconds": first,
        "ratio": first / bare,
        "second_run_seconds": second,
        "peak_gib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]), Path(sys.argv[2]))
