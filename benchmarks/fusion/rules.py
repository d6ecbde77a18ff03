"""Cost, accuracy and time of each rule and of its peers, on the CS-AF authors' pool.

DESlib needs an environment of its own. --deslib names its Python, and without it DES-MI is left out.
"""

import subprocess
import tempfile
import time

import numpy as np

from benchmarks.fusion import peers
from benchmarks.fusion.stacks import load_pool
from dermtail.fusion import ActiveFusion, AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion


def main(run, deslib=""):
    val, test, costs = load_pool(run)
    X, y, new, truth = val.probabilities, val.labels.targets, test.probabilities, test.labels.targets
    matrices = {name: np.array(each.values) for name, each in costs.items()}

    def row(name, calls, seconds):
        a, b = (matrix[truth, calls].sum() for matrix in matrices.values())
        right = (calls == truth).sum()
        print(f"| {name} | {right:,} | {right / len(truth):.3f} | {a:,.0f} | {b:,.0f} | {seconds:.3f} |")

    def timed(name, decide):
        start = time.perf_counter()
        row(name, decide(), time.perf_counter() - start)

    rules = {"vote": VoteFusion(), "average": AverageFusion(), "af": ActiveFusion()}
    rules |= {f"cs-af ({name})": CostSensitiveFusion(matrix) for name, matrix in matrices.items()}
    rules |= {f"auto ({name})": AutoFusion(matrix) for name, matrix in matrices.items()}
    print("| Rule | Correct | Accuracy | Cost under A | Cost under B | Seconds |\n|---|---|---|---|---|---|")
    for name, rule in rules.items():
        timed(name, lambda rule=rule: rule.fit(X, y).predict(new))
    timed("stacking", lambda: peers.stacking(X, y, new).argmax(axis=1))
    for name, matrix in matrices.items():
        timed(f"stacking, then least cost ({name})", lambda m=matrix: (peers.stacking(X, y, new) @ m).argmin(axis=1))
    if not deslib:
        return
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", val=X, targets=y, test=new)
        subprocess.run([deslib, peers.__file__, f"{scratch}/in.npz", f"{scratch}/out.npz"], check=True)
        row("DES-MI", **np.load(f"{scratch}/out.npz"))
