"""Each method against values worked out by hand, or by NumPy and scikit-learn."""

import re
from math import exp, log, pi, sin
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from torch import nn

import dermtail
from dermtail import DermtailError
from dermtail.networks.head import Cosine
from dermtail.networks.runtime import choose_runtime
from dermtail.training import decoupling
from dermtail.training.feeds import Feed
from dermtail.training.job import Job, LossContext
from dermtail.training.methods import BUILT_IN, METHODS
from dermtail.training.sampling import Sample, balanced_order
from dermtail.training.settings import MemberSettings

TUNED = {
    "backbone": str(Path(__file__).parents[1] / "narrow-resnet"),
    "epochs": 6,
    "refit_epochs": 4,
    "keep": "last",
    "views": 1,
    "size": 16,
}

# Two classes of 16 and 1 images. Both rows give class 0 a probability of 0.8; the first is of class 0.
A, B = -log(0.8), -log(0.2)
SINC_A, SINC_B = sin(0.8 * pi) / (0.8 * pi), sin(0.2 * pi) / (0.2 * pi)
INVERSE = (17 / 32, 17 / 2)
EFFECTIVE = (2 / (1 + (1 - 0.9**16) / 0.1), 2 / (1 + 0.1 / (1 - 0.9**16)))
MARGIN_A, MARGIN_B = log(1 + exp(30 * 0.25) / 4), log(1 + 4 * exp(30 * 0.5))
PLAIN, WEIGHTED = (A + B) / 2, (INVERSE[0] * A + INVERSE[1] * B) / 2
LF, WEIGHTED_LF = (SINC_A * A + SINC_B * B) / 2, (INVERSE[0] * SINC_A * A + INVERSE[1] * SINC_B * B) / 2
LC = WEIGHTED_LF - (INVERSE[0] * A * sin(2 * pi) / (2 * pi) * exp(-2) + INVERSE[1] * B / (0.5 * pi) * exp(-0.5)) / 2
LOSSES = {
    "cross-entropy": [PLAIN],
    "lf": [LF],
    "lf-lc": [LF, LC],
    "lf-drw": [LF, WEIGHTED_LF],
    "cross-entropy-lc": [PLAIN, LC],
    "cross-entropy-drw": [PLAIN, WEIGHTED],
    "cost-sensitive": [WEIGHTED],
    "class-balanced": [(EFFECTIVE[0] * A + EFFECTIVE[1] * B) / 2],
    "focal": [(0.2**2 * A + 0.8**2 * B) / 2],
    "logit-adjustment": [(log(65 / 64) + log(65)) / 2],
    "ldam": [(MARGIN_A + MARGIN_B) / 2],
    "ldam-drw": [(MARGIN_A + MARGIN_B) / 2, (EFFECTIVE[0] * MARGIN_A + EFFECTIVE[1] * MARGIN_B) / 2],
    "influence-balanced": [PLAIN, 10 * (2 / 17 * A / (0.4 * 3 + 1e-3) + 32 / 17 * B / (1.6 * 5 + 1e-3)) / 2],
    "bag-of-tricks": [PLAIN] * 3,
} | {key: [PLAIN] for key in ("crt", "lws", "tau-norm", "nearest-class-mean")}


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_stages_loss(name):
    setting = LossContext(torch.tensor([16.0, 1.0]), MemberSettings(backbone="none", beta=0.9, delta=2.5), 64)
    batch = [torch.tensor([[0.8, 0.2]] * 2).log(), torch.tensor([0, 1]), torch.tensor([[1.0, -2.0], [5.0, 0.0]])]
    found = [stage.loss(setting)(*batch[: 2 + stage.reads_features]).item() for stage in METHODS[name].stages]
    assert found == pytest.approx(LOSSES[name], rel=1e-5)


def test_the_cosine_layer_ignores_lengths():
    layer = Cosine(2, 2)
    layer.weight.data = torch.tensor([[2.0, 0.0], [0.0, -7.0]])
    assert layer(torch.tensor([[3.0, 4.0]]))[0].tolist() == pytest.approx([18, -24])


def test_balanced_sampling_evens_out_the_classes():
    targets = np.repeat([0, 1, 2], [9000, 900, 100])
    assert np.bincount(targets[balanced_order(targets, np.random.default_rng(0))]) == pytest.approx(3333, rel=0.05)


class ArrayFeed:
    def __init__(self, values):
        self.values = torch.tensor(values, dtype=torch.float32)

    def prepared(self, pieces):
        return (self.values[rows] for rows in pieces)


def job_on(features, targets, training):
    sample = Sample(np.arange(training), np.zeros(training, int))
    held_out, runtime = np.arange(training, len(targets)), choose_runtime("cpu", "float32")
    member = MemberSettings(backbone="none")
    return Job(
        member,
        Feed.by_case(ArrayFeed(features), len(targets), member, runtime),
        np.array(targets),
        sample,
        held_out,
        runtime,
    )


def test_the_nearest_class_mean_agrees_with_scikit_learn(linear):
    rng = np.random.default_rng(0)
    targets = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    features = 5 + rng.normal(size=(400, 6)) + np.eye(3, 6)[targets]
    job, network = job_on(features, targets, 200), linear(6, 3)
    decoupling.class_means(network, job)
    unit = normalize(features - features[:200].mean(axis=0))
    expected = NearestCentroid().fit(unit[:200], targets[:200]).predict(unit[200:])
    assert job.feed.predict(network, job.held_out, 1).argmax(axis=1).tolist() == expected.tolist()


def test_tau_is_the_first_that_the_held_out_rows_favour(linear):
    # The second held-out row is right once 4^(1 − τ) < 1.9, from τ = 0.54. The training rows would want τ = 0.
    job = job_on([[1, 3.9], [0, 1], [1, 0.1], [1, 1.9]], [0, 1, 0, 1], 2)
    network = linear(2, 2).requires_grad_(False)
    head = network.head
    head.output.weight.data, head.output.bias.data = torch.tensor([[4.0, 0], [0, 1]]), torch.tensor([9.0, 0])
    assert decoupling.normalise_classifier(network, job) == "τ-norm at 0.6"
    assert head(torch.ones(1, 2))[0].tolist() == pytest.approx([4**0.4, 1])


@pytest.fixture(scope="module")
def everything(train_tiny, tmp_path_factory):
    return train_tiny(
        tmp_path_factory.mktemp("methods") / "model", TUNED | {"method": list(BUILT_IN), "rule": "average"}
    )


@pytest.mark.slow
def test_every_method_learns_and_predicts_from_its_folder(everything, lesions):
    stored = pd.read_csv(everything.records / "test.csv")
    predicted = dermtail.predict(everything.model, [lesions / f"images/{image}.jpg" for image in stored.image])
    assert predicted.probabilities == pytest.approx(stored[list(predicted.classes)].to_numpy(), abs=1e-4)
    for name in BUILT_IN:
        history = pd.read_csv(everything.model / f"members/{name}/fold-1/history.csv")
        assert history.kept.tolist() == [False] * (len(history) - 1) + [True]
        assert history.balanced_accuracy.max() > 0.3, name


def stored_weights(result, name, file):
    return load_file(result.model / f"members/{name}/fold-1/{file}.safetensors")


@pytest.mark.slow
def test_decoupling_leaves_the_backbones_weights_alone(everything):
    learned, head = (stored_weights(everything, "cross-entropy", file) for file in ("model", "head"))
    for name in ("crt", "lws", "tau-norm", "nearest-class-mean"):
        own = stored_weights(everything, name, "model")
        assert all(np.array_equal(own[key], learned[key]) for key in learned if key.endswith(("weight", "bias")))
    scaled = stored_weights(everything, "lws", "head")
    assert np.array_equal(scaled["output.weight"], head["output.weight"])
    assert np.array_equal(scaled["output.bias"], head["output.bias"])
    assert (scaled["output.scales"] != 1).all()
    renewed = stored_weights(everything, "crt", "head")
    assert np.corrcoef(renewed["output.weight"].ravel(), head["output.weight"].ravel())[0, 1] < 0.8


@pytest.mark.slow
def test_batch_statistics_adapt_under_crt_and_stay_under_lws(everything):
    learned, crt, lws = (stored_weights(everything, name, "model") for name in ("cross-entropy", "crt", "lws"))
    statistics = [key for key in learned if key.endswith(("running_mean", "running_var"))]
    assert statistics
    assert all(np.array_equal(lws[key], learned[key]) for key in statistics)
    assert not any(np.array_equal(crt[key], learned[key]) for key in statistics)


@pytest.mark.slow
def test_a_shared_first_stage_changes_nothing(everything, train_tiny, tmp_path):
    alone, file = train_tiny(tmp_path / "m", TUNED | {"method": "crt"}), "members/crt/held_out.csv"
    assert (alone.records / file).read_text() == (everything.records / file).read_text()


@pytest.mark.parametrize("switch", [{"switch_patience": 0}, {"switch_patience": 1, "latest_switch": 1.0}])
def test_methods_share_their_epochs_until_they_part_and_end_as_they_would_alone(train_tiny, tmp_path, switch):
    methods = ["cross-entropy", "cross-entropy-drw", "influence-balanced"]
    settings, steps = {"frozen": True, "epochs": 8, "seed": 0, **switch}, []
    together = train_tiny(tmp_path / "all", settings | {"method": methods}, progress=steps.append).model
    histories = {}
    for name in methods:
        alone = train_tiny(tmp_path / name, settings | {"method": name}).model
        for file in (f".records/members/{name}/held_out.csv", f"/members/{name}/fold-1/history.csv"):
            assert Path(f"{together}{file}").read_text() == Path(f"{alone}{file}").read_text()
        histories[name] = pd.read_csv(alone / "members" / name / "fold-1/history.csv")
    shared = min((history.stage == "cross-entropy").sum() for history in histories.values())
    trained = sum(step.epoch is not None for step in steps)
    assert shared > 0
    assert trained == sum(map(len, histories.values())) - 2 * shared


def test_the_bag_of_tricks_refuses_frozen_features(train_tiny, tmp_path):
    with pytest.raises(DermtailError, match="'bag-of-tricks' edits images, so it can't run on frozen features"):
        train_tiny(tmp_path / "m", {"method": "bag-of-tricks", "frozen": True})


@pytest.fixture
def own_methods():
    yield
    for name in set(METHODS) - set(BUILT_IN):
        del METHODS[name]


def test_a_users_loss_trains_like_the_same_one_built_in(own_methods, train_tiny, lesions, tmp_path):
    dermtail.add_method("mine", lambda counts: nn.CrossEntropyLoss(), dermtail.losses.CostSensitiveLoss)
    model = train_tiny(tmp_path / "m", {"method": ["mine", "cross-entropy-drw"], "frozen": True}).model
    mine, built_in = (
        Path(f"{model}.records/members/{name}/held_out.csv").read_text() for name in ("mine", "cross-entropy-drw")
    )
    assert mine == built_in
    del METHODS["mine"]
    assert len(dermtail.predict(model, lesions / "images/synthetic_00000.jpg")) == 1


@pytest.mark.parametrize(("name", "loss"), [("focal", nn.NLLLoss), ("My Loss", nn.NLLLoss), ("mine", nn.NLLLoss())])
def test_a_bad_method_is_refused(name, loss):
    with pytest.raises(DermtailError, match=name):
        dermtail.add_method(name, loss)


def test_the_manual_lists_every_method_and_its_examples_run(own_methods, readers_folder):
    manual = (Path(__file__).parents[2] / "docs/guides/long-tail.md").read_text(encoding="utf-8")
    assert not [name for name in BUILT_IN if f"| `{name}` |" not in manual]
    own_loss, plain_loop = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(own_loss, {})
    assert set(pd.read_csv("model/members/poly/fold-1/history.csv").stage) == {"poly"}
    loss = METHODS["poly"].stages[0].loss(LossContext(torch.ones(2), None, 1))
    assert loss(torch.zeros(1, 2), torch.tensor([0])).item() == pytest.approx(log(2) + 0.5)
    exec(plain_loop, found := {})
    assert (found["network"](found["inputs"]).argmax(1) == found["targets"]).float().mean() > 0.9
