import re
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import python_reference
import reference

import dermtail

ROOT = Path(__file__).parents[2]


def test_the_committed_reference_is_that_of_the_code():
    stale = [file.name for file, text in reference.pages().items() if file.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`."


def test_a_parameter_without_a_description_is_noticed(monkeypatch):
    monkeypatch.setattr(dermtail.load, "__doc__", dermtail.load.__doc__.replace("device:", "card:"))
    with pytest.raises(python_reference.UndocumentedError, match=r"dermtail\.load .* card, device"):
        python_reference.page()


def test_every_function_names_its_errors():
    functions = {name: each for name, each in python_reference.public_names().items() if not isinstance(each, type)}
    assert [name for name, each in functions.items() if "Raises:" not in each.__doc__] == ["dermtail.progress_bars"]


@pytest.mark.slow
def test_the_docstrings_examples_run(readers_folder, elsewhere, capsys):
    other = pd.read_csv(elsewhere / "labels.csv", usecols=["image", "lesion_id", "label"])
    for folder, table, rows in (
        ("new-images", "new-labels.csv", other[:40]),
        ("local-images", "local.csv", other[40:160]),
    ):
        Path(folder).mkdir()
        for image in rows.image:
            shutil.copy(elsewhere / f"images/{image}.jpg", f"{folder}/other_{image}.jpg")
        known = rows[rows.label != "synthetic-red"] if folder == "local-images" else rows
        known.assign(image="other_" + known.image, lesion_id="other_" + known.lesion_id).to_csv(table, index=False)
    examples = {name: python_reference.example(each) for name, each in python_reference.public_names().items()}
    first = [f"dermtail.{name}" for name in ("train", "predict", "adapt", "evaluate", "compare", "audit", "fuse")]
    for name in [*first, *(name for name, code in examples.items() if code and name not in first)]:
        exec(examples[name], {"dermtail": dermtail})
    assert "Estimate(value=" in capsys.readouterr().out
    assert len(pd.read_csv("preds.csv")) == 40


def test_the_benchmarks_import_only_names_that_exist():
    text = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("benchmarks/*.py"))
    imports = re.findall(r"^ *from (dermtail[\w.]*) import ([\w, ]+)$", text, re.MULTILINE)
    assert len(imports) > 50
    for module, names in imports:
        assert all(
            hasattr(import_module(module), name) or import_module(f"{module}.{name}") for name in names.split(", ")
        )
