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
from dermtail.data import cache
from dermtail.fusion.costs import error_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.model.ensemble import load_ensemble
from dermtail.model.graph import Graph
from dermtail.model.options import DecisionOptions


def zero_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.fixture
def model(frozen, tmp_path):
    return shutil.copytree(frozen.model, tmp_path / "model")


@pytest.fixture
def image(lesions):
    return lesions / "images/synthetic_00000.jpg"


def without_checksums(model, change=lambda manifest: None):
    """As the first release wrote them."""
    manifest = json.loads((model / "model.json").read_text())
    del manifest["checksum"], manifest["checksums"]
    change(manifest)
    (model / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "pattern", ["fold-3/head.safetensors", "model.safetensors", "backbone.json", "val.csv", "held_out.csv"]
)
def test_a_damaged_model_is_refused_by_file(model, image, tmp_path, pattern):
    zero_half(file := next(model.rglob(pattern)))
    for use in (lambda: dermtail.predict(model, image), lambda: dermtail.fuse(model, out=tmp_path / "fused")):
        with pytest.raises(DermtailError, match=file.relative_to(model).as_posix()):
            use()


def test_what_is_only_for_people_may_change_and_so_may_line_endings(model, frozen, image):
    for file in [*model.rglob("*.csv"), *model.rglob("*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for file in [*model.rglob("test.csv"), *model.rglob("held_out.csv"), model / "report.html", model / "suspects.csv"]:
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
    without_checksums(model, change)
    with pytest.raises(DermtailError, match=r"model\.json"):
        dermtail.load(model)


def test_an_absurd_size_is_refused(model, image):
    without_checksums(model)
    spec = next(model.rglob("backbone.json"))
    spec.write_text(spec.read_text().replace('"size": 32', '"size": 100000'))
    with pytest.raises(DermtailError, match="impossible size"):
        dermtail.predict(model, image)


def test_what_is_no_number_never_becomes_a_decision(model, elsewhere, image, tmp_path):
    without_checksums(model, lambda manifest: manifest["fusion"].update(pooling={"kind": "vote", "weights": [1] * 4}))
    head = model / "members/cross-entropy/fold-1/head.safetensors"
    save_file(load_file(head) | {"output.bias": torch.full((5,), torch.nan)}, head)
    local = elsewhere / "images", elsewhere / "labels.csv"
    for use in (lambda: dermtail.predict(model, image), lambda: dermtail.adapt(model, *local, out=tmp_path / "local")):
        with pytest.raises(DermtailError, match="cross-entropy are not numbers"):
            use()
    with pytest.raises(DermtailError, match="not numbers"):
        DecisionRule(error_costs("ab", True), None).tabulate(["x"], np.array([[np.nan, 0.5]]))
    predictor = dermtail.load(model).predictor(DecisionOptions())
    graph = Graph(load_ensemble(model, predictor.folder.manifest.members, 5), predictor.folder.manifest, predictor.rule)
    probabilities, _, decision, _ = graph([torch.zeros(2, 32, 32, 3, dtype=torch.uint8)])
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
    expected = (train_tiny(tmp_path / "whole", settings).model / "val.csv").read_text()
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path / "model", settings, progress=stop)
    file = next(each for each in tmp_path.glob(pattern) if tmp_path / "whole" not in each.parents)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x80
    file.write_bytes(content)
    assert (train_tiny(tmp_path / "model", settings).model / "val.csv").read_text() == expected
    assert f"{file} is damaged" in caplog.text


def test_a_run_waits_only_for_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache.Notes, "remark", mock.Mock(side_effect=KeyboardInterrupt))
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
    monkeypatch.setattr("dermtail.pipeline.fuse.describe", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    assert (
        run("fuse", pool / "val", "--truth", pool / "truth.csv", "--rule", "average", "--out", tmp_path / "m")[0] == 143
    )
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) is before
