import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail.data.labels.labels import make_labels
from dermtail.evaluation.suspects import rank_suspects


def test_a_lesions_other_images_clear_one_that_is_only_hard():
    ids, names, nevus = list("abcde"), ["mel", "mel", "mel", "nv", "nv"], np.array([0.99, 0.0, 0.8, 0.3, 0.9])
    probabilities = np.c_[1 - nevus, nevus]
    assert rank_suspects(make_labels(ids, names), probabilities).rows.tolist() == [0, 2, 3]
    assert rank_suspects(make_labels(ids, names, lesions=list("11234")), probabilities).rows.tolist() == [2, 3]


@pytest.mark.report
def test_changed_labels_lead_the_table_and_the_report(lesions, tmp_path):
    labels = pd.read_csv(lesions / "labels.csv")
    changed = labels.query("label == 'synthetic-pale'").drop_duplicates("lesion_id", keep=False).image[:4].tolist()
    labels.loc[labels.image.isin(changed), "label"] = "synthetic-ragged"
    settings = {"frozen": True, "folds": 3, "hidden": 32, "layers": [2, 4], "epochs": 8, "method": "cross-entropy"}
    options = {"recipe": lesions / "tiny.toml", "settings": settings | {"split_shares": [1, 0, 0]}, "device": "cpu"}
    result = dermtail.train(lesions / "images", labels, out=tmp_path / "model", **options)
    suspects = result.suspects.set_index("image")
    assert set(changed) <= set(suspects.index[:12])
    assert suspects.likeliest[changed].tolist() == ["synthetic-pale"] * 4
    assert suspects.label_probability.is_monotonic_increasing
    section = (
        (result.records / "report.html").read_text("utf-8").partition("<h2>Suspect labels")[2].partition("<h2>")[0]
    )
    assert all(f'alt="{image}"' in section for image in changed)
