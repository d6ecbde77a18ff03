"""A probable cancer gets a cancer as its decision, and a class in doubt is never counted as benign."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError
from dermtail.data.labels.labels import Labels
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.costs import Costs, default_costs, load_costs
from dermtail.fusion.decision import DecisionRule

CLASSES, PREVALENCE = ("mel", "bcc", "nv", "vasc"), np.array([0.11, 0.05, 0.83, 0.01])
ROWS = np.array([[0.68, 0, 0.2, 0.12], [0.3, 0.25, 0.25, 0.2], [0.3, 0.1, 0.4, 0.2], [0.2, 0, 0.8, 0]])
DEFAULT = DecisionRule(default_costs(CLASSES), PREVALENCE)


def test_a_probable_cancer_gets_the_cheapest_cancer_and_nothing_else_changes():
    assert DEFAULT.tabulate("abcd", ROWS).decisions == ("mel", "bcc", "vasc", "mel")
    pure = replace(DEFAULT, costs=load_costs("balanced", CLASSES))
    assert pure.tabulate("abcd", ROWS).decisions == ("vasc", "vasc", "vasc", "mel")


def test_the_risk_is_that_under_the_prevalence_in_force():
    table = replace(DEFAULT, prevalence=np.array([0.01, 0.005, 0.975, 0.01])).tabulate("a", ROWS[:1])
    assert (table.probabilities[0, 0] < 0.5, table.decisions) == (True, ("vasc",))


def test_the_diagnosis_beside_an_action_follows():
    costs = Costs("table", CLASSES, ("dismiss", "excise"), ((9, 0), (9, 0), (0, 1), (0, 1)))
    assert DecisionRule(costs, PREVALENCE).tabulate("ab", ROWS[:2]).diagnoses == ("mel", "bcc")


def test_a_floor_never_takes_a_probable_cancer_and_records_only_what_the_data_support(notes):
    def floored(targets, **levels):
        labels = Labels(tuple("abcd"), CLASSES, np.array(targets), np.arange(4), "lesion")
        return DEFAULT.with_floors(CalibrationSet(labels, ROWS), levels).tabulate("abcd", ROWS)

    table = floored([0, 1, 2, 2], nv=0.95)
    assert (table.decisions, set(table.to_frame().min_sensitivity)) == (("mel", "bcc", "nv", "nv"), {"nv=0.666"})
    assert "supports only 66.6%" in notes.warnings[0]
    assert floored([0, 1, 2, 2], nv=0.5).floors == {"nv": 0.5}
    with pytest.raises(DermtailError, match="only by predicting probable cancers as benign"):
        floored([2, 1, 2, 2], nv=0.7)


def test_a_model_and_its_figures_follow_the_rule_and_say_so(fused, pool):
    def overruled(table):
        return int(((table.MEL > 0.5) & (table.decision != "MEL")).sum())

    default, pure = (dermtail.predict(fused.model, pool / "test", cost=cost) for cost in (None, "balanced"))
    assert overruled(default.to_frame()) == overruled(pd.read_csv(fused.records / "val.csv")) == 0
    assert (fused.val.cost, "rule cancer-first" in fused.val.decision_rule) == ("cancer-first", True)
    assert all("rule cancer-first" in (fused.model / name).read_text("utf-8") for name in ("README.md", "report.html"))
    said = dermtail.evaluate(pure, pool / "truth.csv", split=pool / "truth.csv").decision_rule
    assert f"own decisions, with a benign class for {overruled(pure.to_frame())} images that are more likely" in said


@pytest.mark.parametrize("name", ["1", "positive", "invasive", "anm"])
def test_a_class_in_doubt_gives_no_count_until_a_table_or_the_user_says(run, write, name):
    table = f"image,mel,nv,{name}%s\na,.8,.1,.1%s\nb,.1,.8,.1%s\nc,.1,.8,.1%s\n"
    bare, truth = write(table % (("",) * 4), "p.csv"), write(f"image,dx\na,mel\nb,nv\nc,{name}\n")
    _, text, said = run("evaluate", bare, "--truth", truth, "--json")
    found = json.loads(text)["malignant"]
    assert (found["missed"], found["benign"], f"are cancers: {name}. So" in " ".join(said.split())) == (
        None,
        ["nv"],
        True,
    )
    assert "Missed cancers are not counted" in run("evaluate", bare, "--truth", truth)[1]
    assert dermtail.evaluate(bare, truth, malignant="mel").malignant.missed == 0
    listed = write(table % (",malignant_classes", *[f",mel|{name}"] * 3), "listed.csv")
    column = write(f"image,dx,is_malignant\na,mel,1\nb,nv,0\nc,{name},1\n", "column.csv")
    assert dermtail.evaluate(listed, truth).malignant.missed == dermtail.evaluate(bare, column).malignant.missed == 1
    other = write(table % (",malignant_classes", *[",mel"] * 3), "other.csv")
    assert dermtail.evaluate(other, column).malignant.missed is None
    with pytest.raises(DermtailError, match="must list the same classes"):
        dermtail.evaluate(write(table % (",malignant_classes", *[",mell"] * 3), "typo.csv"), truth)


def test_a_models_own_list_reaches_evaluate(pool, tmp_path):
    model = dermtail.fuse(pool / "val" / "first.csv", pool / "truth.csv", out=tmp_path / "m", malignant="DF").model
    table = dermtail.predict(model, pool / "test" / "first.csv", class_map={"DF": "x"}, out=tmp_path / "p.csv")
    options = {"split": pool / "truth.csv", "class_map": {"DF": "x"}}
    for given in (table, tmp_path / "p.csv"):
        assert dermtail.evaluate(given, pool / "truth.csv", **options).malignant.classes == ("x",)
