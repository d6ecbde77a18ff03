import re
from dataclasses import replace

import pandas as pd
import pytest

import dermtail
from dermtail.auditing.findings import Audit
from dermtail.report import fusion_study
from dermtail.report.canvas import Plot


@pytest.mark.parametrize("command", ["evaluate", "compare", "fuse", "adapt"])
def test_a_command_ends_with_a_short_answer(command, fused, pool, run, tmp_path):
    first, truth = pool / "val/first.csv", pool / "truth.csv"
    pd.read_csv(truth).tail(150).to_csv(tmp_path / "local.csv", index=False)
    arguments = {
        "evaluate": [first, "--truth", truth, "--where", "split=val"],
        "compare": [first, pool / "val/second.csv", "--truth", truth, "--where", "split=val"],
        "fuse": [first, "--truth", truth, "--out", tmp_path / "m", "--overwrite"],
        "adapt": [
            fused.model,
            pool / "test",
            "--labels",
            tmp_path / "local.csv",
            "--out",
            tmp_path / "m",
            "--overwrite",
        ],
    }[command]
    short, long = (run(command, *arguments, *more)[1].splitlines() for more in ([], ["--verbose"]))
    assert len(short) <= 16 < 40 < len(long)
    assert re.match("(Met|Not proven|Missed): |second is worse than first in", short[0])
    assert set(short[:-1]) < set(long)


def test_gains_are_told_from_losses(tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "svg", b"")
    ids = pd.Index([f"i{at}" for at in range(200)], name="image")
    truth = pd.Series(["MEL"] * 100 + ["NV"] * 100, ids, name="label")
    risks = {"shy": [0.9] * 60 + [0.1] * 140, "eager": [0.9] * 140 + [0.1] * 60}
    tables = {name: pd.DataFrame({"MEL": own}, ids).eval("NV = 1 - MEL") for name, own in risks.items()}
    said = "eager is better than shy in cancers referred, but worse in benign lesions not referred."
    assert repr(dermtail.compare(tables, truth, report=tmp_path / "r.html")) == f"<Comparison: {said}>"
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index(said) < page.index("<nav") < page.index("<table")
    marks = dict(re.findall(r'<th>([^<]+)</th>(?:(?!</tr>).)*<b class="(\w*)">', page, re.DOTALL))
    expected = {
        "MEL: share": "better",
        "Cancers referred": "better",
        "Benign not referred": "worse",
        "All referred": "",
    }
    assert marks.items() >= expected.items()
    assert re.findall(r'href="#(.+?)"', page) == re.findall(r' id="(.+?)"', page) != []


def test_an_audit_and_a_fusion_study_open_with_their_findings():
    clean = Audit(3, {"nv": 3}, "lesion", {"nv": 2}, [], [], {}, [], [], [], [])
    assert clean.answer() == ["These checks found nothing to mend."]
    assert replace(clean, crossing=[{"a": "train", "b": "test"}]).answer()[1].startswith("The split leaks.")
    pool = pd.DataFrame({"rule": ["vote", "af"], "accuracy": [0.7, 0.8], "cost_a": [5, 9], "cost_b": [4, 3]})
    assert fusion_study.answer(pool)[:2] == [
        "The least cost is that of 'vote' under matrix A, and of 'af' under B.",
        "The best accuracy, 0.800, is that of 'af'.",
    ]
