import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail.data.labels.labels import make_labels
from dermtail.training.sampling import draw_sample
from dermtail.training.settings import MemberSettings


@pytest.fixture
def request_with_four(lesions, write):
    table = pd.read_csv(lesions / "labels.csv").drop_duplicates("lesion_id")
    table = table.drop(table.index[table.label == "synthetic-red"][4:])
    recipe = write((lesions / "tiny.toml").read_text().replace("split_shares", "#"), "recipe.toml")
    return {"images": lesions / "images", "labels": write(table.to_csv(index=False)), "recipe": recipe}, len(table)


@pytest.mark.report
def test_a_class_of_four_gets_cross_validation_and_a_choice(request_with_four, tuned, tmp_path):
    request, n = request_with_four
    result = dermtail.train(**request, settings={"frozen": True}, out=tmp_path / "m")
    assert (result.test, result.val.n, result.val.per_class["synthetic-red"].n) == (None, n, 4)
    page = result.report.read_text(encoding="utf-8")
    assert all(text in page for text in ("synthetic-red (4 images in all)", "5-fold", "--map", "--drop"))
    assert "did choose epochs" not in page
    assert "did choose epochs" in tuned.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("choice", "classes"),
    [
        ({"drop": "synthetic-red"}, 4),
        ({"class_map": {"synthetic-red": "synthetic-ring"}}, 4),
        ({"settings": {"split_shares": [0.8, 0.1, 0.1]}}, 5),
    ],
)
def test_each_choice_brings_the_test_part_back(request_with_four, choice, classes):
    planned = dermtail.plan(**request_with_four[0], **choice)
    assert (len(planned.folds), np.count_nonzero(planned.split.counts("test"))) == (1, classes)


@pytest.mark.parametrize(
    ("cap", "negatives"), [({}, 500), ({"negatives_per_positive": 20}, 100), ({"negatives_per_positive": 0}, 4995)]
)
def test_negatives_are_capped_and_no_positive_is_lost(cap, negatives):
    labels = make_labels([f"{at:04}" for at in range(5000)], ["b" if at % 1000 else "a" for at in range(5000)])
    sample = draw_sample(MemberSettings(backbone="any", **cap), labels, np.arange(5000), np.random.default_rng(0))
    assert labels.take(np.unique(sample.rows)).counts().tolist() == [5, negatives]


@pytest.mark.report
def test_the_cap_leaves_the_calibration_its_true_class_mix(train_tiny, lesions, tmp_path):
    others = {f"synthetic-{name}": "other" for name in ("common", "ragged", "pale", "red")}
    result = train_tiny(tmp_path / "m", {"negatives_per_positive": 2, "epochs": 1}, class_map=others)
    share = (pd.read_csv(lesions / "labels.csv").label == "synthetic-ring").mean()
    assert dermtail.load(result.model).prevalence["synthetic-ring"] == pytest.approx(share, abs=0.02)
    assert "trains on 2 images of the common class" in result.report.read_text(encoding="utf-8")
