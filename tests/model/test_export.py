import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import dermtail
from dermtail import DermtailError
from dermtail.data.images.preprocessing import POWERS, gray_world
from dermtail.fusion import pooling
from dermtail.fusion.calibration import fit_calibration
from dermtail.fusion.costs import error_costs
from dermtail.fusion.rules import Fusion
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.graph import Graph, decided
from dermtail.model.onnx_file import is_export
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor
from dermtail.networks.augmentation import corrected

POOL = """
folds = 2
frozen = true
refit_epochs = 1

[[members]]
layers = [2, 4]
summaries = ["mean", "centre", "spread"]
hidden = 8
views = 8
colour = "shades-of-gray"
method = ["cross-entropy", "ldam-drw", "lws"]

[[members]]
backbone = "test_vit3"
layers = [1, 2]
size = 48
framing = "pad"
"""


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("kind", ["vote", "average", "active", "corrected_average", "geometric", "greedy_subset"])
def test_the_graph_fuses_and_decides_as_predict_does(kind, calibrated, simulate):
    members, targets = simulate(400, [0.7, 0.2, 0.1], [0.5, 1, 2], signal=1.2)
    fitted = getattr(pooling, kind)(members, targets)
    fusion = Fusion("auto", kind, fitted, fit_calibration(fitted(members), targets) if calibrated else None)
    rule = replace(fusion.decision_rule(error_costs("abc", balanced=True)), prevalence=np.array([0.2, 0.3, 0.5]))
    folds = members.reshape(2, 200, 3, 3)
    expected = rule.tabulate([""] * 200, fusion.probabilities(list(folds)))
    probabilities, costs = decided(torch.tensor(folds, dtype=torch.float32), fusion, rule)
    assert probabilities.numpy() == pytest.approx(expected.probabilities, abs=1e-5)
    assert costs.numpy()[range(200), expected.calls()] == pytest.approx(costs.amin(dim=1).numpy(), abs=1e-6)


@pytest.mark.parametrize("colour", POWERS)
def test_the_graph_corrects_colour_to_the_byte(colour, texture):
    images = np.stack([texture(0, 32), texture(1, 32), Image.new("RGB", (32, 32)), Image.new("RGB", (32, 32), "red")])
    expected = [gray_world(image, POWERS[colour]) for image in images]
    assert np.array_equal(corrected(torch.from_numpy(images), colour), expected)


@pytest.mark.slow
def test_a_pool_with_two_inputs_and_actions_agrees_at_any_batch_size(lesions, texture, write, run, tmp_path):
    recipe = write((lesions / "tiny.toml").read_text() + POOL, "pool.toml")
    model = dermtail.train(lesions / "images", lesions / "labels.csv", recipe=recipe, out=tmp_path / "model")
    rows = "".join(f"{name},{3 * at},2\n" for at, name in enumerate(model.val.per_class))
    costs = write(f"true,dismiss,excise\n{rows}")
    assert run("export", model.model, "--out", tmp_path / "m.onnx", "--cost", costs)[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (about["classes"], about["costs"][1]) == (list(model.val.per_class), [3, 2])
    assert [(each["size"], each["framing"]) for each in about["inputs"]] == [(32, "crop"), (48, "pad")]
    images = [Image.new("RGB", (40, 40)), *map(Image.open, sorted(lesions.glob("images/*"))[:20])]
    for some in (images[:1], images):
        feed = {each["name"]: np.stack([one.resize([each["size"]] * 2) for one in some]) for each in about["inputs"]}
        probabilities, expected_costs, decisions, unfamiliar = session.run(None, feed)
        ours = dermtail.predict(model.model, some, cost=costs)
        assert probabilities == pytest.approx(ours.probabilities, abs=1e-4)
        assert expected_costs == pytest.approx(ours.probabilities @ about["costs"], abs=1e-3)
        assert tuple(about["choices"][at] for at in decisions) == ours.decisions
        assert unfamiliar.tolist() == list(map(bool, ours.warnings))
    assert is_export(tmp_path / "m.onnx")
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_the_graph_gives_a_probable_cancer_a_cancer(tuned, lesions, tmp_path):
    options = {"prevalence": dict.fromkeys(tuned.val.per_class, 1) | {"synthetic-common": 30}}
    predictor = Predictor(ModelFolder(tuned.model), DecisionOptions(malignant=["synthetic-common"], **options))
    manifest, images = predictor.folder.manifest, list(map(Image.open, sorted(lesions.glob("images/*"))[:40]))
    graph = Graph(load_ensemble(predictor.folder.files, manifest), manifest, predictor.rule).eval()
    with torch.no_grad():
        pixels = [torch.from_numpy(np.stack([one.resize([size] * 2) for one in images])) for size, _ in graph.frames]
        probabilities, costs, decisions = (each.numpy() for each in graph(pixels)[:3])
    cancer = manifest.classes.index("synthetic-common")
    assert np.array_equal(decisions, np.where(probabilities[:, cancer] > 0.5, cancer, costs.argmin(axis=1)))
    assert (decisions != costs.argmin(axis=1)).any()


def test_the_graph_applies_floors_and_the_threshold(frozen, lesions):
    options = {"min_sensitivity": {"synthetic-common": 0.99}, "cost": "balanced"}
    predictor = Predictor(ModelFolder(frozen.model), DecisionOptions(**options))
    manifest, files = predictor.folder.manifest, sorted(lesions.glob("images/*"))[:60]
    graph = Graph(load_ensemble(predictor.folder.files, manifest), manifest, predictor.rule).eval()
    with torch.no_grad():
        pixels = torch.from_numpy(np.stack([Image.open(file).resize([32] * 2) for file in files]))
        found = dict(zip(graph.outputs, graph([pixels]), strict=True))
    ours = dermtail.predict(frozen.model, files, **options)
    assert found["decision"].tolist() == ours.calls().tolist() != found["expected_costs"].argmin(dim=1).tolist()
    assert found["refer"].tolist() == ours.refer.tolist()
    assert 0 < ours.refer.mean() < 1


def test_the_manuals_example_runs_on_a_stored_model(lesions, tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    shutil.unpack_archive(root / "tests/release/format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    Image.open(lesions / "images/synthetic_00001.jpg").resize((91, 60)).save("lesion.jpg")
    dermtail.export("model", out="model.onnx")
    example, found = re.search(r"```python\n(.*?)```", (root / "docs/guides/onnx.md").read_text("utf-8"), re.S)[1], {}
    exec(example, found)
    assert found["probabilities"] == pytest.approx(dermtail.predict("model", "lesion.jpg").probabilities, abs=1e-4)


def test_what_cannot_be_exported_is_refused_at_once(tuned, fused, write, tmp_path, monkeypatch):
    with pytest.raises(DermtailError, match="has no networks"):
        dermtail.export(fused.model, out=tmp_path / "m.onnx")
    with pytest.raises(DermtailError, match="not an earlier export"):
        dermtail.export(tuned.model, out=write("mine", "own.onnx"))
    monkeypatch.setattr("dermtail.model.onnx_file._MOST_BYTES", 1000)
    with pytest.raises(DermtailError, match="fewer members"):
        dermtail.export(tuned.model, out=tmp_path / "m.onnx")
    monkeypatch.setattr("dermtail.errors.find_spec", lambda name: None)
    with pytest.raises(DermtailError, match=r"pip install .*\[onnx\]"):
        dermtail.export(tuned.model, out=tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
