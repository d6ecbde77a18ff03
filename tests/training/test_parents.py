"""Distilling a model, and training on a model's backbone."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import softmax

import dermtail
from dermtail import DermtailError
from dermtail.data.images.decoding import load_image
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.model.folder import ModelFolder
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.pipeline.teacher import Teacher

STUDENT = {"frozen": True, "hidden": 32, "layers": [2, 4], "method": "cross-entropy", "adjustment": 1, "epochs": 30}


def table(result, name):
    return pd.read_csv(result.records / name, index_col=0)


def test_a_student_follows_its_teacher_on_the_teachers_folds(frozen, lesions, tmp_path, caplog):
    """The student's labels are shuffled, so only the teacher can have taught it."""
    caplog.set_level("INFO", "dermtail")
    labels = pd.read_csv(lesions / "labels.csv")
    by_lesion = labels.drop_duplicates("lesion_id").set_index("lesion_id").label
    labels["label"] = labels.lesion_id.map(by_lesion.sample(frac=1, random_state=0).set_axis(by_lesion.index))
    recipe = lesions / "tiny.toml"
    student = dermtail.train(
        lesions / "images", labels, recipe=recipe, settings=STUDENT, teacher=frozen.model, out=tmp_path / "student"
    )
    columns = ["split", "fold"]
    assert table(student, "seen.csv")[columns].equals(table(frozen, "seen.csv")[columns])
    classes = list(dermtail.load(frozen.model).classes)
    own, theirs = table(student, "members/cross-entropy/held_out.csv")[classes], table(frozen, "val.csv")[classes]
    balanced = theirs / np.array(ModelFolder(frozen.model).manifest.fusion.calibration.prevalence)
    assert (own.idxmax(axis=1) == balanced.idxmax(axis=1)).mean() > 0.7
    assert "takes the teacher's split and folds" in caplog.text
    assert "It was distilled from model (" in (student.model / "README.md").read_text()


def test_each_folds_lesson_is_from_the_networks_that_held_it_out(by_lesion, clinic_cases, lesions):
    labels = [clinic_cases / "truth.csv", clinic_cases / "cases.csv"]
    cases = {"per": "lesion", "modality": "image_type", "metadata": ["age", "sex"], "recipe": lesions / "tiny.toml"}
    plan = dermtail.plan(clinic_cases / "images", labels, teacher=by_lesion.model, settings=STUDENT, **cases)
    lessons = plan.teacher.lessons(plan.dataset, plan.recipe.members.values(), lambda _: None).tables
    assert set(lessons) == {"clinical: close-up", "dermoscopic"}
    stored = table(by_lesion, "members/dermoscopic-logit-adjustment/held_out.csv")
    fusion = next(p.fusion for p in plan.teacher.model.manifest.patterns if p.inputs == ("dermoscopic",))
    for fold, lesson in zip(plan.folds, lessons["dermoscopic"], strict=True):
        own = stored.loc[list(plan.dataset.labels.take(fold.held_out).ids), list(plan.dataset.labels.classes)]
        expected = fusion.probabilities([own.to_numpy()[:, None]]) / fusion.calibration.prevalence
        expected /= expected.sum(axis=1, keepdims=True)
        assert softmax(lesson[fold.held_out], axis=1) == pytest.approx(expected, abs=2e-3)


def test_a_tuned_student_is_taught_on_the_pixels_that_it_sees(tuned, lesions, train_tiny, tmp_path):
    settings = {"method": "cross-entropy", "epochs": 1}
    data = lesions / "images", lesions / "labels.csv"
    plan = dermtail.plan(*data, recipe=lesions / "tiny.toml", settings=settings, teacher=tuned.model)
    (member,) = plan.recipe.members.values()
    lesson = plan.teacher.lessons(plan.dataset, [member], lambda _: None)(member, 0, PLAIN_CPU)
    rows = plan.folds[0].held_out
    # Pictures that a quarter turn leaves alone, so that the teacher's two views in prediction are one.
    small = [Preprocessing(32, "none")(load_image(plan.dataset.images[at])) for at in rows]
    pictures = [Image.fromarray(np.min([np.rot90(each, turns) for turns in range(4)], axis=0)) for each in small]
    pixels = torch.from_numpy(np.stack(list(map(Preprocessing(32, member.colour), pictures)))).movedim(3, 1).float()
    expected = dermtail.load(tuned.model).predict(pictures).probabilities
    expected = expected / plan.teacher.model.manifest.fusion.calibration.prevalence
    found = softmax(lesson.logits(0 * rows, pixels), axis=1)
    assert found == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=2e-3)
    assert np.ptp(found, axis=0).max() > 0.3
    assert train_tiny(tmp_path / "student", settings | {"size": 24}, teacher=tuned.model).val.n == len(rows)
    with pytest.raises(DermtailError, match="has colour=none, and the teacher has gray-world"):
        train_tiny(tmp_path / "other", settings | {"colour": "none"}, teacher=tuned.model)


def test_what_cant_be_distilled_is_refused(frozen, fused, train_tiny, lesions, elsewhere, tmp_path):
    with pytest.raises(DermtailError, match="can't be distilled"):
        Teacher(ModelFolder(fused.model))
    with pytest.raises(DermtailError, match="Only cross-entropy"):
        train_tiny(tmp_path / "m", teacher=frozen.model)
    for key, value in (("folds", 7), ("split_seed", 5)):
        with pytest.raises(DermtailError, match=f"Leave out --set {key}"):
            train_tiny(tmp_path / "m", STUDENT | {key: value}, teacher=frozen.model)
    with pytest.raises(DermtailError, match="Leave out --split"):
        train_tiny(tmp_path / "m", STUDENT, teacher=frozen.model, split=frozen.records / "split.csv")
    with pytest.raises(DermtailError, match="never changed"):
        train_tiny(frozen.model, STUDENT, teacher=frozen.model, overwrite=True)
    labels = pd.read_csv(lesions / "labels.csv").head(300)
    with pytest.raises(DermtailError, match="other images under some of these ids"):
        dermtail.plan(elsewhere / "images", labels, teacher=frozen.model, duplicates="none")


def test_a_model_lends_its_tuned_backbone_and_passes_on_what_it_has_seen(
    tuned, lesions, elsewhere, train_tiny, tmp_path
):
    settings = {"backbone": str(tuned.model), "weights": "pretrained", "frozen": True, "method": "cross-entropy"}
    with pytest.raises(DermtailError, match=r"The backbone's model, model, has seen \d+ of these images"):
        train_tiny(tmp_path / "leaky", settings)
    data = elsewhere / "images", elsewhere / "labels.csv"
    child = dermtail.train(*data, recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "child")
    trained = table(tuned, "split.csv").query("split == 'train'").index[0]
    image = lesions / f"images/{trained}.jpg"
    ours, theirs = (dermtail.load(each.model).embed(image) for each in (child, tuned))
    assert np.allclose(ours, theirs[:, : ours.shape[1]], atol=1e-5)
    assert dermtail.predict(child.model, image).seen == ("content",)
