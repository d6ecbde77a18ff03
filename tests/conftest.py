import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import transformers
from hypothesis import settings
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import dermtail
from dermtail.cli.main import main
from dermtail.data.synthetic import write_synthetic
from dermtail.networks.encoder import Encoder
from dermtail.networks.head import Head
from dermtail.networks.network import Network
from dermtail.networks.runtime import Runtime
from dermtail.notes import gathering
from dermtail.pipeline import pool as pool_module

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TINY = """
backbone = "test_resnet"
weights = "random"
size = 32
views = 2
epochs = 4
batch_size = 32
learning_rate = 5e-3
precision = "float32"
split_shares = [0.8, 0.1, 0.1]
"""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DERMTAIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power. test_damage.py checks by itself which files are flushed."""
    with mock.patch("os.fsync", lambda _: None):
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "report: it reads the report of a train or a fuse, which others don't render")
    config.addinivalue_line("markers", "slow: `make check` leaves it out")


def pytest_collection_modifyitems(items):
    """The files with slow tests go first, so that the processes end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    gc.freeze()  # Or every collection of garbage walks all that torch, timm and transformers have imported.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def own_inference_batch():
    """Tiny images are fastest in large batches. Gives the product's own property, for tests that need that."""
    own = Runtime.inference_batch
    with mock.patch.object(Runtime, "inference_batch", 48):
        yield own


@pytest.fixture(scope="session", autouse=True)
def rendering():
    """``train``, ``fuse`` and ``adapt`` write no report, except inside this context manager."""
    writers = {name: getattr(pool_module, name) for name in ("write_report", "write_comparison")}
    with mock.patch.multiple(pool_module, **dict.fromkeys(writers, lambda *_: None)):
        yield lambda: mock.patch.multiple(pool_module, **writers)


@pytest.fixture(autouse=True)
def report_if_marked(request, rendering):
    with rendering() if request.node.get_closest_marker("report") else nullcontext():
        yield


@pytest.fixture(scope="module")
def no_search_for_photographs():
    """For files that predict many large batches, in which this search would take a tenth of the time."""
    with mock.patch("dermtail.data.seen_index.photographed_before", return_value=set()):
        yield


@pytest.fixture(scope="session")
def real_data():
    if not Path(os.environ.get("DERMTAIL_DATA", "/nowhere")).is_dir():
        pytest.skip("DERMTAIL_DATA names no folder of real data")
    return Path(os.environ["DERMTAIL_DATA"]).resolve()


@pytest.fixture
def notes():
    with gathering() as gathered:
        yield gathered


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@pytest.fixture
def run(capsys):
    """Run the command line; give its exit status, standard output and standard error."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


_COMMANDS = """
import json, sys
from dermtail.cli.main import main
statuses = []
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as stop:
        statuses.append(stop.code)
print("\\n" + json.dumps([statuses, list(sys.modules)]))
"""


@pytest.fixture
def run_apart(tmp_path):
    """Run command lines in one new process; give their exit statuses, its standard error, and what it imported."""

    def run_apart(*commands, **environment):
        command = [sys.executable, "-c", _COMMANDS, json.dumps(commands, default=str)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        statuses, modules = json.loads(done.stdout.splitlines()[-1])
        return statuses, done.stderr, set(modules)

    return run_apart


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """Synthetic images/ and labels.csv, and tiny.toml, a recipe that trains in a second or two."""
    folder = tmp_path_factory.mktemp("synthetic")
    write_synthetic(folder, lesions=400, size=40)
    (folder / "tiny.toml").write_text(TINY)
    return folder


@pytest.fixture
def readers_folder(lesions, tmp_path, monkeypatch):
    """The current folder has the images/ and labels.csv of the manual's examples, and the default recipe is tiny."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dermtail.pipeline.plan.default_recipe", lambda *_: lesions / "tiny.toml")
    shutil.copytree(lesions / "images", "images")
    shutil.copy(lesions / "labels.csv", "labels.csv")


@pytest.fixture(scope="session")
def elsewhere(tmp_path_factory):
    """Other synthetic lesions, under the same ids, from a camera with other tones and less detail.

    own-names.csv calls the pale class ``light``. Half of the lesions are from the ward ``east``.
    """
    folder = tmp_path_factory.mktemp("elsewhere")
    write_synthetic(folder, lesions=400, seed=1, size=40)
    for file in folder.glob("images/*"):
        pixels = gaussian_filter(np.asarray(Image.open(file)) / 255, (0.8, 0.8, 0)) ** (1.8, 1.3, 0.9)
        Image.fromarray((255 * pixels).astype(np.uint8)).save(file, quality=92)
    table = pd.read_csv(folder / "labels.csv")
    table["ward"] = np.where(table.lesion_id.str[-1].astype(int) % 2, "east", "west")
    table.to_csv(folder / "labels.csv", index=False)
    table.replace("synthetic-pale", "light").to_csv(folder / "own-names.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def texture():
    """A synthetic photograph with detail at every scale. Another seed gives another lesion."""

    def texture(seed, size=200):
        noise = np.random.default_rng(seed).normal(size=(size, size))
        shade = sum(blur * gaussian_filter(noise, blur) for blur in (2, 5, 12))
        return Image.fromarray(np.clip(35 * shade[..., None] + (170, 130, 110), 0, 255).astype(np.uint8))

    return texture


@pytest.fixture(scope="session")
def train_tiny(lesions):
    def train(out, settings=None, **options):
        images, labels, recipe = lesions / "images", lesions / "labels.csv", lesions / "tiny.toml"
        return dermtail.train(images, labels, recipe=recipe, settings=settings, out=out, device="cpu", **options)

    return train


@pytest.fixture(scope="session")
def tuned(train_tiny, rendering, tmp_path_factory):
    """Two fine-tuned members on the validation set."""
    with rendering():
        return train_tiny(tmp_path_factory.mktemp("tuned") / "model", {"seed": [0, 1], "epochs": 8})


@pytest.fixture(scope="session")
def frozen(train_tiny, rendering, tmp_path_factory):
    """Four heads on a frozen backbone, in three folds."""
    settings = {"frozen": True, "folds": 3, "hidden": 32, "layers": [2, 4], "distribution": [1, 2, 3, 4]}
    settings |= {"malignant": ["Synthetic-Ragged"], "method": "cross-entropy", "epochs": 8}
    with rendering():
        return train_tiny(tmp_path_factory.mktemp("frozen") / "model", settings)


@pytest.fixture(scope="session")
def clinic_cases(tmp_path_factory):
    """Synthetic lesions with close-ups and dermoscopic images, as MILK10k has them: images/, truth.csv and cases.csv.

    Age tells of the class and sex does not. Every sixth lesion has no close-up, and every seventh no age.
    """
    folder, tables = tmp_path_factory.mktemp("cases"), []
    (folder / "images").mkdir()
    for modality, field in (("dermoscopic", 1), ("clinical: close-up", 1.5)):
        write_synthetic(own := folder / modality[0], lesions=240, size=32, field=field)
        table = pd.read_csv(own / "labels.csv")
        for image in table.image:
            (own / f"images/{image}.jpg").rename(folder / f"images/{image}_{modality[0]}.jpg")
        tables.append(table.assign(image=table.image + f"_{modality[0]}", image_type=modality))
    table = pd.concat(tables).query("label != 'synthetic-red'").sort_values("image")
    lesions, rng = table.drop_duplicates("lesion_id")[["lesion_id", "label"]], np.random.default_rng(0)
    number = lesions.lesion_id.str[-5:].astype(int)
    age = (25 + 15 * pd.factorize(lesions.label, sort=True)[0] + rng.normal(0, 8, len(lesions))).round()
    lesions = lesions.assign(age_approx=np.where(number % 7, age, np.nan), sex=rng.choice(["female", "male"], len(age)))
    pd.get_dummies(lesions.set_index("lesion_id").label).astype(float).to_csv(folder / "truth.csv")
    table = table[(table.lesion_id.str[-5:].astype(int) % 6 > 0) | (table.image_type == "dermoscopic")]
    table.merge(lesions).drop(columns="label").to_csv(folder / "cases.csv", index=False)
    for file in folder.glob("images/*"):
        if file.stem not in set(table.image):
            file.unlink()
    return folder


@pytest.fixture(scope="session")
def train_cases(clinic_cases, lesions):
    def train(out, settings=None, labels=(clinic_cases / "truth.csv", clinic_cases / "cases.csv"), **options):
        options = {"per": "lesion", "modality": "image_type", "metadata": ["age", "sex"]} | options
        images, recipe = options.pop("images", clinic_cases / "images"), lesions / "tiny.toml"
        return dermtail.train(images, labels, recipe=recipe, settings=settings, out=out, device="cpu", **options)

    return train


@pytest.fixture(scope="session")
def by_lesion(train_cases, rendering, tmp_path_factory):
    """Frozen members for two modalities and one for the metadata, in two folds."""
    settings = {"frozen": True, "folds": 2, "hidden": 16, "layers": [2, 4], "method": "logit-adjustment", "epochs": 8}
    with rendering():
        return train_cases(tmp_path_factory.mktemp("by-lesion") / "model", settings | {"split_shares": [0.7, 0.1, 0.2]})


@pytest.fixture(scope="session")
def simulate():
    """Members that see one piece of evidence through their own noise, and know nothing of the prevalence."""

    def simulate(n, prevalence, noise, seed=0, signal=2.0):
        rng = np.random.default_rng(seed)
        targets = rng.choice(len(prevalence), n, p=prevalence)
        evidence = signal * (signal * np.eye(len(prevalence))[targets] + rng.normal(size=(n, len(prevalence))))
        logits = evidence[:, None] + rng.normal(size=(n, len(noise), len(prevalence))) * np.array(noise)[:, None]
        return softmax(logits, axis=2), targets

    return simulate


@pytest.fixture(scope="session")
def pool(simulate, tmp_path_factory):
    """Synthetic tables of three members, in val/ and test/, with truth.csv and a reward table of actions."""
    folder, classes, truths = tmp_path_factory.mktemp("pool"), np.array(["MEL", "NV", "DF"]), []
    for seed, (part, n) in enumerate((("val", 1500), ("test", 3000))):
        members, targets = simulate(n, [0.2, 0.795, 0.005], [0.5, 1, 1], seed, signal=1.2)
        ids = pd.Index([f"{part}{at:04}" for at in range(n)], name="image")
        (folder / part).mkdir()
        for at, name in enumerate(("first", "second", "third")):
            pd.DataFrame(members[:, at], ids, classes).to_csv(folder / part / f"{name}.csv")
        truths.append(pd.DataFrame({"label": classes[targets], "lesion_id": ids, "split": part}, ids))
    pd.concat(truths).to_csv(folder / "truth.csv")
    (folder / "rewards.csv").write_text("true,dismiss,treat,excise\nMEL,-5,-5,5\nNV,5,-1,-3\nDF,1,2,-3\n")
    return folder


@pytest.fixture(scope="session")
def fused(pool, rendering, tmp_path_factory):
    with rendering():
        return dermtail.fuse(pool / "val", pool / "truth.csv", out=tmp_path_factory.mktemp("fused") / "model")


class Given(Encoder):
    """Its inputs are its features."""

    width = digest = save = None

    def forward(self, features):
        return features

    def encode(self, prepared, views, runtime):
        return prepared[:, None]


@pytest.fixture(scope="session")
def linear():
    """A network that is only a last layer."""
    return lambda width, n_classes: Network(Given(), Head(width, 0, n_classes))


@pytest.fixture(params=["vit", "resnet"])
def hub_folder(request, tmp_path):
    """A classifier in the Hub's format, with random weights."""
    config = {
        "vit": transformers.ViTConfig(
            hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16, image_size=48
        ),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 32], depths=[1, 1]),
    }[request.param]
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path / "hub")
    processor = {"size": {"height": 48, "width": 48}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "hub/preprocessor_config.json").write_text(json.dumps(processor))
    return tmp_path / "hub"
