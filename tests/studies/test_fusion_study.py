import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail.data.labels.labels import Labels
from dermtail.fusion import ActiveFusion, AverageFusion, CostSensitiveFusion, VoteFusion
from dermtail.fusion.calibration import fit_calibration
from dermtail.fusion.costs import load_costs
from dermtail.predictions.stack import Stack
from dermtail.studies.sweep import Sweep, draw_subsets

CLASSES = ("MEL", "NV", "DF")


def test_subsets_have_the_papers_sizes_and_no_member_twice():
    subsets = draw_subsets(36, 8, 100, 0)
    assert {size: len(each) for size, each in subsets.items()} == {8: 100, 16: 100, 24: 100, 32: 100, 36: 1}
    assert all((np.diff(each) > 0).all() for each in subsets.values())


@pytest.mark.parametrize("size", [1, 4])
def test_all_draws_at_once_equal_each_draw_alone(simulate, size):
    def stack(seed):
        members, targets = simulate(400, [0.3, 0.5, 0.2], [1, 1, 2, 2, 3, 3], seed)
        return Stack(Labels(("",) * 400, CLASSES, targets, np.arange(400), "image"), list("abcdef"), [members])

    val, test = stack(0), stack(1)
    costs = {name: load_costs(f"csaf-{name}", CLASSES) for name in "AB"}
    subsets, b = draw_subsets(6, size, 5, 0)[size], np.array(costs["B"].values)
    calls = Sweep(val, test, costs).decisions(subsets)
    rules = {
        "vote": VoteFusion(),
        "average": AverageFusion(),
        "af": ActiveFusion(),
        "cs-af (B)": CostSensitiveFusion(b),
    }
    for draw, subset in enumerate(subsets):
        known, new, y = val.probabilities[:, subset], test.probabilities[:, subset], val.labels.targets
        for name, rule in rules.items():
            assert np.array_equal(calls[name][draw], rule.fit(known, y).predict(new))
        calibrated = fit_calibration(known.mean(axis=1), y)(new.mean(axis=1))
        assert np.array_equal(calls["calibrated (B)"][draw], (calibrated @ b).argmin(axis=1))
        best = max(range(size), key=lambda at: (known[:, at].argmax(axis=1) == y).mean())
        assert np.array_equal(calls["best member"][draw], new[:, best].argmax(axis=1))


@pytest.mark.slow
def test_the_study_from_the_command_line_with_even_classes(run, pool, tmp_path):
    options = ["--test", pool / "test", "--truth", pool / "truth.csv", "--step", 2, "--draws", 2, "--balance", "--auto"]
    assert run("study", "fusion", pool / "val", *options, "--out", tmp_path / "study")[0] == 0
    sweep, classes, whole = (pd.read_csv(tmp_path / f"study/{name}.csv") for name in ("sweep", "classes", "pool"))
    assert sweep.groupby("members").size().to_dict() == {2: 10, 3: 10}
    assert (whole.correct / whole.accuracy).round().eq(1500).all()
    means = classes.groupby(["members", "rule"], sort=False)[["sensitivity", "specificity"]].mean()
    assert means.sensitivity.tolist() == pytest.approx(sweep.accuracy.tolist())
    assert means.specificity.tolist() == pytest.approx((1 - (1 - sweep.accuracy) / 2).tolist())
    assert (tmp_path / "study/report.html").read_text(encoding="utf-8").count("data:image/svg") == 4


@pytest.mark.slow
def test_the_authors_pool_gives_the_reference_results(real_data, tmp_path):
    pool = real_data / "csaf-pool"
    truths = [pool / "val_truth.csv", pool / "test_truth.csv"]
    study = dermtail.study_fusion(pool / "val", truths, test=pool / "test", draws=1, out=tmp_path / "study")
    found = study.pool.set_index("rule")[["correct", "cost_a", "cost_b"]]
    reference = pd.read_csv(real_data.parent / "reference/fusion.csv", index_col=0).head(5)
    assert found.loc[reference.index].to_numpy().tolist() == reference.to_numpy().tolist()
    assert found.cost_a["auto (A)"] <= 33_400
    assert found.cost_b["auto (B)"] <= 31_600
    model = dermtail.fuse(pool / "val", truths[0], cost="csaf-b", rule="cs-af", out=tmp_path / "model").model
    scores = dermtail.evaluate(dermtail.predict(model, pool / "test"), truths[1], cost="csaf-b")
    assert scores.total_cost.value == reference.total_cost_b["cs-af (B)"]
