import os
import sysconfig
from pathlib import Path

import httpx
import nbformat
import pandas as pd
import pytest
import tutorial
from nbclient import NotebookClient

import dermtail

DOCS = Path(__file__).parents[2] / "docs"

NOTEBOOKS_CLAIMS = """
import httpx
assert list(audit.unreadable) == ["home_synthetic_00007"]
assert audit.copies == [["home_synthetic_00000", "home_synthetic_saved_again"]]
assert result.test.balanced_accuracy.value > 0.7
assert set(actions.decisions) == {"dismiss", "monitor", "excise"}
assert (actions.shifted, before.shifted) == (False, True)
assert comparison.differences["after"].accuracy.low > 0
assert httpx.get(address + "model", trust_env=False).json()["choices"] == ["dismiss", "monitor", "excise"]
"""


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_what_it_says_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    with tutorial.followed(tmp_path) as (_, address):
        image = (tmp_path / "synthetic/clinic-new/images/clinic-new_synthetic_00000.jpg").read_bytes()
        answer = httpx.post(address + "predict", files={"image": ("a.jpg", image)}, trust_env=False, timeout=60)
    assert answer.json()["decision"] in ("dismiss", "monitor", "excise")
    truth = pd.read_csv(tmp_path / "synthetic/clinic-new/labels.csv")
    before, after = (pd.read_csv(tmp_path / f"{name}.csv").merge(truth) for name in ("before", "after"))
    assert (before.decision == "synthetic-ragged").mean() > 0.5
    assert (after.decision == after.label).mean() > (before.decision == before.label).mean() + 0.2
    assert {file.suffix for file in (tmp_path / "figures").iterdir()} >= {".pdf", ".svg", ".csv", ".tex"}


@pytest.mark.slow
def test_the_notebook_runs_and_what_it_says_holds(tmp_path):
    notebook = nbformat.read(DOCS / "tutorial.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(NOTEBOOKS_CLAIMS))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("<table" in output.get("data", {}).get("text/html", "") for output in shown) >= 6


def test_a_line_that_was_not_printed_is_noticed():
    assert tutorial.matching_lines("…\nScore  0.5\n", "Hello\nScore 0.75 \n") == "…\nScore 0.75\n"
    with pytest.raises(tutorial.TutorialError, match="Score"):
        tutorial.matching_lines("Score 0.5\n", "Accuracy 0.5\n")


def test_synthesize_replaces_only_its_own_output(fused, write):
    with pytest.raises(dermtail.DermtailError, match="holds another result"):
        dermtail.synthesize(fused.model)
    with pytest.raises(dermtail.DermtailError, match="holds other files"):
        dermtail.synthesize(write("mine", "own/labels.csv").parent)
