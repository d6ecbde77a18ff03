import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from dermtail import DermtailError
from dermtail.data.labels.labels import make_labels
from dermtail.networks.runtime import choose_runtime
from dermtail.training.job import Job
from dermtail.training.loop import fit
from dermtail.training.methods import METHODS
from dermtail.training.optimisation import learning_rate
from dermtail.training.sampling import Sample, draw_sample
from dermtail.training.settings import MemberSettings

TARGETS = np.arange(20) % 2


class InterruptedRun(BaseException):
    pass


class ScriptedFeed:
    """Gets as many held-out rows right in each epoch as the script says, and remembers each epoch's weights."""

    def __init__(self, script, value):
        self.script, self.value, self.weights, self.sizes = iter(script), value, [], set()

    def batches(self, rows, copies, edit):
        self.sizes.add(rows.shape)
        return (torch.full((len(batch), 1), self.value) for batch in rows)

    def predict(self, network, rows, views):
        self.weights.append(network.head.output.weight.clone())
        return np.eye(2)[np.where(rows < next(self.script), TARGETS, 1 - TARGETS)]


def run(linear, script, value=1.0, rows=20, **settings):
    member = MemberSettings(backbone="none", schedule="constant", **settings)
    feed, network = ScriptedFeed(script, value), linear(1, 2)
    sample = Sample(np.arange(rows), np.zeros(rows, int))
    job = Job(member, feed, TARGETS, sample, np.arange(20), choose_runtime("cpu", "float32"))
    stages = [replace(stage, start=None) for stage in METHODS[member.method].stages]
    history = fit(network, job, stages, np.random.default_rng(0), lambda *_: None).history
    letters = dict(zip((stage.name for stage in stages), "fct", strict=False))
    (kept,) = [epoch.epoch for epoch in history if epoch.kept]
    assert torch.equal(network.head.output.weight, feed.weights[kept - 1])
    return "".join(letters[epoch.stage] for epoch in history), kept, feed


@pytest.mark.parametrize(
    ("script", "settings", "stages", "kept"),
    [
        ([5, 8, 8, 7, 6, 9, 9, 9, 9], {}, "ffffccccc", 6),  # a tie is no improvement
        ([5, 8, 7, 7, 1, 2, 3], {}, "ffffccc", 2),  # stage two gets its full patience, and stage one can win
        (range(20), {"epochs": 6, "latest_switch": 0.5}, "fffccc", 6),
        (range(20), {"epochs": 2, "latest_switch": 0.9}, "fc", 2),
        (range(20), {"epochs": 4}, "ffff", 4),
        ([9, 1, 1, 1], {"epochs": 4, "keep": "last", "switch_patience": 0, "latest_switch": 0.75}, "fffc", 4),
        (range(20), {"method": "ldam-drw", "epochs": 10}, "ffffffffcc", 10),
        (range(20), {"method": "influence-balanced", "epochs": 10}, "fffffccccc", 10),
        (range(20), {"method": "bag-of-tricks", "epochs": 11}, "ffffffffcct", 11),
        (range(20), {"method": "bag-of-tricks", "epochs": 3}, "fct", 3),
        (range(20), {"method": "bag-of-tricks", "epochs": 1}, "f", 1),
        ([9, 1, 1, 1, 1, 1, 1], {"method": "ldam-drw"}, "ffffccc", 1),  # a stalled stage hands over early
    ],
)
def test_the_switch_the_stop_and_the_kept_epoch(linear, script, settings, stages, kept):
    defaults = {"epochs": 50, "switch_patience": 2, "patience": 3, "latest_switch": 1}
    assert run(linear, script, **defaults | settings)[:2] == (stages, kept)


@pytest.mark.parametrize(("rows", "shape"), [(9, (1, 8)), (5, (1, 5)), (17, (2, 8))])
def test_there_is_always_a_batch_and_never_one_of_a_single_image(linear, rows, shape):
    assert run(linear, [1], rows=rows, epochs=1, batch_size=8)[2].sizes == {shape}


def test_accuracy_can_choose_the_epoch(linear):
    # Class 1 is a fifth of these rows. Always calling class 0 wins on accuracy, and loses on balanced accuracy.
    held_out = np.r_[np.arange(0, 16, 2), 1, 3]
    calls = iter([np.zeros(10, int), np.repeat([0, 1], [4, 6])] * 2)
    for monitor, expected in (("accuracy", 1), ("balanced-accuracy", 2)):
        member = MemberSettings(backbone="none", method="lf", epochs=2, monitor=monitor)
        feed = ScriptedFeed([], 1.0)
        feed.predict = lambda *_, **__: np.eye(2)[next(calls)]
        sample, runtime = Sample(np.arange(20), np.zeros(20, int)), choose_runtime("cpu", "float32")
        job, network = Job(member, feed, TARGETS, sample, held_out, runtime), linear(1, 2)
        history = fit(network, job, METHODS["lf"].stages, np.random.default_rng(0), lambda *_: None).history
        assert [epoch.epoch for epoch in history if epoch.kept] == [expected]


def test_a_loss_that_is_not_a_number_stops_the_run(linear):
    with pytest.raises(DermtailError, match="diverged in epoch 1"):
        run(linear, [1, 1, 1], value=math.nan)


def test_schedules_by_hand():
    cyclic = MemberSettings(backbone="none", schedule="cyclic", min_learning_rate=1e-5)
    rates = [learning_rate(cyclic, step, 10) for step in (0, 20, 40, 80, 120)]
    assert rates == pytest.approx([1e-5, 5.05e-4, 1e-3, 1e-5, 1e-3])
    cosine = MemberSettings(backbone="none", epochs=10, warmup=0.2, learning_rate=1)
    assert [learning_rate(cosine, step, 10) for step in (6, 20, 60, 100)] == pytest.approx([1 / 3, 1, 0.5, 0])


@pytest.mark.parametrize(
    ("distribution", "counts"), [(1, [20, 10, 180]), (2, [70, 70, 70]), (3, [42, 126, 42]), (4, [90, 30, 90])]
)
def test_class_distributions(distribution, counts):
    labels = make_labels([f"{at:03}" for at in range(220)], ["bkl"] * 20 + ["mel"] * 10 + ["nv"] * 190)
    member = MemberSettings(backbone="none", distribution=distribution)
    sample = draw_sample(member, labels, np.arange(210), np.random.default_rng(0))
    assert labels.take(sample.rows).counts().tolist() == counts
    assert sample.rows.max() < 210
    assert len(set(zip(sample.rows, sample.copies, strict=True))) == 210


def test_the_metadatas_many_short_epochs_hardly_count_in_the_time_left(train_cases, tmp_path):
    def stop(step):
        if step.epoch:
            raise InterruptedRun(step)

    with pytest.raises(InterruptedRun) as stopped:
        train_cases(tmp_path / "model", {"epochs": 5}, progress=stop)
    (step,) = stopped.value.args
    assert step.done / step.total == pytest.approx(1 / 10, rel=0.01)  # Five epochs for each of two modalities.
