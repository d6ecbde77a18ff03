"""Processor time and peak memory of `dermtail evaluate` on synthetic tables, beside scikit-learn in a bootstrap loop.

Two classes are like ISIC 2024: one row in a thousand is malignant, and patients have hundreds of rows. Seven classes
are like HAM10000. Both have sex, age and site. `evaluate` is timed whole, from its imports to its output. The loop's
time is that of a few draws, scaled to 1,000, with no imports, no reading and no subgroups. Linux.
--report adds the page.
"""

import time

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn import metrics

QUICK = {"rows": (200,), "classes": (7,), "draws": 1}
MIXES = {
    2: {"benign": 0.999, "malignant": 0.001},
    7: {"NV": 0.669, "MEL": 0.111, "BKL": 0.110, "BCC": 0.051, "AKIEC": 0.033, "VASC": 0.014, "DF": 0.012},
}
ROWS_A_PATIENT = {2: 385, 7: 4}
SITES = ("anterior torso", "posterior torso", "lower extremity", "upper extremity", "head/neck", "")
DRAWS = 1000


def write_tables(folder, rows, n_classes):
    """Write the truth and the predictions, in different orders; return the targets, probabilities and patients."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    classes, mix = np.array(list(MIXES[n_classes])), np.array(list(MIXES[n_classes].values()))
    targets = rng.choice(n_classes, rows, p=mix)
    sizes = rng.lognormal(0, 1, rows // ROWS_A_PATIENT[n_classes])
    patients = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
    ids = pd.Index([f"synthetic_{number:07d}" for number in rng.permutation(rows)], name="isic_id")
    truth = {
        "label": classes[targets],
        "patient_id": [f"patient_{patient:07d}" for patient in patients],
        "sex": rng.choice(["male", "female", ""], len(sizes), p=[0.64, 0.33, 0.03])[patients],
        "age_approx": 5 * rng.integers(3, 18, len(sizes))[patients],
        "anatom_site_general": rng.choice(SITES, rows),
    }
    pd.DataFrame(truth, ids).to_csv(folder / "truth.csv")
    probabilities = softmax(2 * (2 * np.eye(n_classes)[targets] + rng.standard_normal((rows, n_classes))), axis=1)
    pd.DataFrame(probabilities, ids, classes).sort_index().to_csv(folder / "predictions.csv")
    return targets, probabilities, patients


def bootstrap_seconds(targets, probabilities, patients, draws):
    """What 1,000 draws of the patients would take, from the fastest of ``draws``."""
    rng, classes = np.random.default_rng(0), list(range(probabilities.shape[1]))
    rows_of, times = list(pd.Series(patients).groupby(patients).indices.values()), []
    for _ in range(draws):
        start = time.process_time()
        rows = np.concatenate([rows_of[at] for at in rng.integers(len(rows_of), size=len(rows_of))])
        truth, scores = targets[rows], probabilities[rows]
        calls = scores.argmax(axis=1)
        metrics.accuracy_score(truth, calls)
        metrics.balanced_accuracy_score(truth, calls)
        metrics.precision_recall_fscore_support(truth, calls, labels=classes, zero_division=0)
        metrics.log_loss(truth, scores, labels=classes)
        metrics.brier_score_loss(truth, scores, labels=classes)
        for at in classes[1:] if len(classes) == 2 else classes:
            metrics.roc_auc_score(truth == at, scores[:, at])
        if len(classes) == 2:
            metrics.roc_auc_score(truth == 0, scores[:, 0], max_fpr=0.2)
        times.append(time.process_time() - start)
    return DRAWS * min(times)


def main(run, rows=(40_000, 400_000), classes=tuple(MIXES), draws=5, report=False):
    for n_classes in classes:
        for n in rows:
            folder = run.out / f"{n_classes}-classes-{n}-rows"
            loop = bootstrap_seconds(*write_tables(folder, n, n_classes), draws)
            page = ["--report", folder / "report.html"] if report else []
            usage = run.command("evaluate", folder / "predictions.csv", "--truth", folder / "truth.csv", *page)
            ratio = f"{loop / usage.processor:.1f} times as long"
            print(f"{n_classes} classes, {n:,} rows: {usage}; the loop {loop:.0f} s, {ratio}", flush=True)
