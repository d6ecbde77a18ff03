"""Time `dermtail train` beside two plain PyTorch scripts and the network alone, on the same synthetic JPEG files.

    python benchmarks/train_speed.py
    python benchmarks/train_speed.py --backbone efficientnet_b3 --size 300 --batch 128 --images 10240 --workers 4 8 16

The weights are random, and every run starts from empty caches, the compiler's included. The contenders take turns,
and each figure is the median of the rounds. Memory is the peak of a process with its workers. Needs an idle Linux.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from photographs import write_photographs

from dermtail.networks.runtime import choose_runtime


def contenders(workers):
    yield "(a) Plain script", {"program": "script", "tuned": False, "workers": max(workers)}
    for each in workers:
        yield f"(b) Tuned script, {each} workers", {"program": "script", "tuned": True, "workers": each}
    for compiled in (False, True):
        yield "(c) dermtail" + ", compiled" * compiled, {"program": "ours", "compiled": compiled}
        yield "(d) Network alone" + ", compiled" * compiled, {"program": "alone", "tuned": True, "compiled": compiled}


def tree_bytes(pid):
    """Pages that several processes share count once."""
    try:
        own = re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
    except OSError:
        return 0
    return 1024 * int(own[1] if own else 0) + sum(map(tree_bytes, children))


def measure(task):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, Path(__file__).with_name("train_contenders.py"), json.dumps(task | {"out": out})]
        caches = {"DERMTAIL_CACHE": f"{out}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{out}/compiled"}
        start, peak = time.time(), 0
        run = subprocess.Popen(command, env=os.environ | caches, stdout=subprocess.PIPE)
        while run.returncode is None:
            peak = max(peak, tree_bytes(run.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(1)
        seconds = time.time() - start
    if run.returncode:
        sys.exit("The run failed.")
    figures = json.load(run.stdout)
    return {
        "images a second": figures["rate"],
        "first step, s": figures["first_step"] - start,
        "whole run, s": seconds,
        "memory, GiB": peak / 2**30,
        "GPU memory, GiB": figures["device_bytes"] / 2**30,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbone", default="resnet18")
    for name, default in {"size": 128, "batch": 64, "images": 768, "epochs": 3, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", default="", help="a pattern that the contenders' names must hold")
    options, runtime, rows = parser.parse_args(), choose_runtime(), []
    with tempfile.TemporaryDirectory() as data:
        write_photographs(Path(data), options.images, held_out := options.images // 8)
        shared = {"data": data, "held_out": held_out, "device": runtime.device.type, "dtype": str(runtime).split()[-1]}
        for _ in range(options.rounds):
            for name, own in contenders(options.workers):
                if re.search(options.only, name):
                    rows.append({"contender": name, **measure(vars(options) | shared | own)})
                    print(rows[-1], file=sys.stderr, flush=True)
    medians = pd.DataFrame(rows).groupby("contender").median()
    print(runtime, medians.round(2).to_string(), sep="\n")
    best = medians["images a second"].groupby(medians.index.str[:3]).max()
    if {"(b)", "(c)", "(d)"} <= set(best.index):
        print(f"dermtail has {best['(c)'] / best['(d)']:.0%} of the ceiling's speed, where the aim on a GPU is 90%,")
        print(f"and {best['(c)'] / best['(b)']:.1f} times the tuned script's, where the aim is 2.")


if __name__ == "__main__":
    main()
