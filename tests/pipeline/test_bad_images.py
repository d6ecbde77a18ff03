import shutil

import pandas as pd
import pillow_heif
import pytest
from PIL import Image, ImageCms

import dermtail
from dermtail import DermtailError


@pytest.fixture
def images(lesions, tmp_path):
    """Thirty images are cut short, and one is gone."""
    folder = shutil.copytree(lesions / "images", tmp_path / "images")
    for file in sorted(folder.iterdir())[:30]:
        file.write_bytes(file.read_bytes()[:-200])
    (folder / "synthetic_00030.jpg").unlink()
    return folder


def test_one_error_names_every_bad_file_before_training(images, lesions, tmp_path):
    steps = []
    with pytest.raises(DermtailError, match="--skip-bad") as error:
        dermtail.train(images, lesions / "labels.csv", recipe="demo", out=tmp_path / "m", progress=steps.append)
    assert all(f"synthetic_{at:05}" in str(error.value) for at in range(31))
    assert {step.task for step in steps} == {"Checking images"}
    assert not (tmp_path / "m").exists()


@pytest.mark.report
def test_skipped_files_are_listed_and_padding_is_shown(images, lesions, tuned, run, tmp_path):
    data = ("--labels", lesions / "labels.csv", "--split", tuned.records / "split.csv", "--skip-bad")
    recipe = ("--recipe", lesions / "tiny.toml", "--set", "epochs=1", "--set", "framing=pad")
    status, _, notes = run("train", images, *data, *recipe, "--out", tmp_path / "m")
    skipped = pd.read_csv(tmp_path / "m.records/skipped.csv", index_col="image").cause
    assert (status, sorted(skipped.index)) == (0, [f"synthetic_{at:05}" for at in range(31)])
    assert skipped["synthetic_00030"] == "no such file"
    assert "have no label" not in notes
    page = (tmp_path / "m.records/report.html").read_text(encoding="utf-8")
    assert "31 images are skipped" in page
    assert "The whole image, padded, at 32 pixels" in page
    assert '"framing": "pad"' in next((tmp_path / "m").rglob("backbone.json")).read_text()


def test_bad_files_cost_the_others_nothing_in_predict(images, lesions, tuned, run, tmp_path):
    status, _, notes = run("predict", tuned.model, images, tmp_path / "absent.jpg", "--out", tmp_path / "p.csv")
    assert status == 3
    assert all(name in notes for name in ["absent.jpg", *(f"synthetic_{at:05}.jpg" for at in range(30))])
    whole = dermtail.predict(tuned.model, lesions / "images").to_frame()[31:].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv", keep_default_na=False), whole, atol=1e-4)


def test_namesakes_with_other_extensions_are_other_images(tuned, texture, write, tmp_path):
    (folder := tmp_path / "new/deep").mkdir(parents=True)
    for at, name in enumerate(["x.HEIC", "x.jpg", "y.jfif"]):
        (pillow_heif.from_pillow(texture(at)) if "HEIC" in name else texture(at)).save(folder / name)
    predictions = dermtail.predict(tuned.model, folder.parent, out=tmp_path / "p.csv")
    assert predictions.ids == ("x.HEIC", "x.jpg", "y")
    truth = write("image,dx\nx.heic,synthetic-red\nx.jpg,synthetic-pale\ny,synthetic-pale\n")
    assert dermtail.evaluate(tmp_path / "p.csv", truth).n == 3
    found = dermtail.audit(folder.parent, truth)
    assert (found.n, found.missing, found.unlabelled) == (3, [], [])


def test_evaluate_can_follow_a_run_that_skipped_images(write, caplog):
    predictions, truth = write("image,a,b\nw,1,0\nx,1,0\n", "p.csv"), write("image,dx\nw,a\nx,b\ny,b\nz,a\n")
    split = write("image,split\nw,test\nx,test\ny,test\n", "s.csv")
    for options in ({}, {"split": split}):
        with pytest.raises(dermtail.DermtailError, match="--skip-bad"):
            dermtail.evaluate(predictions, truth, **options)
        scores = dermtail.evaluate(predictions, truth, skip_bad=True, **options)
        assert (scores.n, scores.accuracy.value) == (2, 0.5)
    assert "1 labelled image has no prediction, and is not scored: y." in caplog.text


@pytest.mark.report
def test_warnings_about_tables_and_colours_reach_the_report_on_every_run(lesions, tmp_path):
    images = shutil.copytree(lesions / "images", tmp_path / "images")
    with Image.open(file := images / "synthetic_00000.jpg") as image:
        image.convert("CMYK").save(file, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (tmp_path / "labels.csv").write_text((lesions / "labels.csv").read_text() + "Total,,\n")
    given, options = (images, tmp_path / "labels.csv"), {"recipe": lesions / "tiny.toml", "settings": {"frozen": True}}
    dermtail.plan(*given, **options)  # It fills the cache of fingerprints.
    page = (dermtail.train(*given, out=tmp_path / "m", **options).records / "report.html").read_text("utf-8")
    assert "a row of totals is ignored" in page and "carry a colour profile" in page
