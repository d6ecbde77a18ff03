"""Time `train` with the recipe `quick` from an empty cache, beside the backbone's bare forward passes.

It trains on HAM10000, or with --milk on MILK10k. A shared machine's speed drifts, so the run is paused every 40 seconds
while the bare passes are timed, at their fastest batch size. The pauses don't count. Needs an otherwise idle Linux.
"""

import json
import signal
import statistics
import tempfile
import time
from pathlib import Path

import dermtail
from benchmarks.speed.bare import bare_network, bare_seconds
from dermtail.allocator import keep_freed_memory

SIZE = 224


def train(options):
    keep_freed_memory()  # As the command line does.
    """Gives the number of passes."""
    steps = []
    dermtail.train(recipe="quick", device="cpu", progress=steps.append, **options)
    return sum({step.task: step.total for step in steps if step.task.startswith("Computing")}.values())


def main(run, milk=False):
    network, rates, pauses = bare_network(run, "facebook/dinov2-small"), [], []
    size, passes = (16, 32) if run.quick else (SIZE, 64)
    batch = min((2, 4, 8, 16, 32), key=lambda batch: bare_seconds(network, batch, passes, size))

    def time_the_bare_passes():
        rates.append(passes / bare_seconds(network, batch, passes, size))

    def pause(process):
        start = time.perf_counter()
        process.send_signal(signal.SIGSTOP)
        time_the_bare_passes()
        process.send_signal(signal.SIGCONT)
        pauses.append(time.perf_counter() - start)

    time_the_bare_passes()
    options = run.milk_options() if milk else run.ham_options()
    with tempfile.TemporaryDirectory() as scratch:
        own = options | {"out": Path(scratch, "first"), "settings": run.settings()}
        first = run.apart(train, own, cache=Path(scratch, "cache"), watch=pause, every=40)
        own = options | {"out": Path(scratch, "second"), "settings": run.settings(seed=1), "cost": "accuracy"}
        second = run.apart(train, own, cache=Path(scratch, "cache"))
    bare = first.result / statistics.mean(rates)
    figures = {
        "bare_batch": batch,
        "bare_images_a_second": [min(rates), statistics.mean(rates), max(rates)],
        "bare_seconds": bare,
        "first_run_seconds": first.seconds - sum(pauses),
        "ratio": (first.seconds - sum(pauses)) / bare,
        "second_run_seconds": second.seconds,
        "peak_gib": max(first.gib, second.gib),
    }
    print(json.dumps(figures, indent=1))
