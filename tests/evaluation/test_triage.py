import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom, norm

import dermtail
from dermtail import DermtailError
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.triage import set_referral
from dermtail.predictions.reading import read_predictions


def referral_of(risk, groups=None, target=0.95):
    groups = np.arange(len(risk)) if groups is None else groups
    labels = Labels(("",) * len(risk), ("MEL", "NV"), np.zeros(len(risk), int), groups, "patient")
    return set_referral(labels, risk, ["MEL"], target)


def tables(*counts):
    """From a diagnosis, how many of it are referred, and how many are not."""
    rows = [(name, refer) for name, yes, no in counts for refer in ["yes"] * yes + ["no"] * no]
    frame = pd.DataFrame(rows, columns=["label", "refer"]).rename(lambda at: f"i{at}").rename_axis("image")
    risk = np.where(frame.refer == "yes", 0.4, 0.1)
    table = frame[["refer"]].assign(MEL=risk / 4, BCC=3 * risk / 4, NV=1 - risk)
    return table.reset_index(), frame[["label"]].reset_index()


@pytest.mark.parametrize("n", [59, 92, 93, 140, 1000])
def test_the_threshold_of_independent_cancers_is_wilkss_order_statistic(n):
    rank = max(k for k in range(1, n) if binom.sf(k - 1, n, 0.05) >= 0.95)
    found = referral_of(np.arange(1, n + 1) / 2000)
    assert (found.threshold, found.promised) == (rank / 2000, 0.95)


def test_too_few_cancers_promise_less():
    found = referral_of(np.linspace(0.2, 0.9, 20))
    assert (found.threshold, found.promised) == (0.2, pytest.approx(0.05 ** (1 / 20), abs=0.001))
    assert referral_of(np.linspace(0.2, 0.9, 100), np.arange(100) // 5).promised == found.promised
    assert referral_of(np.array([0.8, 0.9])).threshold == 0.5


def test_commoner_cancers_do_not_hide_the_melanomas():
    risk, targets = np.r_[np.arange(1, 47) / 1000, np.linspace(0.5, 1, 2000)], np.repeat([0, 1], [46, 2000])
    for name, threshold in (("melanoma in situ", 0.002), ("non-melanoma skin cancer", pytest.approx(0.51, abs=0.01))):
        labels = Labels(("",) * 2046, (name, "BCC", "NV"), targets, np.arange(2046), "lesion")
        assert set_referral(labels, risk, [name, "BCC"], 0.95).threshold == threshold
    assert binom.sf(1, 46, 0.1) >= 0.95 > binom.sf(2, 46, 0.1)


def test_the_target_holds_with_its_confidence_where_a_patients_cancers_are_alike():
    rng, by_patient, by_image = np.random.default_rng(0), [], []
    for _ in range(300):
        groups = np.repeat(np.arange(120), rng.geometric(1 / 3, 120))
        risk = norm.cdf(0.95 * rng.normal(size=120)[groups] + (1 - 0.95**2) ** 0.5 * rng.normal(size=len(groups)))
        by_patient.append(referral_of(risk, groups, 0.9).threshold <= 0.1)
        by_image.append(referral_of(risk, None, 0.9).threshold <= 0.1)
    assert np.mean(by_patient) >= 0.95 > 0.9 > np.mean(by_image)


@pytest.mark.parametrize(
    ("yes", "no", "verdict"),
    [(59, 0, "met"), (58, 0, "not proven"), (97, 3, "not proven"), (93, 7, "not proven"), (90, 10, "missed")],
)
def test_the_verdict_follows_the_exact_limits(yes, no, verdict):
    found = dermtail.evaluate(*tables(("MEL", 10, no), ("BCC", yes - 10, 0), ("NV", 30, 70))).triage
    n, share = yes + no, yes / (yes + no)
    assert (found.verdict, found.lower_limit) == (verdict, pytest.approx(beta.ppf(0.05, yes, no + 1)))
    assert (found.specificity.value, found.referral_rate.value) == pytest.approx((0.7, (yes + 30) / (n + 100)))
    assert (found.melanomas.referred, found.melanomas.n) == (10, 10 + no)

    def is_settled(n):
        return (
            beta.ppf(0.05, share * n, n - share * n + 1) >= 0.95 or beta.ppf(0.95, share * n + 1, n - share * n) < 0.95
        )

    assert found.cancers_needed == next(more for more in range(999) if is_settled(n + more))


def test_a_diagnosis_that_the_model_lacks_counts_as_cancer_or_benign(tmp_path, caplog):
    given = tables(("MEL", 18, 2), ("BCC", 20, 0), ("NV", 10, 30), ("SCC", 4, 6), ("wart", 1, 4))
    found, dropped = (
        dermtail.evaluate(*given, report=tmp_path / "r.html"),
        dermtail.evaluate(*given, drop=["SCC", "wart"]),
    )
    assert (found.n, found.triage.sensitivity.value, found.triage.specificity.value) == (95, 42 / 50, 34 / 45)
    assert (found.malignant.cancers["SCC"].missed, found.malignant.cancers["BCC"].n) == (10, 20)
    assert (found.confusion, found.total_cost, found.brier) == (dropped.confusion, dropped.total_cost, dropped.brier)
    assert "SCC (10) as cancer, wart (5) as benign" in caplog.text
    assert "Missed: the target of referring 95%" in (tmp_path / "r.html").read_text()
    caplog.clear()
    dermtail.evaluate(given[0][:83], given[1], skip_bad=True)
    assert "SCC (3) as cancer. " in caplog.text
    with pytest.raises(DermtailError, match="has no class other"):
        dermtail.evaluate(*tables(("MEL", 18, 2), ("NV", 10, 30), ("other", 4, 6)))


def test_a_table_without_referrals_never_proves_a_threshold_of_its_own():
    table, truth = tables(("MEL", 200, 0), ("NV", 10, 30))
    plain, asked = (dermtail.evaluate(table.drop(columns="refer"), truth, refer=each).triage for each in (None, 0.9))
    assert (plain.by_decisions, plain.sensitivity.value, plain.verdict) == (True, 0, "missed")
    assert (asked.threshold, asked.sensitivity.value, asked.verdict) == (0.4, 1, "not proven")
    with pytest.raises(DermtailError, match="Write yes or no"):
        dermtail.evaluate(table.replace("no", "perhaps"), truth)
    with pytest.raises(DermtailError, match="below 1"):
        dermtail.evaluate(table, truth, refer=95)


def test_a_models_threshold_travels_to_its_predictions_and_their_verdict(fused, pool, run, tmp_path):
    truth = pd.read_csv(pool / "truth.csv", index_col="image").label
    validation = pd.read_csv(fused.records / "val.csv", index_col="image")
    risks = np.sort(validation.MEL[truth[validation.index] == "MEL"])
    threshold = risks[int(binom.ppf(0.05, len(risks), 0.05)) - 1]
    assert dermtail.load(fused.model).referral.threshold == pytest.approx(threshold)
    for _ in range(2):
        ours = dermtail.predict(fused.model, pool / "test", out=tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv", index_col="image")
    assert table.refer.tolist() == np.where(threshold <= table.MEL, "yes", "no").tolist()
    assert table.risk.to_numpy() == pytest.approx(table.MEL)
    assert read_predictions(tmp_path / "p.csv").referral == ours.referral
    command = ("evaluate", tmp_path / "p.csv", "--truth", pool / "truth.csv", "--where", "split=test")
    found = json.loads(run(*command, "--json")[1])["triage"]
    assert found["sensitivity"] == (table.refer[truth[table.index] == "MEL"] == "yes").mean() > 0.95
    assert run(*command)[1].lower().startswith(found["verdict"])
    rare = dermtail.predict(fused.model, pool / "test", prevalence={"MEL": 10, "NV": 1590, "DF": 10})
    assert rare.referral.threshold < threshold / 10
    assert np.mean(rare.refer == ours.refer) > 0.99


def test_a_class_may_be_named_refer(fused, pool, tmp_path):
    ours = dermtail.predict(fused.model, pool / "test", class_map={"MEL": "refer"}, out=tmp_path / "p.csv")
    read = read_predictions(tmp_path / "p.csv")
    assert (read.classes, read.refer.tolist()) == (ours.classes, ours.refer.tolist())


def test_floors_that_share_an_action_are_met_and_stored(pool, write, tmp_path):
    costs, floors = write("true,dismiss,refer\nMEL,1,0\nDF,1,0\nNV,0,1\n"), {"MEL": 0.99, "DF": 0.85}
    options = {"cost": costs, "min_sensitivity": floors, "refer": 0.8, "out": tmp_path / "m"}
    result = dermtail.fuse(pool / "val/first.csv", pool / "truth.csv", **options)
    table = dermtail.predict(result.model, pool / "test/first.csv")
    truth = pd.read_csv(pool / "truth.csv", index_col="image").label[list(table.ids)]
    assert (list(table.floors), table.referral.target) == (["MEL", "DF"], 0.8)
    assert np.mean(np.array(table.decisions)[truth == "MEL"] == "refer") > 0.98
    assert result.val.malignant.share.value <= 0.01
