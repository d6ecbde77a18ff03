import json
import shutil

import pandas as pd
import pytest

from dermtail.pipeline import demo


def test_split_train_predict_evaluate(run, lesions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = lesions / "images", lesions / "labels.csv"
    status, out, _ = run("split", "--labels", labels, "--out", "split.csv", "--json")
    assert (status, json.loads(out)["classes"]) == (0, pd.read_csv(labels).label.value_counts().to_dict())
    options = ["--recipe", lesions / "tiny.toml", "--set", "epochs=2", "--out", "model", "--json"]
    status, out, err = run("train", images, "--labels", labels, "--split", "split.csv", *options)
    assert status == 0
    assert "Training: done" in err
    assert run("predict", "model", images, "--out", "preds.csv")[0] == 0
    scored = json.loads(run("evaluate", "preds.csv", "--truth", labels, "--split", "split.csv", "--json")[1])
    for key in ("n", "accuracy", "balanced_accuracy", "total_cost"):
        assert scored[key] == pytest.approx(json.loads(out)["test"][key])
    assert f"{scored['accuracy']:.3f}" in run("evaluate", "preds.csv", "--truth", labels, "--split", "split.csv")[1]


@pytest.mark.report
@pytest.mark.slow
def test_the_demo_runs_twice_and_says_that_it_is_synthetic(run, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_LESIONS", 60)
    for _ in range(2):
        status, out, _ = run("demo", "--out", tmp_path / "demo")
        assert status == 0
        assert "synthetic" in out
    assert "<h1>Synthetic demo" in (tmp_path / "demo/model/report.html").read_text(encoding="utf-8")


def relabel(change):
    return lambda folder: change(pd.read_csv(folder / "labels.csv")).to_csv(folder / "labels.csv", index=False)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "images/synthetic_00003.jpg").unlink(), "no file for 1 of"),
        (
            lambda folder: (folder / "images/synthetic_00003.jpg").write_text("x"),
            "synthetic_00003.jpg (not an image in",
        ),
        (lambda folder: (folder / "labels.csv").write_bytes(b"\xff\xd8\xff"), "labels.csv is not UTF-8"),
        (lambda folder: (folder / "labels.csv").unlink(), "Cannot read the table"),
        (relabel(lambda table: table.assign(label="nv")), "needs at least two"),
        (relabel(lambda table: table.assign(label=["odd", *table.label[1:]])), "Too rare to split: odd (1)"),
        (relabel(lambda table: table.replace("synthetic-red", "Decision")), "Rename it with --map"),
        (lambda folder: shutil.copytree(folder / "images", folder / "model"), "holds other files"),
        (lambda folder: (folder / "model").touch(), "is a file"),
    ],
)
def test_bad_input_stops_before_training_and_changes_nothing(run, lesions, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(lesions, tmp_path / "data"))
    before = sorted(folder.rglob("*"))
    options = ["--labels", folder / "labels.csv", "--recipe", folder / "tiny.toml", "--out", folder / "model"]
    status, out, err = run("train", folder / "images", *options)
    assert (status, out) == (2, "")
    assert message in err
    assert "Training" not in err
    assert sorted(folder.rglob("*")) == before


def test_an_output_never_replaces_another_kind_of_file(run, tuned, lesions, write, tmp_path):
    image, labels = lesions / "images/synthetic_00000.jpg", lesions / "labels.csv"
    truth = write(text := "image,MEL,NV\na,1.0,0.0\n")
    assert run("predict", tuned.model, image, "--out", truth)[0] == 2
    assert run("split", "--labels", labels, "--out", truth)[0] == 2
    assert run("evaluate", truth, "--truth", truth, "--report", truth)[0] == 2
    assert truth.read_text() == text
    assert [run("predict", tuned.model, image, "--out", tmp_path / "p.csv")[0] for _ in range(2)] == [0, 0]
    assert [run("split", "--labels", labels, "--out", tmp_path / "s.csv", "--seed", s)[0] for s in "001"] == [0, 0, 2]


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1k", "facebook/dinov2-small"])
def test_weights_that_cannot_be_downloaded_are_an_error(run, lesions, tmp_path, monkeypatch, backbone):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    options = ["--recipe", "standard", "--set", f"backbone={backbone}", "--out", tmp_path / "model"]
    status, _, said = run("train", lesions / "images", "--labels", lesions / "labels.csv", *options)
    assert (status, said.count("--set weights=FILE")) == (2, 1)
    assert "Traceback" not in said


def test_help_and_the_commands_on_tables_never_import_torch(run_apart, pool):
    truth = ["--truth", pool / "truth.csv"]
    statuses, _, imported = run_apart(
        ["--help"],
        ["costs", "--severity", "MEL,NV,DF", "--out", "costs.csv"],
        ["fuse", pool / "val", *truth, "--cost", "costs.csv", "--out", "model"],
        ["predict", "model", pool / "test", "--coverage", "0.9", "--out", "p.csv"],
        ["evaluate", "p.csv", *truth, "--split", pool / "truth.csv", "--report", "r.html"],
    )
    assert (statuses, imported & {"typer", "torch"}) == ([0] * 5, {"typer"})
