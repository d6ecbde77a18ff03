"""Processor time and peak memory of `dermtail evaluate` on synthetic tables, beside scikit-learn in a bootstrap loop.

    OMP_NUM_THREADS=1 python benchmarks/scoring_speed.py WORK_FOLDER
    OMP_NUM_THREADS=1 PYTHONPATH=OTHER_CHECKOUT/src python benchmarks/scoring_speed.py WORK_FOLDER --rows 40000

Two classes are like ISIC 2024: one row in a thousand is malignant, and patients have hundreds of rows. Seven classes
are like HAM10000. Both have sex, age and site. `evaluate` is timed whole, from its imports to its output. The loop's
time is that of a few draws, scaled to 1,000, with no imports, no reading and no subgroups. Linux.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from fuse_speed import measure
from scipy.special import softmax
from sklearn import metrics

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


def write_and_time(folder, rows, n_classes, draws):
    return bootstrap_seconds(*write_tables(folder, rows, n_classes), draws)


def main(options):
    for n_classes in options.classes:
        for rows in options.rows:
            folder = options.work / f"{n_classes}-classes-{rows}-rows"
            # In a process of its own, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                loop = pool.submit(write_and_time, folder, rows, n_classes, options.draws).result()
            report = ["--report", folder / "report.html"] if options.report else []
            seconds, peak = measure("evaluate", folder / "predictions.csv", "--truth", folder / "truth.csv", *report)
            print(
                f"{n_classes} classes, {rows:,} rows: {seconds:.1f} s of processor, {peak:.2f} GiB; "
                f"the loop {loop:.0f} s, {loop / seconds:.1f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--classes", type=int, nargs="+", choices=list(MIXES), default=list(MIXES))
    parser.add_argument("--draws", type=int, default=5, help="how many of the loop's draws are timed")
    parser.add_argument("--report", action="store_true", help="also write the page")
    main(parser.parse_args())
