import json
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import dermtail
from dermtail import DermtailError, files
from dermtail.checksums import checksums_of
from dermtail.data import cache
from dermtail.fusion.costs import error_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.model.graph import Graph
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor


def zero_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.fixture
def model(frozen, tmp_path):
    shutil.copytree(frozen.records, tmp_path / "model.records")
    return shutil.copytree(frozen.model, tmp_path / "model")


@pytest.fixture
def image(lesions):
    return lesions / "images/synthetic_00000.jpg"


def edited(model, change=lambda manifest: None):
    """By hand, with checksums that fit the files as they now are."""
    manifest = json.loads((model / "model.json").read_text())
    del manifest["checksum"]
    manifest["checksums"] = checksums_of(model, (model / name for name in manifest["checksums"]))
    change(manifest)
    (model / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "pattern", ["fold-3/head.safetensors", "model.safetensors", "backbone.json", "calibration.safetensors"]
)
def test_a_damaged_model_is_refused_by_file(model, image, tmp_path, pattern):
    zero_half(file := next(model.rglob(pattern)))
    for use in (lambda: dermtail.predict(model, image), lambda: dermtail.fuse(model, out=tmp_path / "fused")):
        with pytest.raises(DermtailError, match=file.relative_to(model).as_posix()):
            use()


@pytest.mark.parametrize("pattern", ["seen.csv", "held_out.csv"])
def test_damaged_records_stop_only_what_needs_them(model, frozen, image, tmp_path, pattern, caplog):
    zero_half(file := next(tmp_path.rglob(pattern)))
    with pytest.raises(DermtailError, match=f"{file} is not as this model wrote it"):
        dermtail.fuse(model, out=tmp_path / "fused")
    assert dermtail.predict(model, image).to_frame().equals(dermtail.predict(frozen.model, image).to_frame())
    assert ("no lesions or resized copies" in caplog.text) == (pattern == "seen.csv")


def test_a_loaded_model_is_never_part_of_the_one_that_replaces_it(model, frozen, lesions, image):
    unused, used = dermtail.load(model), dermtail.load(model)
    before = used.predict(lesions / "images").probabilities
    for file in model.rglob("*.safetensors"):  # In place, as a mapped file would show it.
        with file.open("r+b") as stream:
            stream.seek(file.stat().st_size // 2)
            stream.write(bytes(file.stat().st_size // 2))
    assert np.array_equal(used.predict(lesions / "images").probabilities, before)
    with pytest.raises(DermtailError, match="has changed since it was opened"):
        unused.predict(image)


def test_what_is_only_for_people_may_change_and_so_may_line_endings(model, frozen, image):
    for file in [*model.parent.rglob("*.csv"), *model.rglob("*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for file in [*model.rglob("history.csv"), model / "report.html"]:
        file.unlink()
    (model / "README.md").write_text("Ours.")
    assert dermtail.predict(model, image).to_frame().equals(dermtail.predict(frozen.model, image).to_frame())


def test_one_changed_digit_of_the_manifest_is_noticed(model):
    (model / "model.json").write_text((model / "model.json").read_text().replace('"views": 2', '"views": 1', 1))
    with pytest.raises(DermtailError, match=r"model\.json is not as it was written"):
        dermtail.load(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["classes"].pop(),
        lambda manifest: manifest["members"].popitem(),
        lambda manifest: manifest["members"]["cross-entropy"].update(views=10**6),
        lambda manifest: manifest["members"]["cross-entropy"].update(input="absent"),
        lambda manifest: manifest["fusion"]["calibration"].update(offsets=[0]),
        lambda manifest: manifest["costs"]["values"][0].pop(),
        lambda manifest: manifest.update(format="two"),
    ],
)
def test_a_hand_edited_manifest_gets_a_message(model, change):
    edited(model, change)
    with pytest.raises(DermtailError, match=r"model\.json"):
        dermtail.load(model)


def test_an_absurd_size_is_refused(model, image):
    spec = next(model.rglob("backbone.json"))
    spec.write_text(spec.read_text().replace('"size": 32', '"size": 100000'))
    edited(model)
    with pytest.raises(DermtailError, match="impossible size"):
        dermtail.predict(model, image)


def test_what_is_no_number_never_becomes_a_decision(model, elsewhere, image, tmp_path):
    head = model / "members/cross-entropy/fold-1/head.safetensors"
    save_file(load_file(head) | {"output.bias": torch.full((5,), torch.nan)}, head)
    edited(model, lambda manifest: manifest["fusion"].update(pooling={"kind": "vote", "weights": [1] * 4}))
    local = elsewhere / "images", elsewhere / "labels.csv"
    for use in (lambda: dermtail.predict(model, image), lambda: dermtail.adapt(model, *local, out=tmp_path / "local")):
        with pytest.raises(DermtailError, match="cross-entropy are not numbers"):
            use()
    with pytest.raises(DermtailError, match="not numbers"):
        DecisionRule(error_costs("ab", True), None).tabulate(["x"], np.array([[np.nan, 0.5]]))
    predictor = Predictor(ModelFolder(model), DecisionOptions())
    graph = Graph(
        load_ensemble(predictor.folder.files, predictor.folder.manifest), predictor.folder.manifest, predictor.rule
    )
    probabilities, _, decision, *_ = graph([torch.zeros(2, 32, 32, 3, dtype=torch.uint8)])
    assert probabilities.isnan().all()
    assert decision.tolist() == [-(2**31)] * 2


@pytest.mark.parametrize(
    "pattern",
    [
        "cache/features-*/*.npy",
        "cache/features-*/*.keys",
        "**/finished/network/head.safetensors",
        "**/backbones/*/model.safetensors",
        "**/*.checkpoint",
    ],
)
def test_damaged_work_is_named_and_done_again(train_tiny, tmp_path, monkeypatch, caplog, pattern):
    def stop(step):
        if step.epoch and step.epoch.fold == 2:
            raise KeyboardInterrupt

    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))
    settings = {"frozen": True, "folds": 2, "epochs": 2, "views": 1, "size": 16, "rule": "average"}
    expected = (train_tiny(tmp_path / "whole", settings).records / "val.csv").read_text()
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path / "model", settings, progress=stop)
    file = next(each for each in tmp_path.glob(pattern) if tmp_path / "whole" not in each.parents)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x80
    file.write_bytes(content)
    assert (train_tiny(tmp_path / "model", settings).records / "val.csv").read_text() == expected
    assert f"{file} is damaged" in caplog.text


def test_a_run_waits_only_for_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache.notes, "remark", mock.Mock(side_effect=KeyboardInterrupt))
    busy = cache.Store("features", {}).to_fill(["a", "b"])
    assert next(busy) == [0, 1]
    assert list(cache.Store("features", {}).to_fill(["c"])) == [[0]]
    with pytest.raises(KeyboardInterrupt):
        list(cache.Store("features", {}).to_fill(["a", "b"]))


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="It reads the flushed files' names from /proc")
def test_files_are_on_the_disk_before_they_get_their_names(tmp_path):
    flushed = []
    watched = mock.patch("os.fsync", lambda descriptor: flushed.append(Path(f"/proc/self/fd/{descriptor}").readlink()))
    with watched, files.new_folder(tmp_path / "result", overwrite=False) as draft:
        (draft / "a").write_text("a")
    assert {draft / "a", draft} < set(flushed[:-1])
    assert flushed[-1] == tmp_path


def test_sigterm_cleans_up_as_ctrl_c_does(pool, run, tmp_path, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("dermtail.pipeline.pool.write_card", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    assert (
        run("fuse", pool / "val", "--truth", pool / "truth.csv", "--rule", "average", "--out", tmp_path / "m")[0] == 143
    )
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) is before
