import json

import pandas as pd
import pytest
from sklearn.metrics import f1_score, recall_score

import dermtail
from dermtail import DermtailError
from dermtail.report.canvas import Plot

TRUTH = "image,dx,lesion_id,sex\na,mel,1,F\nb,mel,2,M\nc,nv,3,F\nd,nv,4,M\n"
FIRST = "image,mel,nv\na,.9,.1\nb,.2,.8\nc,.3,.7\nd,.6,.4\n"
BETTER = "NV,MEL,image\n.9,.1,d.jpg\n.8,.2,c.jpg\n.3,.7,b.jpg\n.1,.9,a.jpg\n"


def test_differences_are_each_later_table_less_the_first(run, pool):
    truth = pd.read_csv(pool / "truth.csv", index_col="image").query("split == 'val'").label
    files = [pool / "val" / f"{name}.csv" for name in ("first", "second", "third")]
    options = ("--truth", pool / "truth.csv", "--split", pool / "truth.csv", "--part", "val", "--json")
    found = json.loads(run("compare", *files, *options)[1])
    assert (list(found["models"]), list(found["differences"])) == (["first", "second", "third"], ["second", "third"])
    assert found["models"]["third"] == json.loads(run("evaluate", files[2], *options)[1])
    first, _, third = (pd.read_csv(file, index_col="image").idxmax(axis=1)[truth.index] for file in files)
    for key, metric in (("balanced_accuracy", recall_score), ("macro_f1", f1_score)):
        expected = metric(truth, third, average="macro") - metric(truth, first, average="macro")
        low, high = found["differences"]["third"]["intervals"][key]
        assert low < found["differences"]["third"][key] == pytest.approx(expected)
        assert expected < high


def test_tables_are_joined_by_name_and_told_apart_by_their_folders(run, write, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "svg", b"")  # Drawing is slow, and tests/report checks it.
    monkeypatch.setattr(Plot, "pdf", lambda _: (b"", True))
    files = [write(FIRST, "old/test.csv"), write(BETTER, "new/test.csv")]
    outputs = ("--report", tmp_path / "out/r.html", "--figures", tmp_path / "out", "--supplement")
    status, text, _ = run("compare", *files, "--truth", write(TRUTH), "--by", "sex", *outputs)
    assert (status, "new/test is not clearly better or worse than old/test" in text) == (0, True)
    for shown in (text, (tmp_path / "out/r.html").read_text(encoding="utf-8")):
        assert all(words in shown for words in ("not adjusted for multiple comparisons", "--malignant", "+0.500"))
    by_sex = pd.read_csv(tmp_path / "out/subgroup-1-sex-accuracy.csv", index_col=0)
    assert by_sex["new/test − old/test"].to_dict() == {"female * (n = 2)": 0, "male * (n = 2)": 1}
    assert pd.read_csv(tmp_path / "out/missed-cancers.csv", index_col=0).iloc[0].dropna().tolist() == [1, 0, -1]


def test_what_one_model_has_seen_is_left_out_for_all(write, caplog):
    seen = write("image,mel,nv,seen\na,1,0,\nb,1,0,content\nc,0,1,\nd,0,1,\n", "seen.csv")
    result = dermtail.compare({"old": write(FIRST, "first.csv"), "new": seen}, write(TRUTH))
    assert [(each.n, each.seen) for each in result.models.values()] == [(3, 1), (3, 1)]
    assert result.differences["new"].accuracy.value == pytest.approx(1 / 3)
    assert "The model of new has seen 1 of the 4 images. They are left out for every model" in caplog.text


def test_a_missing_prediction_is_refused_or_left_out_for_all(write, caplog):
    files = [write(FIRST, "first.csv"), write(FIRST.replace("d,.6,.4\n", ""), "short.csv")]
    with pytest.raises(DermtailError, match="short has no prediction for 1 of 4 images: d"):
        dermtail.compare(files, write(TRUTH))
    assert dermtail.compare(files, write(TRUTH), skip_bad=True).models["first"].n == 3
    assert "1 labelled image has no prediction in short" in caplog.text


def test_one_table_or_other_classes_are_refused(write):
    first, wider = write(FIRST, "first.csv"), write("image,mel,nv,bcc\na,.5,.4,.1\n", "wider.csv")
    with pytest.raises(DermtailError, match="two or more tables"):
        dermtail.compare([first], write(TRUTH))
    with pytest.raises(DermtailError, match=r"wider has the classes mel, nv, bcc, and first has mel, nv.*--map"):
        dermtail.compare([first, wider], write(TRUTH))


def test_a_table_does_not_differ_from_itself(write):
    first = write(FIRST, "first.csv")
    same = dermtail.compare([first, first], write(TRUTH)).differences["first (2)"]
    assert same.auroc.value == same.total_cost.value == 0


def test_a_reader_is_compared_only_at_the_readers_own_operating_point(run, write, tmp_path):
    files = [write(FIRST, "model.csv"), write("image,mel,nv\na,1,0\nb,0,1\nc,0,1\nd,0,1\n", "reader.csv")]
    text = run("compare", *files, "--truth", write(TRUTH), "--json", "--report", tmp_path / "r.html")[1]
    gap = json.loads(text)["differences"]["reader"]["malignant"]
    assert (gap["specificity"], gap["auroc"], gap["specificity_at"]["90"]["specificity"]) == (0.5, None, None)
    assert "one operating point" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_a_leaking_split_is_refused_and_a_seen_lesions_other_images_go_unscored(run, write, command):
    def scored(table, *options):
        files = [write(table, "p.csv")] * (1 + (command == "compare"))
        status, text, said = run(command, *files, "--truth", truth, "--json", *options)
        found = json.loads(text or "{}")
        return found.get("models", {"p": found})["p"].get("n"), status > 0, " ".join(said.split())

    truth = write("image,dx,lesion_id,split\na,mel,1,train\nb,mel,1,test\nc,nv,3,test\nd,nv,4,test\n")
    n, failed, said = scored(FIRST, "--split", truth)
    assert (n, failed, "The split leaks" in said, "--allow-leak" in said) == (None, True, True, True)
    assert scored(FIRST, "--split", truth, "--allow-leak")[0] == 3
    assert "own split: The split leaks" in scored(FIRST)[2]
    truth = write("image,dx,lesion_id\na,mel,1\nb,mel,1\nc,nv,3\nd,nv,4\n")
    marked = "image,mel,nv,seen\na,.9,.1,content\nb,.9,.1,\nc,.3,.7,\nd,.6,.4,\n"
    assert (scored(marked)[0], scored(marked, "--keep-seen")[0]) == (2, 4)
