import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

import dermtail
from dermtail.adaptation import fits
from dermtail.adaptation.heads import LocalHeads
from dermtail.adaptation.local_cases import local_images
from dermtail.adaptation.ways import Clinic
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.labels.options import Reading
from dermtail.data.preparation import DataOptions
from dermtail.data.synthetic import write_synthetic
from dermtail.model.folder import ModelFolder
from dermtail.progress import silent

pytestmark = pytest.mark.usefixtures("no_search_for_photographs")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def adapted(frozen, elsewhere, rendering, tmp_path_factory):
    before, out = contents(frozen.model), tmp_path_factory.mktemp("adapted") / "model"
    with rendering():
        result = dermtail.adapt(
            frozen.model, elsewhere / "images", elsewhere / "labels.csv", where="ward=east", out=out
        )
    assert contents(frozen.model) == before
    return result


@pytest.fixture(scope="module")
def west(elsewhere):
    table = pd.read_csv(elsewhere / "labels.csv").query("ward == 'west'")
    return [elsewhere / f"images/{image}.jpg" for image in table.image], table.label.to_numpy()


def test_the_correction_is_a_ridge_logistic_regression():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(200, 6)) / 6**0.5, rng.integers(3, size=200)
    features[:, 0] += 0.3 * targets
    found = fits.fit_adjustment(fits.Evidence(np.zeros((200, 3)), targets, np.full(3, 1 / 3)), features)
    peer = LogisticRegression(C=fits.CORRECTION_SPREAD**2, fit_intercept=False, tol=1e-8)
    peer.fit(np.c_[features, np.full(200, ratio := fits.OFFSET_SPREAD / fits.CORRECTION_SPREAD)], targets)
    assert np.r_[found.weights, [found.offsets / ratio]] == pytest.approx(peer.coef_.T, abs=0.01)


def test_tuning_mends_a_new_camera_on_lesions_that_it_never_saw(adapted, frozen, west):
    files, truth = west
    before, after = (dermtail.predict(model, files, coverage=0.9) for model in (frozen.model, adapted.model))
    assert adapted.way == "tuned"
    assert np.mean(after.decisions == truth) > np.mean(before.decisions == truth) + 0.1
    assert after.sets[np.arange(len(truth)), [after.classes.index(name) for name in truth]].mean() > 0.85
    assert (before.shifted, after.shifted) == (True, False)
    assert len(after.unfamiliar()) <= 0.03 * len(files)
    assert dermtail.predict(adapted.model, Image.new("RGB", (40, 40), "white")).unfamiliar()


def test_the_figures_are_of_held_out_cases_and_paired(adapted, frozen, elsewhere):
    east = pd.read_csv(elsewhere / "labels.csv").query("ward == 'east'")
    files = [elsewhere / f"images/{image}.jpg" for image in east.image]
    before, in_sample = dermtail.predict(frozen.model, files), dermtail.predict(adapted.model, files)
    assert adapted.before.accuracy.value == pytest.approx(np.mean(before.decisions == east.label.to_numpy()))
    assert pd.read_csv(adapted.records / "before.csv")[list(before.classes)].to_numpy() == pytest.approx(
        before.probabilities, abs=1e-4
    )
    assert adapted.after.accuracy.value == pytest.approx(
        np.mean(pd.read_csv(adapted.records / "val.csv").decision == east.label.to_numpy())
    )
    assert set(in_sample.seen) == {"content"}
    assert (
        adapted.after.brier.value
        > dermtail.evaluate(in_sample, elsewhere / "labels.csv", where="ward=east", keep_seen=True).brier.value
    )
    assert adapted.differences.accuracy.value == pytest.approx(
        adapted.after.accuracy.value - adapted.before.accuracy.value
    )
    folds = pd.read_csv(adapted.records / "seen.csv").query("fold > 0").merge(east)
    assert (len(folds), folds.groupby("lesion_id").fold.nunique().max()) == (len(east), 1)
    assert dermtail.load(adapted.model).prevalence == pytest.approx(east.label.value_counts(normalize=True).to_dict())
    assert adapted.learning_curve[0].loss > adapted.learning_curve[-1].loss
    page = adapted.report.read_text()
    assert all(text in page for text in ("Would more labels help?", "After − Before", "heads are tuned"))
    assert "adapted to them" in (adapted.model / "README.md").read_text()


def test_the_stored_heads_give_what_was_fitted(adapted, frozen, elsewhere, tmp_path):

    folder, data = (
        ModelFolder(frozen.model),
        DataOptions(elsewhere / "images", [elsewhere / "labels.csv"], Reading(where="ward=east")),
    )
    dataset = local_images(folder, data, silent)
    heads, rows = LocalHeads(folder, dataset, silent), np.arange(len(dataset.labels))
    clinic = Clinic(dataset, folder.manifest.all_patterns(), heads.unchanged, heads)
    fitted = clinic.probabilities(clinic.adapt("tuned", rows), rows)
    assert dermtail.predict(adapted.model, dataset.images).probabilities == pytest.approx(fitted, abs=1e-3)


@pytest.mark.slow
def test_an_adapted_model_explains_and_exports(adapted, west, tmp_path):
    files = west[0][:6]
    ours = dermtail.predict(adapted.model, files, explain=tmp_path / "maps")
    assert len(list(tmp_path.glob("maps/*.png"))) == 6
    session = onnxruntime.InferenceSession(dermtail.export(adapted.model, out=tmp_path / "m.onnx"))
    pixels = np.stack([Preprocessing(32, "none").framed(Image.open(file)) for file in files])
    assert session.run(None, {"pixels": pixels})[0] == pytest.approx(ours.probabilities, abs=1e-3)
    assert session.run(["refer"], {"pixels": pixels})[0].tolist() == ours.refer.tolist()


def test_a_model_that_fits_the_clinic_is_left_alone(frozen, tmp_path):
    write_synthetic(tmp_path, lesions=40, seed=7, size=40)
    result = dermtail.adapt(frozen.model, tmp_path / "images", tmp_path / "labels.csv", out=tmp_path / "new")
    assert result.way == "unchanged"
    before, after = (dermtail.predict(model, tmp_path / "images").calls() for model in (frozen.model, result.model))
    assert np.mean(before == after) > 0.95


def test_a_class_with_no_local_lesion_keeps_what_the_model_knew(frozen, tmp_path, caplog):
    write_synthetic(tmp_path / "local", lesions=120, seed=7, size=40)
    write_synthetic(tmp_path / "new", lesions=200, seed=8, size=40)
    data = (tmp_path / "local/images", tmp_path / "local/labels.csv")
    model = dermtail.adapt(frozen.model, *data, drop="synthetic-pale", out=tmp_path / "m").model
    assert "synthetic-pale (0)" in caplog.text
    pale = pd.read_csv(tmp_path / "new/labels.csv").query("label == 'synthetic-pale'").image
    files = [tmp_path / f"new/images/{image}.jpg" for image in pale]
    before, after = (dermtail.predict(each, files, coverage=0.9) for each in (frozen.model, model))
    assert after.decisions.count("synthetic-pale") >= 0.8 * before.decisions.count("synthetic-pale") > 10
    assert after.sets[:, after.classes.index("synthetic-pale")].all()
    with pytest.raises(dermtail.DermtailError, match="no sensitivity can be set"):
        dermtail.predict(model, files, min_sensitivity={"synthetic-pale": 0.9})


def test_a_new_class_is_added_and_an_adapted_model_adapts_again(train_tiny, quickly, elsewhere, west, tmp_path, caplog):
    original = train_tiny(tmp_path / "m", quickly, drop=["synthetic-ragged"]).model
    data = (elsewhere / "images", elsewhere / "labels.csv")
    first = dermtail.adapt(original, *data, where="ward=east", out=tmp_path / "first")
    assert (first.added, first.before.per_class["synthetic-ragged"].sensitivity.value) == (("synthetic-ragged",), 0)
    assert "Such a class is added" in caplog.text
    calls = np.array(dermtail.predict(first.model, west[0]).decisions)
    assert np.mean(calls[west[1] == "synthetic-ragged"] == "synthetic-ragged") > 0.5
    assert np.mean(calls[west[1] != "synthetic-ragged"] == "synthetic-ragged") < 0.25
    second = dermtail.adapt(first.model, *data, out=tmp_path / "second")
    assert (second.before.n, second.before.accuracy.value) == (len(calls), pytest.approx(np.mean(calls == west[1])))
    assert np.mean(dermtail.predict(second.model, west[0]).decisions == west[1]) >= np.mean(calls == west[1]) - 0.02


def test_the_threshold_is_set_locally_and_a_rare_diagnosis_counts_as_a_cancer(frozen, elsewhere, tmp_path):
    table = pd.read_csv(elsewhere / "labels.csv").drop_duplicates("lesion_id").head(150)
    table.loc[table.query("label == 'synthetic-red'").index[:2], "label"] = "SCC"
    result = dermtail.adapt(frozen.model, elsewhere / "images", table, refer=0.6, out=tmp_path / "m")
    model, found = dermtail.load(result.model), result.after.triage
    risk = pd.read_csv(result.records / "val.csv", index_col="image").risk[table.image]
    cancers = risk[table.label.isin(["SCC", "synthetic-ragged"]).to_numpy()]
    assert (result.added, found.by_diagnosis["SCC"].n, found.cancers.n) == ((), 2, len(cancers))
    assert model.referral.threshold == pytest.approx(np.sort(cancers)[int(binom.ppf(0.05, len(cancers), 0.4)) - 1])
    assert (found.verdict, found.threshold_set_here) == ("met", True)
    shown = ModelFolder(result.model).seen.split.labels  # What --similar shows.
    assert list(shown.names()[-len(table) :]).count("SCC") == 2
    assert result.before.triage.threshold == dermtail.load(frozen.model).referral.threshold


def test_images_that_the_model_has_seen_are_left_out_with_their_lesions(tuned, lesions, elsewhere, run, tmp_path):
    local = shutil.copytree(elsewhere, tmp_path / "local")
    table = pd.read_csv(local / "labels.csv").head(80)
    twins = table[table.duplicated("lesion_id")].image.iloc[0]
    trained = pd.read_csv(tuned.records / "split.csv").query("split == 'train'").image.iloc[0]
    shutil.copyfile(lesions / f"images/{trained}.jpg", local / f"images/{twins}.jpg")
    table.to_csv(local / "labels.csv", index=False)
    status, printed, said = run(
        "adapt", tuned.model, local / "images", "--labels", local / "labels.csv", "--out", tmp_path / "m", "--json"
    )
    assert (status, json.loads(printed)["before"]["n"], json.loads(printed)["after"]["n"]) == (0, 78, 78)
    assert "2 images are left out" in said
    assert "and another picture" in said


def test_a_model_of_lesions_adapts_where_one_modality_is_never_taken(by_lesion, clinic_cases, elsewhere, tmp_path):
    table = pd.read_csv(elsewhere / "labels.csv").query("label != 'synthetic-red'").assign(image_type="dermoscopic")
    table.assign(lesion_id="new " + table.lesion_id, sex="f").to_csv(cases := tmp_path / "cases.csv", index=False)
    result = dermtail.adapt(by_lesion.model, elsewhere / "images", cases, where="ward=east", out=tmp_path / "m")
    assert (result.after.per, result.after.n) == ("lesion", table.query("ward == 'east'").lesion_id.nunique())
    before, after = (
        dermtail.evaluate(
            dermtail.predict(model, elsewhere / "images", cases=cases, coverage=0.9), cases, where="ward=west"
        )
        for model in (by_lesion.model, result.model)
    )
    assert after.brier.value < before.brier.value
    whole = dermtail.predict(result.model, clinic_cases / "images", cases=clinic_cases / "cases.csv", coverage=0.9)
    assert whole.sets[["close-up" not in text for text in whole.lacks]].all()


def test_a_fusion_of_tables_is_recalibrated_to_the_true_probabilities(fused, simulate, run_apart, tmp_path):
    """The clinic's members are twice as sure as they should be, lean toward NV, and meet another prevalence."""
    members, targets = simulate(3000, [0.5, 0.3, 0.2], [0.5, 1, 1], seed=9, signal=1.2)
    members = members**2 * [1, 4, 1]
    ids, classes = pd.Index([f"local{at:04}" for at in range(3000)], name="image"), np.array(["MEL", "NV", "DF"])
    (tmp_path / "tables").mkdir()
    for at, name in enumerate(("first", "second", "third")):
        shares = members[:, at] / members[:, at].sum(axis=1, keepdims=True)
        pd.DataFrame(shares, ids, classes).to_csv(tmp_path / f"tables/{name}.csv")
    truth = pd.DataFrame({"label": classes[targets], "part": np.where(np.arange(3000) < 400, "a", "b")}, ids)
    truth.to_csv(tmp_path / "truth.csv")
    command = ["adapt", fused.model, "tables", "--labels", "truth.csv", "--where", "part=a", "--out", "new"]
    statuses, said, modules = run_apart(command)
    assert (statuses, "torch" in modules) == ([0], False), said
    before, after = (
        dermtail.evaluate(dermtail.predict(model, tmp_path / "tables"), tmp_path / "truth.csv", where="part=b")
        for model in (fused.model, tmp_path / "new")
    )
    assert after.calibration_error.value < min(0.04, before.calibration_error.value / 3)
    assert after.calibration_slope.value == pytest.approx(1, abs=0.15)
    assert after.balanced_accuracy.value > before.balanced_accuracy.value


def test_what_cannot_be_adapted_is_refused_with_its_cause(frozen, adapted, lesions, elsewhere, write, tmp_path):
    def refusal(labels=elsewhere / "labels.csv", images=elsewhere / "images", out=tmp_path / "m", **options):
        with pytest.raises(dermtail.DermtailError) as caught:
            dermtail.adapt(frozen.model, images, labels, out=out, **options)
        assert not (tmp_path / "m").exists()
        return str(caught.value)

    lines = (elsewhere / "labels.csv").read_text().splitlines()
    assert "are never changed" in refusal(out=frozen.model, overwrite=True)
    assert "are never changed" in refusal(out=frozen.model / "new")
    assert "takes at least 10" in refusal(write("\n".join(lines[:8])))
    assert "the names may differ" in refusal(class_map={"synthetic-common": "nevus"})
    assert "--drop odd" in refusal(write("\n".join([*lines[:99], "synthetic_00200,x,odd,east"])))
    trained = pd.read_csv(frozen.records / "seen.csv").query("split != 'test'")[["image", "label"]]
    assert "has seen all" in refusal(write(trained.to_csv(index=False)), lesions / "images")
    with pytest.raises(dermtail.DermtailError, match="Only 0 images can fit the fusion"):
        dermtail.fuse([adapted.model, frozen.model], out=tmp_path / "m")


def test_before_is_the_original_also_under_costs_that_are_tuned(train_tiny, quickly, elsewhere, west, tmp_path):
    original = train_tiny(tmp_path / "m", quickly, cost="macro-f1").model
    dermtail.adapt(original, elsewhere / "images", elsewhere / "labels.csv", where="ward=west", out=tmp_path / "new")
    assert (
        tuple(pd.read_csv(tmp_path / "new.records/before.csv").decision)
        == dermtail.predict(original, west[0]).decisions
    )


def test_fuse_says_that_local_labels_are_not_used(frozen, run, write, tmp_path):
    truth = write("image,label\nlocal1,synthetic-red\nlocal2,synthetic-pale\n")
    said = run("fuse", frozen.model, "--truth", truth, "--out", tmp_path / "m")[2]
    assert "None of the 2 labels in --truth are used" in said
    assert "dermtail adapt" in said
