"""Time `dermtail train` beside two plain PyTorch scripts and the network alone, on the same synthetic JPEG files.

The weights are random, and every run starts from empty caches, the compiler's included. The contenders take turns,
and each figure is the median of the rounds. Memory is the peak of a process with its workers. Needs an idle Linux.
--only is a pattern that the contenders' names must hold.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.speed.contenders import contend
from benchmarks.speed.photographs import write_photographs
from dermtail.networks.runtime import choose_runtime

QUICK = {"backbone": "test_resnet", "size": 16, "batch": 7, "images": 28, "epochs": 2, "rounds": 1, "workers": (0,)}
QUICK["only"] = "Tuned|dermtail$|alone$"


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


def measure(run, task):
    with tempfile.TemporaryDirectory() as out:
        start, sizes = time.time(), [0]
        watch = lambda process: sizes.append(tree_bytes(process.pid))  # noqa: E731
        usage = run.apart(contend, task | {"out": out}, cache=f"{out}/cache", watch=watch)
    figures = usage.result
    return {
        "images a second": figures["rate"],
        "first step, s": figures["first_step"] - start,
        "whole run, s": usage.seconds,
        "memory, GiB": max(sizes) / 2**30,
        "GPU memory, GiB": figures["device_bytes"] / 2**30,
    }


def main(run, backbone="resnet18", size=128, batch=64, images=768, epochs=3, rounds=2, workers=(0, 1, 2), only=""):
    runtime, rows, held_out = choose_runtime(), [], max(images // 8, 7)
    with tempfile.TemporaryDirectory() as data:
        write_photographs(Path(data), images, held_out, small=run.quick)
        task = {
            "backbone": backbone,
            "size": size,
            "batch": batch,
            "images": images,
            "epochs": epochs,
            "compiled": False,
        }
        task |= {"data": data, "held_out": held_out, "device": runtime.device.type, "dtype": str(runtime).split()[-1]}
        for _ in range(rounds):
            for name, own in contenders(workers):
                if re.search(only, name):
                    rows.append({"contender": name, **measure(run, task | own)})
                    print(rows[-1], file=sys.stderr, flush=True)
    medians = pd.DataFrame(rows).groupby("contender").median()
    print(runtime, medians.round(2).to_string(), sep="\n")
    best = medians["images a second"].groupby(medians.index.str[:3]).max()
    if {"(b)", "(c)", "(d)"} <= set(best.index):
        print(f"dermtail has {best['(c)'] / best['(d)']:.0%} of the ceiling's speed, where the aim on a GPU is 90%,")
        print(f"and {best['(c)'] / best['(b)']:.1f} times the tuned script's, where the aim is 2.")
