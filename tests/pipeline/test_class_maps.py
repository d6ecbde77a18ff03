import json

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError

TRUTH = "image,dx\na,AK\nb,SCC\nc,NV\nd,UNSEEN\n"
PREDICTIONS = "image,akiec,bcc,nv\na,.3,.3,.4\nb,.5,.1,.4\nc,.1,.1,.8\nd,0,0,1\n"


def test_another_data_sets_classes_are_mapped_or_dropped_never_lost(write, run):
    command = ("evaluate", write(PREDICTIONS, "p.csv"), "--truth", write(TRUTH), "--json")
    command += ("--map", "ak=AKIEC", "--map", "SCC=AKIEC")
    status, _, error = run(*command)
    assert (status, "no class UNSEEN" in error, "--drop UNSEEN" in error) == (2, True, True)
    scores = json.loads(run(*command, "--drop", "unseen")[1])
    assert (scores["n"], scores["confusion"]) == (3, [[1, 0, 1], [0, 0, 0], [0, 0, 1]])
    assert scores["per_class"]["bcc"]["sensitivity"] is None


def test_merged_columns_add_up_before_the_largest_is_taken(write):
    merged = dict.fromkeys(["AK", "SCC", "akiec", "bcc"], "cancer") | {"UNSEEN": "NV"}
    assert dermtail.evaluate(write(PREDICTIONS, "p.csv"), write(TRUTH), class_map=merged).accuracy.value == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--map", "AKK=x"], "AKK, which is no class"),
        (["--drop", "AKK"], "AKK, which is no class"),
        (["--map", "AK"], "OLD=NEW"),
        (["--map", "AK="], "a name on each side"),
        (["--map", "AK=x", "--map", "ak=y"], "two new names"),
    ],
)
def test_a_mistyped_map_is_refused(write, run, tmp_path, flags, message):
    status, _, error = run("split", "--labels", write(TRUTH), "--out", tmp_path / "s.csv", *flags)
    assert (status, message in error) == (2, True)


def test_predict_decides_anew_between_merged_classes(fused, pool):
    model = dermtail.load(fused.model)
    plain = model.predict(pool / "test").to_frame()
    merged = model.predict(pool / "test", class_map={"NV": "benign", "DF": "benign"}, coverage=0.9).to_frame()
    assert merged.benign.to_numpy() == pytest.approx(plain.NV + plain.DF)
    assert np.array_equal(merged.decision == "MEL", model.prevalence["MEL"] < plain.MEL)
    with pytest.raises(DermtailError, match="only one class"):
        model.predict(pool / "test", class_map={"NV": "MEL", "DF": "MEL"})


def test_a_fusion_remembers_its_map_for_new_tables(pool, tmp_path):
    result = dermtail.fuse(pool / "val", pool / "truth.csv", out=tmp_path / "m", class_map={"DF": "NV"}, rule="average")
    predictions = dermtail.predict(result.model, pool / "test").to_frame()
    expected = sum(pd.read_csv(file).eval("NV + DF") for file in (pool / "test").iterdir()) / 3
    assert predictions.NV.to_numpy() == pytest.approx(expected)
