import tracemalloc

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression

import dermtail
from dermtail import DermtailError
from dermtail.data import embeddings as reading
from dermtail.data.collection import of_embeddings
from dermtail.data.kinds import InputKind

ONE_HEAD = {"method": "logit-adjustment", "distribution": 1, "folds": 2}


def simulated(n, seed, shift=0.0):
    """Three classes around three corners, in 12 dimensions."""
    rng = np.random.default_rng(seed)
    targets = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    frame = pd.DataFrame(rng.normal(size=(n, 12)) + 2.5 * np.eye(12)[targets] + shift).add_prefix("e").astype("float32")
    names = [f"s{seed}-{at}" for at in range(n)]
    return frame.assign(image=names, lesion_id=names, target=targets)


def features(table):
    return table.filter(regex=r"^e\d")


@pytest.fixture(scope="module")
def trained(rendering, tmp_path_factory):
    with rendering():
        return dermtail.train(simulated(600, 0), settings=ONE_HEAD, out=tmp_path_factory.mktemp("heads") / "model")


def test_a_backbones_embeddings_are_its_librarys_own(tmp_path, run):
    network, pixels = (
        timm.create_model("test_resnet", num_classes=0).eval(),
        np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8),
    )
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    (tmp_path / "images").mkdir()
    for name, each in zip(["=a", "b", "c"], pixels, strict=True):
        Image.fromarray(each).save(tmp_path / f"images/{name}.png")
    (tmp_path / "images/cut.png").write_bytes(b"no")
    expected = network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).detach().numpy()
    options = ["--set", f"weights={tmp_path / 'w.safetensors'}", "--set", "size=32", "--precision", "float32"]
    for file in (tmp_path / "e.csv", tmp_path / "e.npz", tmp_path / "e.csv"):
        status, _, error = run("embed", "test_resnet", tmp_path / "images", "--out", file, *options)
        assert (status, "cut" in error) == (3, True)
        stored = reading.read_embeddings(file)[0]
        assert stored.ids == ("=a", "b", "c")
        assert stored.values == pytest.approx(expected, abs=1e-5)
    simulated(5, 0).to_csv(tmp_path / "own.csv", index=False)
    assert "already exists" in run("embed", "test_resnet", tmp_path / "images", "--out", tmp_path / "own.csv")[2]


def test_a_models_embeddings_are_what_its_heads_read(frozen, lesions, tmp_path):
    model, files = dermtail.load(frozen.model), sorted((lesions / "images").iterdir())[:4]
    backbone = next(iter(model._folder.embedder.extractor.loaded.values()))
    pixels = torch.from_numpy(np.stack([backbone.prepare(Image.open(file)) for file in files])).permute(0, 3, 1, 2)
    expected = (backbone(pixels) + backbone(pixels.rot90(1, (2, 3)))).detach().numpy() / 2
    assert model.embed(files) == pytest.approx(expected, abs=1e-5)
    assert dermtail.embed(frozen.model, files).ids == tuple(file.stem for file in files)
    with pytest.raises(DermtailError, match="absent"):
        model.embed([*files, tmp_path / "absent.jpg"])
    with pytest.raises(DermtailError, match="predicts from images"):
        model.predict(dermtail.embed(frozen.model, files))


def test_heads_on_embeddings_are_as_good_as_a_logistic_regression(trained):
    training, new = simulated(600, 0), simulated(3000, 1)
    peer = LogisticRegression().fit(features(training), training.target).score(features(new), new.target)
    found = dermtail.predict(trained.model, new, cost="accuracy")
    assert dermtail.evaluate(found, new[["image", "target"]]).accuracy.value == pytest.approx(peer, abs=0.03)
    assert "takes embeddings of 12 numbers" in (trained.model / "README.md").read_text()
    assert "never trained on these lesions" in trained.report.read_text().replace("\n", " ")


def test_every_form_of_the_table_gives_one_answer(trained, tmp_path):
    model, new = dermtail.load(trained.model), simulated(20, 2)
    new.to_csv(tmp_path / "e.csv")
    new[new.columns[::-1]].to_csv(tmp_path / "turned.csv", sep=";", decimal=",", index=False)
    np.savez(tmp_path / "e.npz", ids=new.image.tolist(), X=features(new).to_numpy())
    expected = model.predict(new)
    for given in (*tmp_path.iterdir(), pd.DataFrame(features(new).to_numpy(), new.image.tolist())):
        assert model.predict(given).to_frame().equals(expected.to_frame())
    assert np.array_equal(model.predict(features(new).to_numpy()).probabilities, expected.probabilities)


def test_seen_and_foreign_embeddings_are_marked(trained):
    model = dermtail.load(trained.model)
    assert "content" in model.predict(simulated(600, 0).assign(image=range(600))).seen
    assert len(model.predict(simulated(60, 3, shift=9)).unfamiliar()) == 60
    assert not any(model.predict(simulated(60, 3)).seen)


@pytest.mark.report
def test_adapting_on_embeddings_undoes_a_shift(trained, tmp_path):
    shift = 2.0 * np.eye(12)[1]
    result = dermtail.adapt(trained.model, simulated(200, 4, shift), out=tmp_path / "local")
    new = simulated(1000, 5, shift)
    before, after = (
        dermtail.evaluate(dermtail.predict(model, new), new).balanced_accuracy
        for model in (trained.model, result.model)
    )
    assert after.value > before.value + 0.04


def test_lesions_with_metadata_and_several_sources(tmp_path, run):
    table = simulated(400, 6).sort_values("target")
    table = table.assign(
        lesion_id=table.target.astype(str) + "-" + (np.arange(400) // 2).astype(str), age=np.arange(400) // 2 % 50
    )
    model = dermtail.train(
        table, per="lesion", metadata="age", settings=ONE_HEAD | {"epochs": 2}, out=tmp_path / "m"
    ).model
    assert len(dermtail.predict(model, table[:10])) == 5
    for name in "ab":
        simulated(200, ord(name)).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "s.toml").write_text("".join(f"[[sources]]\nname = '{name}'\nimages = '{name}.csv'\n" for name in "ab"))
    status, printed, error = run("train", tmp_path / "s.toml", "--recipe", "best", "--dry-run")
    assert (status, printed.count("a head on the embeddings")) == (0, 4), error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="e11"), "embeddings of 12 numbers, and was given embeddings of 11"),
        (lambda table: table.assign(e3=[0, np.nan, 0]), "embeddings of s7-1 are not all numbers"),
        (lambda table: table.assign(e3="x"), "'e3' holds text"),
        (lambda table: table.assign(image="a"), "both are 'a'"),
        (lambda table: table.drop(columns="image"), "no column that names the images"),
        (lambda table: table[["image", "target"]], "numbered columns"),
        (lambda table: table.join(features(table).add_prefix("clip_")), "could start at each of e0, clip_e0"),
        (lambda table: Image.new("RGB", (9, 9)), "and was given images"),
    ],
)
def test_other_inputs_are_refused(trained, change, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.predict(trained.model, change(simulated(3, 7)))


def test_files_that_cannot_be_read(trained, tmp_path, monkeypatch):
    np.save(tmp_path / "e.npy", np.ones((2, 12)))
    np.savez(tmp_path / "e.npz", image=np.array(["a", "b"], object), embedding=np.ones((2, 12)))
    simulated(9, 0).to_csv(tmp_path / "e.csv")
    monkeypatch.setattr(reading, "MOST_TEXT_BYTES", 99)
    for name, message in {"e.npy": "has no ids", "e.npz": "never loaded", "e.csv": "above the limit"}.items():
        with pytest.raises(DermtailError, match=message):
            dermtail.predict(trained.model, tmp_path / name)


def test_what_needs_images_says_so(trained, tmp_path):
    table = simulated(100, 8)
    for use in (
        lambda: dermtail.predict(trained.model, table, explain=tmp_path / "maps"),
        lambda: dermtail.export(trained.model, out=tmp_path / "m.onnx"),
        lambda: dermtail.serve(trained.model, port=0),
        lambda: dermtail.audit(table),
        lambda: dermtail.plan(table, settings={"backbone": "resnet18"}),
        lambda: dermtail.study_long_tail(table, out=tmp_path / "study"),
    ):
        with pytest.raises(DermtailError, match="embeddings"):
            use()


def test_embeddings_of_other_settings_are_refused(lesions, tmp_path):
    def made(images, name, **settings):
        dermtail.embed(
            "test_resnet", images, out=tmp_path / name, settings={"weights": "random", "size": 32} | settings
        )
        return tmp_path / name

    known, image = made(lesions / "images", "known.npz"), lesions / "images/synthetic_00000.jpg"
    model = dermtail.train(known, lesions / "labels.csv", settings={"epochs": 1, "folds": 2}, out=tmp_path / "m").model
    assert len(dermtail.predict(model, made(image, "same.csv"))) == 1
    with pytest.raises(DermtailError, match=r"colour none.*was given.*colour gray-world"):
        dermtail.predict(model, made(image, "other.csv", colour="gray-world"))


def test_embeddings_that_hold_their_labels_are_not_trained_on(tuned, frozen, lesions, elsewhere, tmp_path):
    learnt = dermtail.embed(tuned.model, lesions / "images", out=tmp_path / "learnt.csv")
    with pytest.raises(DermtailError, match="fine-tuned on some of the same images"):
        dermtail.plan(tmp_path / "learnt.csv", lesions / "labels.csv")
    assert dermtail.plan(tmp_path / "learnt.csv", lesions / "labels.csv", allow_leak=True).dataset.inputs.kind.suits(
        InputKind(learnt.values.shape[1], dermtail.embed(tuned.model, elsewhere / "images/synthetic_00000.jpg").made_by)
    )
    for model, folder in ((tuned.model, elsewhere), (frozen.model, lesions)):
        assert "tuned on" not in dermtail.embed(model, folder / "images/synthetic_00000.jpg").made_by


def test_a_file_of_embeddings_is_held_in_memory_once(tmp_path):
    values = np.ones((2000, 1536), np.float32)
    np.savez(tmp_path / "e.npz", image=[f"i{at}" for at in range(len(values))], embedding=values)
    tracemalloc.start()
    try:
        assert len(of_embeddings(tmp_path / "e.npz").items) == len(values)
        assert tracemalloc.get_traced_memory()[1] < 1.3 * values.nbytes
    finally:
        tracemalloc.stop()
