"""How often the referral threshold keeps its target, on synthetic cancers whose risks are uniform from 0 to 1.

A threshold then misses exactly its own value. Beside it stands the conformal one, which holds only on average.
"""

import numpy as np
from scipy.stats import norm

from benchmarks.runner import row
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.triage import set_referral

QUICK = {"draws": 3}
COHORTS = ((20, 1, 0), (60, 1, 0), (140, 1, 0), (1000, 1, 0), (140, 2, 0.5), (140, 3, 0.9), (500, 3, 0.9))
"""Patients, their mean number of rows, and the correlation of one patient's rows."""


def main(run, draws=2000):
    rng = np.random.default_rng(0)
    row("Patients", "Rows each", "Correlation", "Promised", "Kept", "Mean sensitivity", "Conformal: 95% kept")
    for patients, rows, correlation in COHORTS:
        found = []
        for _ in range(draws):
            groups = np.repeat(np.arange(patients), rng.geometric(1 / rows, patients))
            shared, own = rng.normal(size=patients)[groups], rng.normal(size=len(groups))
            risk = norm.cdf(correlation**0.5 * shared + (1 - correlation) ** 0.5 * own)
            labels = Labels(("",) * len(risk), ("cancer", "benign"), 0 * groups, groups, "patient")
            ours, conformal = set_referral(labels, risk, ["cancer"], 0.95), np.sort(risk)[(len(risk) + 1) // 20 - 1]
            found.append((ours.promised, 1 - ours.threshold >= ours.promised, 1 - ours.threshold, conformal <= 0.05))
        row(patients, rows, correlation, *(f"{each:.1%}" for each in np.mean(found, axis=0)))
