"""The sweep beside a loop over images, and a million rows from a memory-mapped array beside NumPy's mean.

The array takes 3 GB of temporary disk space.
"""

import dataclasses
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np

from benchmarks.fusion.stacks import load_pool
from dermtail.fusion import AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion, pooling
from dermtail.fusion.calibration import fit_calibration
from dermtail.fusion.rules import Fusion
from dermtail.studies.sweep import Sweep, draw_subsets

QUICK = {"step": 3, "draws": 1, "rows": 48}


def timed(work, repeats=1):
    """The median time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def one_image_at_a_time(sweep, subset):
    """The same contestants, fitted once a draw, with NumPy over the members of each image."""
    known, y = sweep.held_out.probabilities[:, subset], sweep.held_out.labels.targets
    matrices = [np.array(costs.values) for costs in sweep.costs.values()]
    objectives = [np.array(pooling.active(known, y, cost).weights) for cost in (None, *matrices)]
    calibration = fit_calibration(known.mean(axis=1), y)
    best, calls = (known.argmax(axis=2) == y[:, None]).mean(axis=0).argmax(), []
    for image in sweep.test.probabilities[:, subset]:
        top, average = image.max(axis=1), image.mean(axis=0)
        subjective = (top - top.min()) / spread if (spread := top.max() - top.min()) else np.ones_like(top)
        calibrated = calibration(average)
        active = [((objective + subjective) / 2 @ image).argmax() for objective in objectives]
        cheapest = [(calibrated @ matrix).argmin() for matrix in matrices]
        calls.append(
            [np.bincount(image.argmax(axis=1)).argmax(), average.argmax(), *active, *cheapest, image[best].argmax()]
        )
    return np.array(calls).T


def sweep_speed(sweep, step, draws):
    subsets = draw_subsets(len(sweep.test.members), step, draws, 0).values()

    def all_at_once():
        fresh = dataclasses.replace(sweep)  # With nothing cached.
        return [np.stack(list(fresh.decisions(drawn).values()), axis=1) for drawn in subsets]

    fast, ours = timed(all_at_once, 5)
    slow, theirs = timed(lambda: [one_image_at_a_time(sweep, subset) for drawn in subsets for subset in drawn])
    differing = np.count_nonzero(np.concatenate(ours) != np.stack(theirs))
    print(f"sweep {fast:.2f} s; loop {slow:.1f} s; {slow / fast:.0f} times; {differing} of {np.size(theirs):,} differ")


def many_rows(sweep, rows):
    """The pool's members and rows, repeated to 96 × ``rows`` × 8."""
    members, y = np.resize(np.arange(len(sweep.test.members)), 96), sweep.held_out.labels.targets
    known, cost = sweep.held_out.probabilities[:, members], np.array(sweep.costs["A"].values)
    rules = {"vote": VoteFusion(), "average": AverageFusion(), "cs-af": CostSensitiveFusion(cost)}
    rules = {name: rule.fit(known, y) for name, rule in rules.items()}
    for fit in (pooling.average, pooling.corrected_average, pooling.active, pooling.geometric):
        # auto, with each kind of pooling that it can choose put in by hand.
        rules[f"auto, {fit.__name__}"] = auto = AutoFusion(cost).fit(known[:, :1], y)
        pooled = fit(known, y)
        auto._fusion, auto.weights_ = Fusion("auto", "", pooled, fit_calibration(pooled(known), y)), pooled.shares
    for layout, axes in (("row, member, class", (0, 1, 2)), ("member, row, class", (1, 0, 2))):
        with tempfile.TemporaryDirectory() as scratch:
            shape = tuple((rows, 96, 8)[axis] for axis in axes)
            array = np.lib.format.open_memmap(f"{scratch}/pool.npy", "w+", np.float32, shape)
            block = sweep.test.probabilities[:2000, members]
            for start in range(0, rows, len(block)):
                array.transpose(axes)[start : start + len(block)] = block[: rows - start]
            array.flush()
            time_rules(layout, rules, np.load(f"{scratch}/pool.npy", mmap_mode="r").transpose(axes))


def time_rules(layout, rules, array):
    mean, _ = timed(partial(array.mean, axis=1), 3)
    print(f"Stored as [{layout}]: NumPy's mean over the members takes {mean:.2f} s")
    for name, rule in rules.items():
        seconds, _ = timed(partial(rule.predict, array), 3)
        tracemalloc.start()
        rule.predict(array)
        peak = tracemalloc.get_traced_memory()[1] / 2**30
        tracemalloc.stop()
        print(f"  {name}: {seconds:.2f} s, {seconds / mean:.1f} times, peak {peak:.2f} GiB")


def main(run, step=8, draws=100, rows=1_000_000):
    sweep_speed(pool := Sweep(*load_pool(run)), step, draws)
    many_rows(pool, rows)
