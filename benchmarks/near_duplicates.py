"""The audit's precision and recall on HAM10000, with its lesion ids hidden.

    python benchmarks/near_duplicates.py HAM10000_FOLDER [BACKBONE]

A pair is right if the table gives its images one lesion. The table lists some lesions as two, so the true precision
is higher than the one printed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dermtail
from dermtail.data.linking import linked
from dermtail.pipeline.audit import BACKBONE


def pair_count(*columns):
    sizes = pd.DataFrame(np.stack(columns, axis=1)).value_counts()
    return (sizes * (sizes - 1) // 2).sum()


def main(data, backbone=BACKBONE):
    table = pd.read_csv(data / "HAM10000_metadata.csv", index_col="image_id")
    lesions = pd.factorize(table.lesion_id)[0]
    with dermtail.progress_bars() as bars:
        pairs = dermtail.audit(data / "images", backbone=backbone, progress=bars).pairs
    rows = np.array([[table.index.get_loc(image) for image in (pair.image_a, pair.image_b)] for pair in pairs])
    matches = np.array([np.inf if pair.matches is None else pair.matches for pair in pairs])
    right, known = lesions[rows[:, 0]] == lesions[rows[:, 1]], pair_count(lesions)
    print(f"{known:,} pairs share a lesion id.\nmatches  pairs  precision  recall  recall through chains")
    for least in range(int(matches.min()), 21):
        kept = matches >= least
        chained = pair_count(lesions, linked(rows[kept], len(table))) / known
        print(f"{least:7} {kept.sum():6} {right[kept].mean():10.3f} {right[kept].sum() / known:7.3f} {chained:7.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
