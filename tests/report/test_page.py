import base64
import re
from xml.etree import ElementTree

import dermtail


def plots(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


def test_the_report_is_one_offline_file_with_the_scores(tuned):
    page = tuned.report.read_text(encoding="utf-8")
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    for estimate in (tuned.test.balanced_accuracy, tuned.test.auroc, tuned.val.accuracy):
        assert f"{estimate.low:.3f} to {estimate.high:.3f}" in page
    assert "not a medical device" in page
    assert "data:image/jpeg" in page
    roc, reliability, curves = plots(page)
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
