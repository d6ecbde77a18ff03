from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import dermtail
from dermtail import DermtailError
from dermtail.data.labels.labels import make_labels
from dermtail.evaluation.isic import MILK10K
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.model.options import DecisionOptions, _tuned_for_macro_f1

MIX = np.array([0.8, 0.15, 0.04, 0.01])


def calibrated(simulate, n, mix, seed):
    members, targets = simulate(n, mix, [0], seed, signal=1.2)
    return members[:, 0] * MIX / (members[:, 0] @ MIX)[:, None], targets


@pytest.mark.parametrize("new_mix", [None, np.array([0.1, 0.2, 0.3, 0.4])])
def test_a_few_held_out_rows_give_the_macro_f1_of_the_best_weighting(simulate, new_mix):
    known, _ = calibrated(simulate, 700, MIX, seed=0)  # About seven rows of the rarest class.
    new, targets = calibrated(simulate, 30_000, MIX if new_mix is None else new_mix, seed=1)
    rule = DecisionRule(macro_f1_costs(tuple("abcd"), known, MIX, new_mix), MIX, new_mix)
    moved = new * (rule.mix / MIX)
    rivals = [f1_score(targets, (moved / rule.mix**power).argmax(1), average="macro") for power in np.linspace(0, 1, 9)]
    assert f1_score(targets, rule.choose(new), average="macro") > max(rivals) - 0.005
    assert max(rivals) > rivals[-1] + 0.04 or new_mix is not None


def test_fuse_takes_it_as_an_objective_and_evaluate_says_why_it_does_not(pool, fused, tmp_path):
    tuned = dermtail.fuse(pool / "val", pool / "truth.csv", cost="macro-f1", out=tmp_path / "m")
    assert tuned.val.macro_f1.value > fused.val.macro_f1.value + 0.03
    later = dermtail.predict(fused.model, pool / "test", cost="macro-f1")
    assert dermtail.predict(tuned.model, pool / "test").decisions == later.decisions
    with pytest.raises(DermtailError, match="tuned on a model's validation rows"):
        dermtail.evaluate(later, pool / "truth.csv", split=pool / "truth.csv", cost="macro-f1")


def test_milk10ks_form_passes_a_half_where_macro_f1_decides(by_lesion, clinic_cases, tmp_path):
    names = dict(zip(by_lesion.val.per_class, ["nv", "SCCKA", "MEL", "INF"], strict=True))
    request = {"inputs": clinic_cases / "images", "cases": clinic_cases / "cases.csv", "class_map": names}
    for _ in range(2):  # An earlier submission may be replaced.
        dermtail.predict(by_lesion.model, **request, isic=True, out=tmp_path / "p.csv")
    written = pd.read_csv(tmp_path / "p.csv")
    assert list(written) == ["lesion_id", *MILK10K]
    decided = dermtail.predict(by_lesion.model, **request, cost="macro-f1")
    expected = [[name == decision.upper() for name in MILK10K] for decision in decided.decisions]
    assert (written[list(MILK10K)] >= 0.5).to_numpy().tolist() == expected
    assert tuple(written.lesion_id) == decided.ids


def test_a_sources_own_rows_tune_its_costs():
    """The other source's rows are sure of the rare class, which would make calling it look easy."""
    rng = np.random.default_rng(0)
    own, other = rng.dirichlet([8, 1], 300), np.tile([0.01, 0.99], (300, 1))
    labels = replace(
        make_labels([f"{at:03}" for at in range(600)], list("ab") * 300), sources=np.repeat(["own", "other"], 300)
    )
    folder = mock.Mock(manifest=mock.Mock(sources={"own": {}, "other": {}}))
    folder.held_out.return_value = CalibrationSet(labels, np.r_[own, other])
    mix = np.array([0.8, 0.2])
    tuned = _tuned_for_macro_f1(folder, DecisionOptions(prevalence="own"), mix, mix)
    assert np.array(tuned.values) == pytest.approx(np.array(macro_f1_costs(("a", "b"), own, mix).values))
    assert tuned != _tuned_for_macro_f1(folder, DecisionOptions(), mix, None)
