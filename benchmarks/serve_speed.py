"""Sixteen clients call `dermtail serve` for a minute; `predict` runs on the same images before and after. Linux only.

python benchmarks/serve_speed.py MODEL IMAGES
"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from serving import ask, served

import dermtail

CLIENTS, SECONDS, IMAGES = 16, 60, 192


def timed_predict(model, files):
    start = time.perf_counter()
    return model.predict(files).probabilities, len(files) / (time.perf_counter() - start)


def client_loop(client, files, explain, end, number):
    """A lost or refused answer raises."""
    answers = []
    for turn in count(number, CLIENTS + 1):
        if time.perf_counter() > end:
            break
        answers.append((turn % len(files), (case := ask(client, files[turn % len(files)], explain))))
        assert case["image"] == files[turn % len(files)].name and bool(case["heat_map"]) == explain
    return answers


def resident(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 2**20


if __name__ == "__main__":
    model, files = dermtail.load(sys.argv[1]), sorted(Path(sys.argv[2]).glob("*.jpg"))[:IMAGES]
    model.predict(files[:8])
    expected, before = timed_predict(model, files)
    with served(sys.argv[1]) as (process, client), ThreadPoolExecutor(CLIENTS) as pool:
        ask(client, files[0], explain=True)
        for explain in (False, True):
            start, memory = time.perf_counter(), []
            running = pool.map(partial(client_loop, client, files, explain, start + SECONDS), range(CLIENTS))
            for _ in range(4):
                time.sleep(SECONDS / 4)
                memory.append(f"{resident(process):.2f}")
            answers = [each for own in running for each in own]
            speed, after = len(answers) / (time.perf_counter() - start), timed_predict(model, files)[1]
            gap = max(abs(np.array([*case["probabilities"].values()]) - expected[at]).max() for at, case in answers)
            print(
                f"explain={explain}: {len(answers)} answers, largest difference {gap:.1e}; {speed:.1f} a second, "
                f"{2 * speed / (before + after):.0%} of {before:.1f} and {after:.1f}; GiB {', '.join(memory)}",
                flush=True,
            )
            before = after
