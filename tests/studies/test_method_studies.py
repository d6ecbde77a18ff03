import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from sklearn.metrics import recall_score

import dermtail
from dermtail import DermtailError
from dermtail.training.execution.records import Revision

FROZEN = {"frozen": True, "hidden": 16, "layers": [2, 4], "epochs": 4, "refit_epochs": 2}
METHODS = ["cross-entropy", "lf-lc", "crt"]


@pytest.fixture(scope="module")
def study(lesions):
    def study(out, kind=dermtail.study_long_tail, settings=None, labels=lesions / "labels.csv", **options):
        request = {"recipe": lesions / "tiny.toml", "settings": FROZEN | (settings or {}), "seeds": 2} | options
        return kind(lesions / "images", labels, out=out, **request)

    return study


@pytest.fixture(scope="module")
def whole(study, tmp_path_factory):
    return study(tmp_path_factory.mktemp("study") / "out", methods=METHODS)


def test_a_run_scores_what_train_would_make(whole, train_tiny, lesions, tmp_path):
    trained = train_tiny(tmp_path / "m", FROZEN | {"method": "crt", "seed": 1})
    table = pd.read_csv(trained.records / "members/crt/fold-1/test.csv", index_col="image")
    truth = pd.read_csv(lesions / "labels.csv", index_col="image").label[table.index]
    found = pd.Series(recall_score(truth, table.idxmax(axis=1), average=None), sorted(set(truth)))
    runs = whole.runs.set_index(["method", "seed", "decision"]).sort_index().loc["crt", 1]
    assert runs["all"].tolist() == pytest.approx([found.mean(), trained.test.balanced_accuracy.value])
    assert runs.loc["argmax", "head"] == pytest.approx(found.filter(regex="common|ragged|pale").mean())


def test_the_files_agree_with_the_runs(whole):
    folder = whole.report.parent
    runs, table = (pd.read_csv(folder / f"{name}.csv").query("decision == 'argmax'") for name in ("runs", "table"))
    own, papers = (runs["all"][runs.method == name].to_numpy() for name in ("crt", "lf-lc"))
    row = table.set_index("method").loc["crt"]
    expected = [own.mean(), own.std(ddof=1), (own - papers).mean()]
    assert [row["all"], row.all_sd, row.all_gain] == pytest.approx(expected)
    assert row.all_gain_low < row.all_gain < row.all_gain_high
    assert f"{expected[0]:.3f} $\\pm$ {expected[1]:.3f} & lf-lc &" in (folder / "table.tex").read_text()
    assert f"{expected[0]:.3f} ± {expected[1]:.3f}" in whole.report.read_text(encoding="utf-8")
    assert len(list((folder / "figures").glob("*.svg"))) == 7


def test_a_stopped_study_goes_on_and_ends_the_same(study, whole, tmp_path):
    def stop(step):
        if "crt-seed1" in step.detail:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(tmp_path / "out", methods=METHODS, progress=stop)
    finished = {file.stem for file in (tmp_path / "out/runs").iterdir()}
    assert {"lf-lc-seed0", "cross-entropy-seed1"} <= finished
    (tmp_path / "out/runs/lf-lc-seed0.npz").write_bytes(b"PK cut short")
    steps = []
    resumed = study(tmp_path / "out", methods=METHODS, progress=steps.append)
    assert {step.detail.split(",")[0] for step in steps} - {""} == {"lf-lc-seed0", "crt-seed1", "lf-lc-seed1"}
    pd.testing.assert_frame_equal(resumed.table, whole.table)


def test_another_study_is_named_and_left_alone(study, whole, lesions, write, tmp_path):
    shutil.copytree(whole.report.parent, out := tmp_path / "out")
    relabelled = write((lesions / "labels.csv").read_text().replace("synthetic-pale", "synthetic-wan"))
    for change, cause in [
        ({"settings": {"epochs": 5}}, "epochs"),
        ({"settings": {"split_seed": 1}}, "split"),
        ({"labels": relabelled}, "labels"),
        ({"kind": dermtail.study_ablation}, "kind"),
    ]:
        with pytest.raises(DermtailError, match=f"differs in its {cause}.*--overwrite"):
            study(out, **change)
    with pytest.raises(DermtailError, match="no backbone"):
        study(out, settings={"backbone": "typo"}, overwrite=True)
    assert (out / "table.csv").read_bytes() == (whole.report.parent / "table.csv").read_bytes()
    (out / "runs/.a.npz.0123abcd.partial").touch()
    study(out, settings={"epochs": 1}, methods="focal", seeds=1, overwrite=True)
    assert [file.name for file in (out / "runs").iterdir()] == ["focal-seed0.npz"]


def test_a_finished_study_is_scored_again_though_its_revision_has_another_digest(study, tmp_path, monkeypatch):
    def under(digest, seeds=1):
        monkeypatch.setattr(Revision, "of", lambda backbone: Revision("lab/skin", digest, "a" * 40))
        return study(tmp_path / "out", settings={"weights": str(weights), "epochs": 1}, methods="lf", seeds=seeds).table

    torch.save(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "weights.pth")
    monkeypatch.setattr("dermtail.studies.design.write_method_study", lambda *_: None)
    pd.testing.assert_frame_equal(under("earlier"), under("later"))
    with pytest.raises(DermtailError, match="not as it was"):
        under("later", seeds=2)


def test_frozen_features_leave_out_the_bag_of_tricks_and_say_so(study, tmp_path):
    result = study(tmp_path / "out", settings={"epochs": 2}, seeds=1)
    assert result.table.method.nunique() == 15
    page = result.report.read_text(encoding="utf-8")
    assert "leave out bag-of-tricks" in page
    assert "There is one seed" in page


def test_a_second_stage_that_played_no_part_is_named(study, tmp_path, caplog):
    result = study(tmp_path / "out", settings={"latest_switch": 1}, methods="lf-lc,lf")
    assert set(result.runs.kept_stage) == {"Lf"}
    assert "no part in their scores: 2 of lf-lc." in caplog.text


def test_the_ablation_changes_one_thing_at_a_time(study, tmp_path):
    result = study(tmp_path / "out", dermtail.study_ablation, {"keep": "last"}, seeds=1)
    against = dict(zip(result.table.method, result.table.against, strict=True))
    assert (against["lf"], against["lf-drw"], len(against)) == ("cross-entropy", "lf-lc", 12)
    papers, plain, small = (
        np.load(tmp_path / f"out/runs/{name}-seed0.npz")["test"] for name in ("lf-lc", "lf-drw", "lf-lc-delta-1e1")
    )
    assert plain == pytest.approx(papers, abs=1e-4)
    assert abs(small - papers).max() > 1e-2


def test_only_the_split_by_image_leaks(lesions, run, tmp_path):
    data = [lesions / "images", "--labels", lesions / "labels.csv", "--recipe", lesions / "tiny.toml"]
    status, out, _ = run(
        "study", "leakage", *data, "--set", "frozen=true", "--seeds", 3, "--out", tmp_path / "o", "--json"
    )
    runs = pd.DataFrame(json.loads(out)["runs"]).query("decision == 'argmax'").groupby("method").leaked.agg(list)
    assert (status, runs["lf-lc-by-lesion"]) == (0, [0, 0, 0])
    assert min(runs["lf-lc-by-image"]) > 0.2
    assert len(set(runs["lf-lc-by-image"])) > 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["long-tail", "--methods", "ldam_drw"], "ldam-drw"),
        (["long-tail", "--methods", "bag-of-tricks", "--set", "frozen=true"], "frozen features"),
        (["long-tail", "--seeds", "0"], "from 1 up"),
        (["long-tail", "--set", "method=lf"], "--methods"),
        (["long-tail", "--set", "split_shares=0.8,0.2,0"], "test set"),
        (["ablation", "--methods", "lf"], "its own methods"),
        (["leakage", "--split", "split.csv"], "its own splits"),
    ],
)
def test_a_bad_request_writes_nothing(lesions, run, tmp_path, arguments, cause):
    data = [lesions / "images", "--labels", lesions / "labels.csv", "--recipe", lesions / "tiny.toml"]
    status, _, err = run("study", *arguments, *data, "--out", tmp_path / "out")
    assert (status, cause in err, (tmp_path / "out").exists()) == (2, True, False)
