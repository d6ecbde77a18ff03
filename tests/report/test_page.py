import base64
import re
from xml.etree import ElementTree

import pytest

import dermtail
from dermtail.evaluation.intervals import Estimate
from dermtail.report.canvas import Plot
from dermtail.report.tables import cell
from dermtail.report.wording import number, percent


def plots(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a page's time, and these tests read only its text."""
    monkeypatch.setattr(Plot, "svg", b"")


def test_the_report_is_one_offline_file_with_the_scores(tuned):
    page = (tuned.records / "report.html").read_text(encoding="utf-8")
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    for estimate in (tuned.test.balanced_accuracy, tuned.test.auroc, tuned.val.accuracy):
        assert f"{estimate.low:.3f} to {estimate.high:.3f}" in page
    assert "not a medical device" in page
    assert "data:image/jpeg" in page
    roc, benefit, reliability, curves = plots(page)
    assert "treat all" in benefit
    assert f"AUROC {tuned.test.per_class['synthetic-pale'].auroc.value:.3f}" in roc
    assert "stated probability" in reliability
    assert "weighted Lc" in curves


def test_names_stay_text_and_the_costliest_mistake_comes_first(write, tmp_path):
    bad, odd = "<script>x</script>", "_$\\frac$ 痣"
    truth = write(f"image,label\n<b>1,{bad}\ncheap,{odd}\nright,{odd}\n")
    predictions = write(f"image,{bad},{odd}\n<b>1,.4,.6\ncheap,.99,.01\nright,0,1\n", "p.csv")
    dermtail.evaluate(predictions, truth, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert re.findall(r"<small>([^<]+)<br>Extra cost ([\d.]+)", page) == [("&lt;b&gt;1", "3"), ("cheap", "1.5")]
    assert any(bad in plot and odd in plot for plot in plots(page))


def test_missed_cancers_open_the_report_and_its_gallery(undrawn, write, tmp_path):
    """Under balanced costs, a rare benign lesion's mistake costs more than a melanoma's."""
    rows = [("MEL", ".1,.9,0")] * 17 + [("MEL", "1,0,0")] * 20 + [("DF", "0,1,0")] * 14 + [("NV", "0,1,0")] * 5
    truth = write("image,dx\n" + "".join(f"i{at},{name}\n" for at, (name, _) in enumerate(rows)))
    predictions = write("image,MEL,NV,DF\n" + "".join(f"i{at},{p}\n" for at, (_, p) in enumerate(rows)), "p.csv")
    dermtail.evaluate(predictions, truth, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.findall("<h2>([^:<]*)", page)[:2] == ["Referrals", "Missed cancers"]
    assert "17 of 37 images of cancer were missed" in page
    assert 'MEL. Not malignant: NV, DF. Change this with <span class="option">--malignant</span>.' in page
    assert re.findall(r"<figcaption><b>(\w+)", page) == ["MEL"] * 17 + ["DF"] * 12


def test_a_report_describes_the_split_and_the_floor_and_vouches_for_no_training(undrawn, write, tmp_path):
    truth = write("image,dx,lesion_id,split\na,mel,1,test\nb,nv,2,test\nc,nv,3,train\nd,nv,4,train\ne,mel,5,val\n")
    table = write("image,mel,nv,decision,min_sensitivity\na,.3,.7,mel,mel=0.95\nb,0,1,nv,mel=0.95\n", "p.csv")
    dermtail.evaluate(table, truth, split=truth, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<th>nv</th><td>2</td><td>0</td><td>1</td>" in page
    assert "nothing here shows that the training kept to it" in page
    assert "--min-sensitivity</span>) of 95% for mel" in page


@pytest.mark.parametrize(
    ("share", "text"),
    [(1, "100%"), (0.998, "over 99%"), (0.99, "99%"), (0.0123, "1.2%"), (2e-9, "under 0.001%"), (0, "0%")],
)
def test_a_share_never_has_an_exponent(share, text):
    assert percent(share, 2) == text


def test_a_figure_without_limits_stands_alone():
    assert str(cell(Estimate(0.25, float("nan"), float("nan")))) == "0.250"
    assert str(cell(Estimate(0.25, -0.0001, 0.5), signed=True)) == "+0.250 (0.000 to +0.500)"
    assert [number(value) for value in (0.00001234, 99.99, 12345.6)] == ["0.0000123", "100", "12,346"]


@pytest.mark.parametrize(("column", "melanomas"), [("lesion_id", 17), ("remark", 3)])
def test_a_patients_cancers_do_not_hide_each_other(undrawn, write, tmp_path, column, melanomas):
    names = ["MEL"] * 17 + ["SCC"] * 3 + ["NV"] * 4
    rows = "".join(f"i{at},{name},P{at % 3},L{at}\n" for at, name in enumerate(names))
    table = write("image,MEL,NV,SCC\n" + "".join(f"i{at},.1,.8,.1\n" for at in range(24)), "p.csv")
    dermtail.evaluate(table, write(f"image,dx,patient_id,{column}\n{rows}"), report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.findall(r"<figcaption><b>(\w+)", page) == ["SCC"] * 3 + ["MEL"] * melanomas
    assert ("6 of the 20 missed images are shown" in page) == (melanomas == 3)
