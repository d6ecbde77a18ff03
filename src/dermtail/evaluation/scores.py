"""Every figure that is reported for a set of cases, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dermtail.data.arrays import Ints
from dermtail.data.labels.malignant import malignant_sentence
from dermtail.data.tables.frames import frame_html
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.detection import (
    BinaryScores,
    ClassScores,
    MalignantScores,
    Missed,
    detection_figures,
    score_binary,
    score_malignant,
)
from dermtail.evaluation.intervals import Estimate, Total
from dermtail.evaluation.misses import miss_rule
from dermtail.evaluation.plain import estimates_frame, plain
from dermtail.evaluation.readers import Readers
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.subgroups import Subgroup, score_trait
from dermtail.evaluation.triage import Triage, TriageFigures, judge, triage_figures
from dermtail.progress import Progress, Step, silent

TIERS = {"head": 0.10, "medium": 0.02, "tail": 0.0}
"""The least share of the training images that puts a class in each tier."""


@dataclass(frozen=True)
class TierScores:
    classes: tuple[str, ...]
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class Always:
    """Taking one decision for every image: what that costs at this prevalence, and what the model saves on it."""

    total_cost: float
    saving: Estimate


@dataclass(frozen=True)
class ActionScores:
    """``counts`` is ``[true class][choice]``."""

    choices: tuple[str, ...]
    counts: list[list[int]]
    missed_cancers: dict[str, Missed]
    always: dict[str, Always]


@dataclass(frozen=True)
class Headline:
    """The figures that depend on the predicted classes and the decisions alone."""

    balanced_accuracy: Estimate
    accuracy: Estimate
    total_cost: Estimate

    @staticmethod
    def of(models: Contrast[Sample]) -> "Headline":
        return Headline(*map(models.estimate, (Sample.balanced_accuracy, Sample.accuracy, Sample.total_cost)))


@dataclass(frozen=True)
class Figures:
    """What one model's `Scores` and two models' differences both have."""

    n: int
    groups: int
    unit: str
    per: str
    balanced_accuracy: Estimate
    accuracy: Estimate
    macro_f1: Estimate
    auroc: Estimate
    total_cost: Estimate
    brier: Estimate
    calibration_error: Estimate
    calibration_slope: Estimate
    set_size: Estimate | None
    per_class: dict[str, ClassScores]
    tiers: dict[str, TierScores]
    malignant: MalignantScores
    binary: BinaryScores | None
    subgroups: dict[str, dict[str, Subgroup]]
    triage: TriageFigures | None

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints: each figure as a number or ``None``, with its limits under ``intervals``."""
        return plain(self)

    def to_frame(self) -> pd.DataFrame:
        """Give each figure's `value`, `low` and `high`, in a row under its path, such as `triage.sensitivity`."""
        return estimates_frame(self)

    def __repr__(self) -> str:
        figures = {"balanced accuracy": self.balanced_accuracy, "AUROC": self.auroc}
        if self.triage:
            figures |= {"cancers referred": self.triage.sensitivity, "all referred": self.triage.referral_rate}
        said = [f"{self.n:,} {self.per}s", *(f"{name} {each.value:.3f}" for name, each in figures.items())]
        verdict = [f"target {self.triage.verdict}"] if isinstance(self.triage, Triage) else []
        return f"<{type(self).__name__}: {', '.join(said + verdict)}>"


@dataclass(frozen=True, repr=False)
class Scores(Figures):
    """The figures of one model on one set of cases. Each figure is an `Estimate`, whose `value` is the number.

    Attributes:
        triage: Whether the cancers are referred as often as was asked; `None` if the cancers are not known.
        n: The number of rows that were scored. One of a diagnosis that the model lacks counts only in `triage` and
            `malignant`.
        groups: The number of patients, lesions or images that the intervals count.
        unit: Which of those a group is.
        cost: The name of the costs.
        decision_rule: A sentence on the rule that made the decisions.
        balanced_accuracy: The mean sensitivity of the classes that occur.
        accuracy: The share of the predicted classes that are right.
        auroc: The mean over the classes of each one's AUROC against the rest.
        total_cost: The summed cost of the decisions.
        least_cost: The total cost if every decision were the best one.
        brier: The mean squared distance from the probabilities to the one-hot truth.
        calibration_error: The expected calibration error of the top class. It has no interval.
        per_class: For each class, its `n`, `groups`, `tier`, `sensitivity`, `specificity`, `f1`, `auroc`, `coverage`,
            `specificity_at`, `calibration_slope`, `calibration_intercept` and `net_benefit`.
        tiers: The mean `sensitivity` and `specificity` of the head, medium and tail classes.
        confusion: Counts, as `[true class][predicted class]`.
        actions: Under costs with actions, the `counts` of each class and choice, and the cost of `always` taking one.
        set_size: The mean size of the conformal sets, if there are any.
        binary: For two classes, the `average_precision`, the `partial_auc` and the predictive values.
        subgroups: For each column and each of its values, that subgroup's main figures.
        macro_f1: The mean of the classes' F1.
        calibration_slope: Below 1, the probabilities are too extreme.
        malignant: The cancers against the benign classes: how many of `n` were `missed`, each of the `cancers`, and
            figures like those of a class. Where the cancers are not known, `missed` is `None`.
        per: What a row is: an `"image"` or a `"lesion"`.
        seen: The rows that were left out because the model had seen them.
        readers: With a table of readers: under `each`, a reader's figures, the model's gains on them and their
            agreement; and the `kappa` among the readers.
        calls_only: Whether the table holds only zeros and ones, as a reader's answers do. Every figure that needs a
            ranking or a probability is then undefined.
    """

    triage: Triage | None
    cost: str
    decision_rule: str
    least_cost: float
    confusion: list[list[int]]
    actions: ActionScores | None
    calls_only: bool
    seen: int = 0
    readers: Readers | None = None

    def cancers_sentence(self) -> str:
        """Say which diagnoses were taken as malignant, and which not."""
        cancers = self.malignant
        return malignant_sentence(list(dict.fromkeys([*self.per_class, *cancers.benign])), cancers.classes)

    def _repr_html_(self) -> str:
        def table(title: str, rows: Mapping[str, object], fields: str, *sentences: str) -> str:
            columns = {name.replace("_", " "): [getattr(row, name) for row in rows.values()] for name in fields.split()}
            return frame_html(pd.DataFrame({title: list(rows), **columns}).map(text), *sentences)

        def text(cell: object) -> str:
            if not isinstance(cell, Estimate):
                return str(cell)
            limits = "" if np.isnan(cell.low) else f" ({cell.low:.3f} to {cell.high:.3f})"
            return "–" if np.isnan(cell.value) else f"{cell.value:.3f}{limits}"

        cancers = self.malignant
        about = [f"The 95% intervals count {self.unit}s. Costs: {self.cost}.", self.decision_rule]
        about += [self.cancers_sentence()]
        if self.seen:
            about += [f"Left out, because a model has seen them: {self.seen:,} {self.per}s."]
        overall = "balanced_accuracy accuracy macro_f1 auroc total_cost"
        tables = [table("scored", {f"{self.n:,} {self.per}s": self}, overall, *about)]
        if triage := self.triage:
            verdict = f"{triage.verdict.capitalize()}: the target of referring {100 * triage.target:g}% of cancers."
            fields = "sensitivity specificity referral_rate cancers_needed"
            tables.insert(0, table("referrals", {verdict: triage}, fields))
        if cancers.classes:
            tables += [table("cancer", cancers.cancers, "missed n share", cancers.missed_means)]
        tables += [table("class", self.per_class, "tier n groups sensitivity specificity f1 auroc")]
        by_trait = "n groups too_small balanced_accuracy accuracy auroc"
        return "".join([*tables, *(table(trait, levels, by_trait) for trait, levels in self.subgroups.items())])


def tier_of(share: float) -> str:
    return next(tier for tier, least in TIERS.items() if share >= least)


def score(cases: Cases, training_counts: Ints, malignant: Sequence[str] = (), progress: Progress = silent) -> Scores:
    """``training_counts`` sorts the classes into head, medium and tail. ``malignant`` names the cancers."""
    sample = Sample.of(cases, malignant)
    found = figures(Contrast(sample), cases, training_counts, progress)
    found, known = replace(found, triage=found.triage and judge(found.triage, sample, cases)), cases.diagnosable()
    return Scores(
        **vars(found),
        cost=cases.costs.name,
        decision_rule=cases.rule_sentence(sample.cancer),
        least_cost=known.least_cost(),
        confusion=_crosstab(known, known.calls, len(cases.labels.classes)),
        actions=_score_actions(known, found) if cases.costs.has_actions else None,
        calls_only=not sample.graded,
    )


def compare(contestants: Mapping[str, Cases]) -> dict[str, Headline]:
    """The headline of each of several sets of predictions."""
    return {name: Headline.of(Contrast(Sample.of(cases))) for name, cases in contestants.items()}


def figures(everything: Contrast[Sample], cases: Cases, training_counts: Ints, progress: Progress) -> Figures:
    """It takes one class at a time, so that only one ranking is in memory."""
    labels, m, models = cases.labels, len(cases.labels.classes), everything.map(Sample.diagnosable)
    task, steps = "Comparing" if models.baseline else "Scoring", m + len(labels.traits) + 1
    has_sets = all(each.sets is not None for each in (models.own, models.baseline) if each)
    tiers = list(map(tier_of, training_counts / training_counts.sum()))
    rates, areas = {tier: (Total(), Total()) for tier in TIERS if tier in tiers}, Total()

    def score_class(at: int) -> ClassScores:
        progress(Step(task, at, steps))
        detection = models.map(Sample.of_class, at)
        measures = (Detection.sensitivity, Detection.specificity, Detection.auroc)
        for total, measure in zip((*rates[tiers[at]], areas), measures, strict=True):
            total.add(detection.statistic(measure))
        return ClassScores(
            **detection_figures(detection),
            groups=detection.own.ranking.positives.groups,
            tier=tiers[at],
            coverage=models.estimate(lambda each: each.coverage(at)) if has_sets else None,
            f1=detection.estimate(Detection.f1),
        )

    per_class, subgroups = {name: score_class(at) for at, name in enumerate(labels.classes)}, {}
    for at, trait in enumerate(labels.traits):
        progress(Step(task, m + at, steps))
        subgroups[trait] = score_trait(everything, labels, trait)
    progress(Step(task, steps - 1, steps))
    members = {tier: tuple(name for name, each in per_class.items() if each.tier == tier) for tier in rates}
    cancers = [name for name, cancer in zip(labels.classes, models.own.cancer, strict=True) if cancer]
    found = Figures(
        n=len(labels),
        groups=everything.own.grouping.count,
        unit=labels.unit,
        per=labels.per,
        **vars(Headline.of(models)),
        macro_f1=models.estimate(Sample.macro_f1),
        auroc=areas.mean_of_mirrors().estimate(),
        brier=models.estimate(Sample.brier),
        calibration_error=models.estimate(Sample.calibration_error),
        calibration_slope=models.estimate(Sample.calibration_slope),
        set_size=models.estimate(Sample.set_size) if has_sets else None,
        per_class=per_class,
        tiers={tier: TierScores(members[tier], *(each.mean().estimate() for each in rates[tier])) for tier in rates},
        malignant=score_malignant(everything, labels.classes, miss_rule(cases, cancers)),
        binary=score_binary(everything, labels.classes, int(training_counts.argmin())) if m == 2 else None,
        subgroups=subgroups,
        triage=triage_figures(everything, labels.classes),
    )
    progress(Step(task, steps, steps))
    return found


def _crosstab(cases: Cases, chosen: Ints, choices: int) -> list[list[int]]:
    counts = np.bincount(cases.labels.targets * choices + chosen, minlength=len(cases.labels.classes) * choices)
    return list(counts.reshape(-1, choices).tolist())


def _score_actions(cases: Cases, found: Figures) -> ActionScores:
    """The prevalence fixes what one decision for all would cost, so a saving has the limits of the model's cost."""
    choices, cost = cases.costs.choices, found.total_cost
    always = {
        choice: Always(total, Estimate(total - cost.value, total - cost.high, total - cost.low))
        for choice, total in zip(choices, (cases.labels.counts() @ cases.matrix()).tolist(), strict=True)
    }
    return ActionScores(choices, _crosstab(cases, cases.decisions, len(choices)), found.malignant.cancers, always)
