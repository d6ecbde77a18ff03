"""Sixteen clients call `dermtail serve` for a minute; `predict` runs on the same images before and after. Linux."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np

import dermtail
from benchmarks.runner import gib_of

QUICK = {"seconds": 0.2, "images": 2}
CLIENTS = 16


def ask(client, file, explain):
    response = client.post("predict", params={"explain": explain}, files={"image": (file.name, file.read_bytes())})
    return response.raise_for_status().json()


def timed_predict(model, files):
    start = time.perf_counter()
    return model.predict(files).probabilities, len(files) / (time.perf_counter() - start)


def client_loop(client, files, explain, end, number):
    """A lost or refused answer raises."""
    answers = []
    for turn in count(number, CLIENTS + 1):
        answers.append((turn % len(files), (case := ask(client, files[turn % len(files)], explain))))
        assert case["image"] == files[turn % len(files)].name and bool(case["heat_map"]) == explain
        if time.perf_counter() > end:
            break
    return answers


def main(run, model="ham", seconds=60.0, images=192):
    model, files = dermtail.load(run.model(model)), sorted(run.data.glob("isic2018-test/images/*.jpg"))[:images]
    model.predict(files[:8])
    expected, before = timed_predict(model, files)
    with run.served(model.path) as (client, pid), ThreadPoolExecutor(CLIENTS) as pool:
        ask(client, files[0], explain=True)
        for explain in (False, True):
            start, memory = time.perf_counter(), []
            running = pool.map(partial(client_loop, client, files, explain, start + seconds), range(CLIENTS))
            for _ in range(4):
                time.sleep(seconds / 4)
                memory.append(f"{gib_of(pid, 'VmRSS'):.2f}")
            answers = [each for own in running for each in own]
            speed, after = len(answers) / (time.perf_counter() - start), timed_predict(model, files)[1]
            gap = max(abs(np.array([*case["probabilities"].values()]) - expected[at]).max() for at, case in answers)
            print(
                f"explain={explain}: {len(answers)} answers, largest difference {gap:.1e}; {speed:.1f} a second, "
                f"{2 * speed / (before + after):.0%} of {before:.1f} and {after:.1f}; GiB {', '.join(memory)}",
                flush=True,
            )
            before = after
