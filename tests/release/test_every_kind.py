"""Every command on every kind of model, as each release writes it, and loaded as well as by its folder."""

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail.data.synthetic import write_synthetic
from dermtail.model import onnx_file
from dermtail.model.model import folder_of
from dermtail.model.options import DecisionOptions
from dermtail.model.predictor import Predictor
from dermtail.web.forms import Form, Upload
from dermtail.web.service import PredictionService

KINDS = ["frozen", "lesions", "sources", "embedded", "fused", "adapted", "of-tables"]
MODELS = ["1/frozen", *(f"{format}/{kind}" for format in (2, 3) for kind in KINDS)]
NO_IMAGES = {"embedded": "takes no images", "of-tables": "has no networks"}
REFUSALS = {
    **dict.fromkeys(["explain", "embed", "export", "serve"], NO_IMAGES),
    # Format 2 kept no predictions of the members of these two.
    "fuse": dict.fromkeys(["2/adapted", "2/of-tables"], "Fusing takes the records"),
    "adapt": {"2/fused": "needs calibrated probabilities"},
    "upgrade": {f"3/{kind}": "can be shared as it is" for kind in KINDS},
}


@pytest.fixture(scope="module", autouse=True)
def models(tmp_path_factory):
    """The current folder has a folder of models for each format, and the inputs that they were made from."""
    with contextlib.chdir(tmp_path_factory.mktemp("kinds")):
        for place, release in (("1", "332c816"), ("2", "41b83bc"), (".", "41b83bc")):
            shutil.unpack_archive(Path(__file__).with_name(f"models-{release}.zip"), place)
        settings = json.loads(Path("settings.json").read_text())["frozen"] | {"method": "lf-lc"}
        small = {"recipe": "recipe.toml", "settings": settings}
        dermtail.train("images", "labels.csv", out="3/frozen", **small)
        dermtail.train(
            "images", "cases.csv", out="3/lesions", per="lesion", modality="kind", metadata=["age", "sex"], **small
        )
        dermtail.train("sources.toml", out="3/sources", **small)
        dermtail.train("embeddings.npz", "labels.csv", out="3/embedded", settings={"folds": 2, "epochs": 4})
        dermtail.fuse(["3/frozen", "2/top-blocks"], out="3/fused")
        dermtail.adapt("3/frozen", "clinic/images", "clinic/labels.csv", out="3/adapted")
        dermtail.fuse("tables", "labels.csv", out="3/of-tables")
        write_local_cases()
        yield


def write_local_cases():
    write_synthetic(Path("local"), lesions=30, seed=3, size=32, prefix="local_")
    table = pd.read_csv("local/labels.csv")
    table.assign(kind=np.where(table.index % 2, "near", "deep"), age=50, sex="male").to_csv("local.csv", index=False)
    dermtail.embed("2/frozen", "local/images", out="local.npz")
    Path("local-tables").mkdir()
    for file in Path("tables").iterdir():
        dermtail.predict("2/frozen", "local/images", out=f"local-tables/{file.name}")


def local(name):
    return {"embedded": "local.npz", "of-tables": "local-tables"}.get(name[2:], "local/images")


def probabilities(model, name, **options):
    table = dermtail.predict(model, local(name), cases="local.csv", coverage=0.8, **options)
    assert len(table) == pd.read_csv("local.csv")["lesion_id" if table.per == "lesion" else "image"].nunique()
    assert table.probabilities.sum(axis=1) == pytest.approx(1)
    return table


def predict(model, name, out):
    assert probabilities(model, name).to_frame().equals(probabilities(name, name).to_frame())


def explain(model, name, out):
    probabilities(model, name, explain=out)
    assert len(list(out.glob("*.png"))) == len(pd.read_csv("local.csv"))


def embed(model, name, out):
    assert dermtail.embed(model, "new").ids == tuple(sorted(file.stem for file in Path("new").iterdir()))


def adapt(model, name, out):
    result = dermtail.adapt(model, local(name), "local.csv", out=out)
    before, original = pd.read_csv(result.records / "before.csv", index_col=0), probabilities(model, name)
    assert before.loc[list(original.ids), list(original.classes)].to_numpy() == pytest.approx(
        original.probabilities, abs=1e-4
    )
    assert all(probabilities(out, name).seen)


def fuse(model, name, out):
    result = dermtail.fuse(model, out=out, rule="average")
    assert result.val.n == len(folder_of(model).seen.held_out())
    probabilities(out, name)


def export(model, name, out):
    """test_export.py converts graphs, which is slow. Here each runs as the exporter would run it."""
    ran = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_file, "write_onnx", lambda _, graph: ran.append(graph(onnx_file._probes(graph, 2))))
        dermtail.export(model, out=out)
    assert ran[0][0].sum(dim=1).tolist() == pytest.approx([1] * len(ran[0][0]))


def serve(model, name, out):
    service = PredictionService(Predictor(folder_of(model), DecisionOptions(coverage=0.9)))
    upload = Upload("image", "a.jpg", Path("new/synthetic_copy.jpg").read_bytes())
    (answer,) = service([replace(service.question(Form([upload], [])), explain=True, card=True)])
    assert (sum(answer.probabilities.values()), answer.seen) == (pytest.approx(1), "content")


def upgrade(model, name, out):
    dermtail.upgrade(model, out=out)
    old = {file.relative_to(name): file.read_bytes() for file in Path(name).rglob("*.csv") if file.stem != "history"}
    assert all(Path(f"{out}.records", path).read_bytes() == content for path, content in old.items())
    shutil.rmtree(f"{out}.records")
    assert probabilities(out, name).to_frame().equals(probabilities(model, name).to_frame())
    assert not any(b"synthetic_0" in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("command", [predict, explain, embed, adapt, fuse, export, serve, upgrade])
def test_a_command_works_or_says_why_not(command, name, tmp_path):
    refusals = REFUSALS.get(command.__name__, {})
    reason = refusals.get(name, refusals.get(name[2:]))
    with pytest.raises(dermtail.DermtailError, match=reason) if reason else contextlib.nullcontext():
        command(dermtail.load(name), name, tmp_path / "out")


@pytest.mark.parametrize("kind", [*KINDS, "fine-tuned", "top-blocks"])
def test_a_model_of_format_2_predicts_as_it_did(kind):
    inputs = {"lesions": "images", "embedded": "new.npz", "of-tables": "tables"}.get(kind, "new")
    now = dermtail.predict(f"2/{kind}", inputs, cases="cases.csv" if kind == "lesions" else (), coverage=0.8)
    then = pd.read_csv(f"{kind}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(now.to_frame()[then.columns], then, atol=1e-4)


def test_models_of_lesions_fuse_though_they_know_other_categories(tmp_path):
    table = pd.read_csv("cases.csv")
    table.loc[table.lesion_id.str[-1] < "3", "sex"] = "diverse"  # It comes first, so every position moves.
    table.to_csv(tmp_path / "cases.csv", index=False)
    options = {"per": "lesion", "modality": "kind", "metadata": ["age", "sex"], "recipe": "recipe.toml"}
    other = dermtail.train(
        "images", tmp_path / "cases.csv", settings={"frozen": True, "folds": 2}, out=tmp_path / "other", **options
    )
    both = dermtail.fuse([other.model, "2/lesions"], out=tmp_path / "both", rule="average")
    stored = pd.read_csv(both.records / "test.csv", index_col=0)
    stored = stored[stored.index.str[-1] >= "3"]
    now = dermtail.predict(both.model, "images", cases="cases.csv").to_frame().set_index("lesion_id")
    assert len(stored) > 3
    pd.testing.assert_frame_equal(now.loc[stored.index].iloc[:, :5], stored.iloc[:, :5], atol=1e-4)


@pytest.mark.parametrize("other", ["lesions", "embedded", "of-tables"])
def test_models_of_different_inputs_are_not_fused(other, tmp_path):
    with pytest.raises(dermtail.DermtailError, match="Only models with the same inputs"):
        dermtail.fuse(["3/frozen", f"3/{other}"], out=tmp_path / "out")
