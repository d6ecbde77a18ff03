import pytest

from dermtail import DermtailError
from dermtail.fusion.prevalence import load_prevalence


@pytest.mark.parametrize(
    "text",
    [
        "class,share\nNV,0.75\nmel,0.25\n",
        "n;dx;source\n30;nv;audit\n10;MEL;\n",
        "dx,p\nnv,75%\nmel,25 %\n",
        "NV,MEL\n75,25\n",
    ],
)
def test_shares_counts_and_percentages_agree(write, text):
    assert load_prevalence(write(text), ["mel", "nv"]).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,p\nnv,1\n", "each of mel, nv once"),
        ("class,p\nnv,1\nmel,0\n", "gives mel 0"),
        ("class,p\nnv,0.95\nmel,0.5\n", "add up to 1.45"),
        ("nv,0.9\nmel,0.1\n", "has no header"),
    ],
)
def test_a_doubtful_prevalence_is_refused(write, text, message):
    with pytest.raises(DermtailError, match=message):
        load_prevalence(write(text), ["mel", "nv"])
