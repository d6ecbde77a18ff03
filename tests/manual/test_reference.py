import dataclasses
import inspect
import shutil
import typing
from pathlib import Path

import griffe
import pandas as pd
import pytest
import reference

import dermtail

ROOT = Path(__file__).parents[2]


def sections(thing):
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    return {each.kind.value: each.value for each in griffe.Docstring(thing.__doc__ or "").parse("google", **options)}


def undescribed(thing):
    """Where a docstring and its code disagree: parameters, fields, or the result."""
    found = sections(thing)
    if not thing.__doc__:
        return {"the docstring"}
    if dataclasses.is_dataclass(thing) or typing.is_typeddict(thing):
        fields = typing.get_type_hints(thing).keys()
        if thing is reference.StudyOptions:
            fields -= typing.get_type_hints(reference.ReadingOptions).keys()
        return fields ^ {each.name for each in found.get("attributes", ())}
    if isinstance(thing, property) or thing is dermtail.DermtailError:
        return set()
    signature = inspect.signature(thing)
    if list(signature.parameters) == ["self"]:
        return set()
    names = {"**" * (each.kind is each.VAR_KEYWORD) + name for name, each in signature.parameters.items()} - {"self"}
    gives = not inspect.isclass(thing) and signature.return_annotation is not None
    result = {"the result"} if gives and not found.keys() & {"returns", "yields"} else set()
    return names ^ {each.name for each in found.get("parameters", ())} | result


def example(thing):
    block = sections(thing).get("admonition")
    return block and block.contents.removeprefix("```python\n").removesuffix("```")


def test_every_public_parameter_field_and_result_is_described():
    things = reference.public_names()
    things |= {f"{name}.{k}": v for name, kind in things.items() for k, v in reference.public_members(kind).items()}
    assert {"dermtail.train", "dermtail.Model.predict", "Scores", "dermtail.losses.LfLoss.forward"} <= things.keys()
    assert {name: wrong for name, each in things.items() if (wrong := undescribed(each))} == {}


def test_a_parameter_without_a_description_is_noticed(monkeypatch):
    monkeypatch.setattr(dermtail.load, "__doc__", dermtail.load.__doc__.replace("device:", "card:"))
    assert undescribed(dermtail.load) == {"card", "device"}


def test_every_option_and_recipe_key_is_described():
    """Either function raises an error for one that isn't."""
    assert "| `--labels " in "".join(reference.commands())
    assert "| `backbone` |" in "".join(reference.recipe_keys())


def test_every_function_names_its_errors():
    functions = {name: each for name, each in reference.public_names().items() if not isinstance(each, type)}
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
    examples = {name: example(each) for name, each in reference.public_names().items()}
    first = [f"dermtail.{name}" for name in ("train", "predict", "adapt", "evaluate", "compare", "audit", "fuse")]
    for name in [*first, *(name for name, code in examples.items() if code and name not in first)]:
        exec(examples[name], {"dermtail": dermtail})
    assert "Estimate(value=" in capsys.readouterr().out
    assert len(pd.read_csv("preds.csv")) == 40
