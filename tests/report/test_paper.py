import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import cohen_kappa_score

import dermtail
from dermtail import DermtailError
from dermtail.data.labels.metadata import named_level
from dermtail.evaluation.bands import calibration_band, roc_band
from dermtail.evaluation.readers import kappa
from dermtail.evaluation.strata import Grouping
from dermtail.report.canvas import Plot


@pytest.fixture(scope="module")
def study():
    """A synthetic truth, predictions, and two readers of whom the second read only half."""
    rng, ids = np.random.default_rng(0), pd.Index([f"i{at:03}" for at in range(200)], name="image")
    cancer = rng.random(200) < 0.4
    risk = expit(2 * cancer - 1 + rng.normal(size=200))
    truth = pd.DataFrame({"label": np.where(cancer, "MEL", "NV"), "lesion_id": "L" + ids, "ward": "a"}, ids)
    truth["skin_tone_class"] = [0, 5] * 100
    table = pd.DataFrame({"MEL": risk, "NV": 1 - risk, "refer": np.where(risk > 0.3, "yes", "no"), "seen": ""}, ids)
    right = rng.random((2, 200)) < 0.8
    readers = {"Ana": np.where(right[0] == cancer, "yes", "no"), "Bo": np.where(right[1] == cancer, "SCC", "nevus")}
    return truth, table, pd.DataFrame(readers, ids).assign(Bo=lambda frame: frame.Bo.where(np.arange(200) < 100))


@pytest.mark.parametrize("per", ["image", "lesion"])
def test_the_flow_the_cohort_and_the_subgroups_count_what_was_done(study, per, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "svg", b"")
    monkeypatch.setattr(Plot, "pdf", lambda _: (b"", True))
    truth, table = study[0].copy(), study[1].copy()
    truth.iloc[:7, 2], truth.iloc[7:10, 0], truth.iloc[10:12, 0], table.iloc[16:21, 3] = "b", "", "wart", "content"
    truth.loc["i199", "label"] = "SCC"
    options = {"where": "ward=a", "drop": "wart", "skip_bad": True, "per": per, "figures": tmp_path}
    dermtail.evaluate(table.drop(table.index[12:16]), truth, **options)
    methods, kept = (tmp_path / "methods.md").read_text("utf-8"), truth[21:].join(table)
    for words in (
        "listed 200 images",
        "7 images (not ward=a)",
        "3 images (no label)",
        "2 images (diagnosis dropped: wart)",
        f"4 {per}s (no prediction)",
        f"5 {per}s (seen in training",
        f"scored 179 {per}s",
        "no class for SCC",
        "How and when their threshold was chosen",
        "0 of the scored ones were among them. That check can miss another photograph of the same lesion.",
    ):
        assert words in methods
    dark, row = kept[kept.skin_tone_class == 0], "skin tone (skin_tone_class): 0 (very dark)"
    cohort, subgroups = (pd.read_csv(tmp_path / f"{name}.csv", index_col=0) for name in ("cohort", "subgroups"))
    assert cohort.Cancer[row].startswith(f"{(dark.label == 'MEL').sum()} (")
    referred = (dark.refer == "yes").groupby(dark.label).mean()
    assert subgroups.loc[row, ["Cancers referred", "Benign not referred"]].tolist() == pytest.approx(
        [referred.MEL, 1 - referred.NV]
    )
    assert expit(logit(dark.MEL) + subgroups["Calibration intercept"][row]).sum() == pytest.approx(
        (dark.label == "MEL").sum()
    )


def test_readers_are_compared_on_the_cases_that_they_read(study):
    truth, table, readers = study
    found = dermtail.evaluate(table, truth, readers=readers.assign(label=truth.label)).readers
    model, ana, bo = (each[:100] for each in (table.refer == "yes", readers.Ana == "yes", readers.Bo == "SCC"))
    cancer, own = truth.label[:100] == "MEL", found.each["Bo"]
    assert (list(found.each), own.n, own.specificity.value) == (["Ana", "Bo"], 100, (~bo[~cancer]).mean())
    assert own.sensitivity_gain.value == pytest.approx(model[cancer].mean() - bo[cancer].mean())
    assert [own.kappa.value, found.kappa.value] == pytest.approx([cohen_kappa_score(each, bo) for each in (model, ana)])
    long = readers.reset_index().melt("image", var_name="reader", value_name="decision")
    long.loc[5, "reader"] = "ANA"
    assert dermtail.evaluate(table, truth, readers=long).readers.each == found.each
    for spoilt, message in (
        (readers.replace("no", "perhaps"), "'perhaps' is no decision"),
        (pd.concat([long, long.replace("no", "yes")]), "two decisions"),
        (readers.rename(str.upper).rename(lambda image: f"x{image}"), "names none"),
    ):
        with pytest.raises(DermtailError, match=message):
            dermtail.evaluate(table, truth, readers=spoilt)


def test_the_bands_and_kappas_interval_hold_the_truth_where_lesions_have_two_images(monkeypatch):
    monkeypatch.setattr("dermtail.evaluation.bands.DRAWS", 100)
    rng, groups, held = np.random.default_rng(0), np.arange(600) // 2, []
    for _ in range(60):
        cancer = rng.random(300) < 0.5
        risk = expit(cancer - 0.5 + rng.normal(size=300))  # Calibrated, and binormal with a distance of 1.
        reader = cancer == (rng.random(300) < 0.8)  # Its kappa with the truth is 0.6.
        roc, fit = (draw(risk[groups], cancer[groups], groups) for draw in (roc_band, calibration_band))
        agreement = kappa(cancer[groups], reader[groups], Grouping(groups))
        held.append(
            (
                roc.low[60] <= norm.cdf(1 + norm.ppf(0.3)) <= roc.high[60],
                fit.low[50] <= fit.x[50] <= fit.high[50],
                agreement.low <= 0.6 <= agreement.high,
            )
        )
    assert np.mean(held, axis=0).min() > 0.88
    assert max(roc.high[60] - roc.low[60], fit.high[50] - fit.low[50], agreement.high - agreement.low) < 0.35


def test_each_scale_of_skin_tone_is_named_its_own_way():
    given = [
        ("fitzpatrick", "1"),
        ("fst", "vi"),
        ("skin_tone_class", "1"),
        ("monk", "9"),
        ("skin_tone", "1"),
        ("x", "1"),
    ]
    names = ["Fitzpatrick I (very light)", "Fitzpatrick VI (very dark)", "1 (dark)", "Monk 9 (dark)", "1", "1"]
    assert [named_level(*each) for each in given] == names
