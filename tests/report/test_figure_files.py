import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError
from dermtail.evaluation.intervals import Estimate
from dermtail.report.canvas import Plot
from dermtail.report.table_files import latex, write_csv
from dermtail.report.tables import table


@pytest.fixture
def evaluate(write):
    truth = write("image,dx,site\na,mel,arm\nb,nv,arm\nc,nv,leg\n", "truth.csv")
    predictions = write("image,mel,nv\na,.6,.4\nb,.7,.3\nc,0,1\n", "p.csv")
    return lambda folder, **options: dermtail.evaluate(predictions, truth, figures=folder, **options)


@pytest.mark.slow
def test_each_plot_and_table_is_written_twice_and_replaces_only_its_own(evaluate, write, tmp_path, monkeypatch):
    folder, own = tmp_path / "paper", write("mine", "paper/notes.tex")
    scores = evaluate(folder)
    stems = {suffix: {file.stem for file in folder.glob(f"*.{suffix}")} for suffix in ("pdf", "svg", "csv", "tex")}
    assert stems["pdf"] == stems["svg"] == {"flow", "roc", "calibration"}
    assert stems["csv"] == stems["tex"] - {"notes"} == {"overall", "by-class", "referrals", "cohort", "subgroups"}
    notes = (folder / "notes.txt").read_text(encoding="utf-8")
    assert "Taken as malignant: mel. Not malignant: nv." in notes
    assert notes.startswith("Scored images: ")
    assert "The costs are “balanced”." in notes
    pdf = (folder / "roc.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 252.28" in pdf  # 89 mm
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"/Subtype /Image" not in pdf
    found = pd.read_csv(folder / "by-class.csv", index_col="Class").loc["mel"]
    assert [found["F1"], found["F1 low"]] == pytest.approx([2 / 3, scores.per_class["mel"].f1.low])

    monkeypatch.setattr(Plot, "svg", b"")  # Drawing is slow, and no plot is read from here on.
    monkeypatch.setattr(Plot, "pdf", lambda _: (b"", True))
    evaluate(folder, supplement=True)
    assert (folder / "subgroup-1-site.csv").exists()
    evaluate(folder, by="dx")
    assert not (folder / "subgroup-1-site.csv").exists()
    assert own.read_text() == "mine"
    (folder / "overall.tex").write_text("edited")
    with pytest.raises(DermtailError, match=r"overall\.tex, which dermtail did not write, or which was changed"):
        evaluate(folder)
    assert (folder / "overall.tex").read_text() == "edited"


def test_a_file_or_a_model_is_no_folder_for_figures(evaluate, write, fused):
    for place, message in ((write("x", "taken"), "is a file"), (fused.model, "holds another result")):
        with pytest.raises(DermtailError, match=message):
            evaluate(place)


def test_names_stay_text_and_missing_limits_stay_empty(tmp_path):
    rows = [["[a] 5%_&\\input{x}", Estimate(-0.5, -1, 0)], ["=1+1", Estimate(0.5, float("nan"), float("nan"))]]
    odd = table("odd", "A\ntitle", ["#", "$x^2$"], rows)
    lines = latex(odd).splitlines()
    assert lines[0] == "% A title"
    assert r"\# & \$x\textasciicircum{}2\$ \\" in lines
    assert r"{[}a] 5\%\_\&\textbackslash{}input\{x\} & $-$0.500 ($-$1.000 to 0.000) \\" in lines
    write_csv(tmp_path / "odd.csv", odd)
    assert (tmp_path / "odd.csv").read_text().splitlines()[2] == "'=1+1,0.5,,"


def test_no_warning_names_a_case_in_the_files(write, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Plot, "svg", b"")
    monkeypatch.setattr(Plot, "pdf", lambda _: (b"", True))
    truth = write("image,dx\na,mel\nb,nv\nZq7x,nv\n", "truth.csv")
    predictions = write("image,mel,nv\na,.6,.4\nb,.7,.3\n", "p.csv")
    dermtail.evaluate(predictions, truth, figures=tmp_path / "paper", skip_bad=True)
    written = b"".join(file.read_bytes() for file in (tmp_path / "paper").iterdir())
    assert "Zq7x" in caplog.text
    assert b"Zq7x" not in written
    assert b"is not scored." in written
