import ast
import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import pandas as pd
import pytest
import tutorial
from IPython.core.formatters import DisplayFormatter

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


@pytest.fixture(scope="module")
def followed(tmp_path_factory, rendering):
    """The tutorial's folder, its server's answer for one image, and its call of `train` with the result."""
    folder, module, train, calls = (
        tmp_path_factory.mktemp("tutorial"),
        import_module("dermtail.pipeline.train"),
        dermtail.train,
        [],
    )

    def recorded(*data, **options):
        calls.append(SimpleNamespace(data=data, options=options, result=train(*data, **options)))
        return calls[-1].result

    with rendering(), mock.patch.object(module, "train", recorded), tutorial.followed(folder) as (_, address):
        image = (folder / "synthetic/clinic-new/images/clinic-new_synthetic_00000.jpg").read_bytes()
        answer = httpx.post(address + "predict", files={"image": ("a.jpg", image)}, trust_env=False, timeout=60)
    return folder, answer, *calls


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_what_it_says_holds(followed):
    folder, answer, _ = followed
    assert answer.json()["decision"] in ("dismiss", "monitor", "excise")
    truth = pd.read_csv(folder / "synthetic/clinic-new/labels.csv")
    before, after = (pd.read_csv(folder / f"{name}.csv").merge(truth) for name in ("before", "after"))
    assert (before.decision == "synthetic-ragged").mean() > 0.5
    assert (after.decision == after.label).mean() > (before.decision == before.label).mean() + 0.2
    assert {file.suffix for file in (folder / "figures").iterdir()} >= {".pdf", ".svg", ".csv", ".tex"}


@pytest.mark.slow
def test_the_notebook_runs_and_what_it_says_holds(followed, monkeypatch):
    """It takes over the tutorial's model, once it has asked for the same one."""
    folder, _, call = followed
    monkeypatch.chdir(folder)
    keys = {"recipe", "settings", "malignant", "skip_bad"}

    def planned(data, options):
        plan = dermtail.plan(*data, **{key: options[key] for key in keys & options.keys()})
        return plan.split.table(), plan.recipe

    def train(*data, **options):
        assert options.keys() <= keys | {"out", "overwrite", "progress"}
        assert (planned(data, options), Path(options["out"])) == (planned(call.data, call.options), call.options["out"])
        return call.result

    monkeypatch.setattr(dermtail, "train", train)
    cells = json.loads((DOCS / "tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    names, shown = {}, []
    with tutorial.started_servers():
        for code in [*("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), NOTEBOOKS_CLAIMS]:
            statements = ast.parse(code).body
            last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.parse("None").body[0].value
            exec(compile(ast.Module(statements, []), "cell", "exec"), names)
            shown.append(DisplayFormatter().format(eval(compile(ast.Expression(last), "cell", "eval"), names))[0])
    assert sum("<table" in each.get("text/html", "") for each in shown) >= 6


def test_a_line_that_was_not_printed_is_noticed():
    assert tutorial.matching_lines("…\nScore  0.5\n", "Hello\nScore 0.75 \n") == "…\nScore 0.75\n"
    with pytest.raises(tutorial.TutorialError, match="Score"):
        tutorial.matching_lines("Score 0.5\n", "Accuracy 0.5\n")


def test_synthesize_replaces_only_its_own_output(fused, write):
    with pytest.raises(dermtail.DermtailError, match="holds another result"):
        dermtail.synthesize(fused.model)
    with pytest.raises(dermtail.DermtailError, match="holds other files"):
        dermtail.synthesize(write("mine", "own/labels.csv").parent)
