import shutil

import numpy as np
import pandas as pd
import pytest
import skimage.data
import torch
from PIL import Image
from sklearn.decomposition import PCA

import dermtail
from dermtail.explain.ood import fit_ood_detector
from dermtail.predictions.reading import read_predictions


def test_the_distance_is_that_of_probabilistic_pca_and_few_new_rows_pass_its_limit():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 64)) @ rng.normal(size=(64, 400)) + 0.5 * rng.normal(size=(9000, 400))
    training, held_out, new = torch.tensor(rows, dtype=torch.float32).split([2000, 2000, 5000])
    fitted = fit_ood_detector(training, held_out)
    standard = (rows - rows[:2000].mean(axis=0)) / rows[:2000].std(axis=0)
    precision = PCA(64, svd_solver="full").fit(standard[:2000]).get_precision()
    expected = np.sqrt(((standard[4000:] @ precision) * standard[4000:]).sum(axis=1))
    assert (fitted(new) * fitted.limit).numpy() == pytest.approx(expected, rel=2e-3)
    assert 0.001 < (fitted(new) > 1).float().mean() < 0.012


@pytest.fixture
def strangers(tmp_path):
    (folder := tmp_path / "strangers").mkdir()
    for name in ("page", "rocket", "astronaut", "text", "coffee"):
        Image.fromarray(getattr(skimage.data, name)()).save(folder / f"{name}.jpg")
    for colour in ("black", "white"):
        Image.new("RGB", (60, 40), colour).save(folder / f"{colour}.png")
    return folder


@pytest.mark.parametrize("kind", ["tuned", "frozen"])
def test_photographs_documents_and_blanks_are_marked_and_test_lesions_are_not(kind, request, strangers, lesions):
    model = dermtail.load(request.getfixturevalue(kind).model)
    assert model.predict(strangers).warnings == ("unfamiliar image",) * 7
    tested = model.predict(
        [lesions / f"images/{image}.jpg" for image in pd.read_csv(f"{model.path}.records/test.csv").image]
    )
    assert len(tested.unfamiliar()) <= 0.06 * len(tested)  # Only some fifty validation images set the limit.


def test_the_warning_is_in_every_output(tuned, strangers, lesions, run, write, tmp_path):
    arguments = ("predict", tuned.model, strangers / "page.jpg", lesions / "images/synthetic_00001.jpg")
    _, _, said = run(*arguments, "--out", tmp_path / "p.csv", "--explain", tmp_path / "maps")
    assert "not to be trusted: page." in said
    assert pd.read_csv(tmp_path / "p.csv", keep_default_na=False).warning.tolist() == ["unfamiliar image", ""]
    banners = [Image.open(file).getpixel((440, 2)) == (230, 159, 0) for file in sorted(tmp_path.glob("maps/*.png"))]
    assert banners == [True, False]
    assert "not to be trusted: page." in run(*arguments, "--out", tmp_path / "isic.csv", "--isic")[2]
    truth = write("image,label\npage,synthetic-red\nsynthetic_00001,synthetic-pale\n")
    assert "out of distribution: page." in run("evaluate", tmp_path / "p.csv", "--truth", truth, "--keep-seen")[2]


def test_a_class_may_be_named_warning(tuned, strangers, tmp_path):
    ours = dermtail.predict(tuned.model, strangers, class_map={"synthetic-red": "Warning"}, out=tmp_path / "p.csv")
    again = read_predictions(tmp_path / "p.csv")
    assert "Warning" in again.classes
    assert (again.classes, again.warnings) == (ours.classes, ours.warnings)


def test_a_fusion_keeps_the_check_and_a_lost_one_is_damage(tuned, frozen, strangers, tmp_path):
    model = dermtail.fuse([tuned.model, frozen.model], out=tmp_path / "both").model
    assert dermtail.predict(model, strangers).warnings == dermtail.predict(tuned.model, strangers).warnings
    copy = shutil.copytree(frozen.model, tmp_path / "copy", ignore=shutil.ignore_patterns("familiarity*"))
    with pytest.raises(dermtail.DermtailError, match="damaged or incomplete"):
        dermtail.predict(copy, strangers)
