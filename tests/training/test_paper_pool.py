import json
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from dermtail.data.labels.labels import make_labels
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import create_without_weights
from dermtail.networks.network import Network
from dermtail.networks.spec import BackboneRequest
from dermtail.training.optimisation import learning_rate, make_optimizer
from dermtail.training.recipe import load_recipe
from dermtail.training.sampling import draw_sample

MEMBERS = list(load_recipe("csaf-paper").members.values())


def test_a_dry_run_lists_the_96_members_and_writes_nothing(run, lesions, tmp_path):
    labels = pd.read_csv(lesions / "labels.csv")
    labels.assign(label=np.where(labels.label == "synthetic-common", "nv", "mel")).to_csv(
        tmp_path / "l.csv", index=False
    )
    command = ["train", lesions / "images", "--labels", tmp_path / "l.csv", "--recipe", "csaf-paper", "--dry-run"]
    with mock.patch("dermtail.pipeline.plan.forecast_memory", return_value={}):  # It builds twelve large networks.
        assert len(run(*command, "--out", tmp_path / "model")[1].splitlines()) == 96
        members = json.loads(run(*command, "--json")[1])["members"].values()
    assert Counter(member["size"] for member in members) == {331: 16, 320: 8, 299: 32, 224: 40}
    assert Counter((m["distribution"], m["subset"]) for m in members) == {
        (d, s): 12 for d in range(1, 5) for s in (1, 0.7)
    }
    assert not (tmp_path / "model").exists()


def test_the_rate_falls_tenfold_after_twenty_epochs():
    assert [learning_rate(MEMBERS[0], step, 10) for step in (0, 199, 200)] == pytest.approx([1e-3, 1e-3, 1e-4])


def test_sub_70_keeps_seven_tenths_of_each_class():
    labels = make_labels([f"{at:03}" for at in range(200)], ["mel"] * 10 + ["nv"] * 190)
    even = next(member for member in MEMBERS if (member.distribution, member.subset) == (2, 0.7))
    sample = draw_sample(even, labels, np.arange(200), np.random.default_rng(0))
    assert labels.take(sample.rows).counts().tolist() == [70, 70]


def repeating(draw):
    """Fills a tensor by repeating a few draws. A billion random weights would take most of the test's time."""

    def fill(tensor, *arguments, **options):
        values, flat = draw(torch.empty(4099), *arguments, **options), tensor.view(-1)
        whole = len(flat) - len(flat) % len(values)
        flat[:whole].view(-1, len(values)).copy_(values)
        flat[whole:] = values[: len(flat) - whole]
        return tensor

    return fill


@pytest.mark.parametrize("member", MEMBERS[::8], ids=lambda member: member.backbone)
@pytest.mark.slow
def test_each_architecture_runs_at_its_size_and_takes_a_step_from_random_weights(member):
    """Building a backbone runs it once at its size. For speed, one layer steps, on smaller images."""
    torch.manual_seed(0)
    with mock.patch.multiple(
        torch.Tensor, normal_=repeating(torch.Tensor.normal_), uniform_=repeating(torch.Tensor.uniform_)
    ):
        backbone = create_without_weights(BackboneRequest(member.backbone, "random", member.size))
    network = Network(backbone, Head(backbone.width, 0, 8)).train().requires_grad_(False)
    first = next(network.parameters()).requires_grad_()
    before, optimizer = first.detach().clone(), make_optimizer(network, member, 1).optimizer
    logits, _ = network(torch.rand(2, 3, 96, 96) * 255)
    torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1])).backward()
    optimizer.step()
    assert first.isfinite().all()
    assert not torch.equal(first, before)
