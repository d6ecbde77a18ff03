"""The precision, recall and time of the search for near-duplicates, on HAM10000 with its lesion ids hidden.

`split` runs from an empty cache, without the search and with it, and then once more. A pair is right if the table gives
its images one lesion. The table lists some lesions as two, so the true precision is higher than the one printed.
--lesions takes a random sample of them.
"""

import tempfile

import pandas as pd

import dermtail
from benchmarks.runner import row


def groups_of(images, table, duplicates):
    labels = dermtail.split(images, table, duplicates=duplicates).labels
    return pd.Series(labels.groups, labels.ids)


def pair_count(table, *columns):
    sizes = table.value_counts(list(columns))
    return (sizes * (sizes - 1) // 2).sum()


def main(run, lesions=0):
    table = run.ham_table()
    if lesions:
        table = table[table.lesion_id.isin(table.lesion_id.drop_duplicates().sample(lesions, random_state=0))].copy()
    known = pair_count(table, "lesion_id")
    print(f"{len(table):,} images, of which {known:,} pairs share a lesion id.")
    row("split", "Pairs in a group", "Of two lesion ids", "Of two diagnoses", "Recall", "Largest group", "Time")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for title, duplicates, cache in (
            ("No search", "none", first),
            ("Search", None, second),
            ("Again", None, second),
        ):
            usage = run.apart(groups_of, run.ham / "images", table[["image", "label"]], duplicates, cache=cache)
            table["group"] = table.image.map(usage.result)
            tied, right, alike = (pair_count(table, "group", *more) for more in ([], ["lesion_id"], ["label"]))
            row(
                title, tied, tied - right, tied - alike, f"{right / known:.3f}", table.group.value_counts().max(), usage
            )
