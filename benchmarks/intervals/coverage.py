"""How often each printed 95% interval holds the truth, on synthetic test sets.

The truth is the figure on 100 times as many patients, and at least 40,000. The exit status is 1 if a
figure is further below its target than chance explains, or an interval is too wide or has no width. Chance is an exact
binomial test at 5%, shared among the case's figures. --only runs the cases whose names hold one of its texts.
"""

import math
import sys
from collections import defaultdict
from dataclasses import dataclass, fields, is_dataclass

import numpy as np
from scipy.special import bdtr, betaincinv

from benchmarks.intervals.scenarios import SCENARIOS, draw
from dermtail.evaluation.calibration import reliability
from dermtail.evaluation.differences import differences
from dermtail.evaluation.intervals import Estimate, Total
from dermtail.evaluation.metrics import confidence_bins
from dermtail.evaluation.repeats import paired_differences, unpaired_difference
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.scores import score, tier_of

QUICK = {"repeats": 1, "only": ("20 patients in all", "2 classes of 20")}
CANCERS = ("c1", "c3")
LEAST_PRINTED = 100
"""A figure that had an interval in fewer test sets than this is not judged."""
KINDS = ("one model", "equal models", "unequal models")
SPELLINGS = {"auroc": "AUROC", "auc": "AUC", "brier": "Brier score", "f1": "F1"}


@dataclass
class Tally:
    printed: int = 0
    held: int = 0
    flat: int = 0

    def add(self, estimate, truth):
        if not math.isnan(estimate.low) and not math.isnan(truth):
            self.printed += 1
            self.held += bool(estimate.low - 1e-9 <= truth <= estimate.high + 1e-9)
            self.flat += estimate.low == estimate.high

    @property
    def share(self):
        return self.held / self.printed


def estimates(result, path=()):
    """Every estimate in a result, by the names that lead to it."""
    if isinstance(result, Estimate):
        return {path: result}
    if is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    found = {}
    if isinstance(result, dict):
        for name, part in result.items():
            found |= estimates(part, (*path, name))
    return found


def scored(cases, counts):
    """All that ``score`` gives, and the bars of the first cancer's reliability plot."""
    found, labels = estimates(score(cases, counts, CANCERS)), cases.labels
    for each in reliability(cases.predictions.probabilities[:, 1], labels.targets == 1, labels.groups):
        found["reliability", f"bin{confidence_bins(np.array(each.stated))}", "observed"] = each.observed
    return found


class Truth:
    """One model's figures in the population."""

    def __init__(self, scenario, cases, counts):
        self.scenario, self.counts = scenario, counts
        self.values = {path: each.value for path, each in scored(cases, counts).items()}
        decided = np.zeros(cases.matrix().shape)
        np.add.at(decided, (cases.labels.targets, cases.decisions), 1)
        self.decided = decided / decided.sum(axis=1, keepdims=True)

    def of(self, cases, found):
        """The true figures for this test set: costs are for its prevalence, and means cover its classes."""
        values, classes = dict(self.values), self.scenario.classes
        class_costs, counts = (self.decided * cases.matrix()).sum(axis=1), cases.labels.counts()
        values["total_cost",] = counts @ class_costs
        for choice, total in zip(cases.costs.choices, counts @ cases.matrix(), strict=True):
            values["actions", "always", choice, "saving"] = total - counts @ class_costs

        def mean(prefix, figure, names=classes):
            paths = [(*prefix, "per_class", name, figure) for name in names]
            defined = [path for path in paths if path in found and not math.isnan(found[path].value)]
            return np.mean([self.values[path] for path in defined]) if defined else math.nan

        for prefix in {path[:3] for path in found if path[0] == "subgroups"} | {()}:
            values[*prefix, "balanced_accuracy"] = mean(prefix, "sensitivity")
            values[*prefix, "auroc"] = mean(prefix, "auroc")
            values[*prefix, "cost_per_image"] = self.scenario.prevalence @ class_costs
        values["macro_f1",] = mean((), "f1")
        tiers = [tier_of(share) for share in self.counts / self.counts.sum()]
        for tier in set(tiers):
            names = [name for name, own in zip(classes, tiers, strict=True) if own == tier]
            for figure in ("sensitivity", "specificity"):
                values["tiers", tier, figure] = mean((), figure, names)
        return values


def simulate(scenario, repeats, seed):
    """A tally for each kind and figure, and the largest ratio of a sensitivity's width to the exact binomial's."""
    rng, counts = np.random.default_rng(seed), np.round(10_000 * scenario.prevalence).astype(int)
    first, _, better = draw(scenario, max(100 * scenario.patients, 40_000), rng)
    truths = [Truth(scenario, cases, counts) for cases in (first, better)]
    tallies, widest = defaultdict(Tally), 0.0
    for _ in range(round(repeats * scenario.effort)):
        first, equal, better = draw(scenario, scenario.patients, rng)
        found = scored(first, counts)
        for path, truth in truths[0].of(first, found).items():
            if path in found:
                tallies["one model", pooled(scenario, path)].add(found[path], truth)
        for path, each in estimates(differences(first, equal, counts, CANCERS)).items():
            tallies["equal models", pooled(scenario, path)].add(each, 0.0)
        gaps = estimates(differences(first, better, counts, CANCERS))
        before, after = (truth.of(first, gaps) for truth in truths)
        for path, each in gaps.items():
            tallies["unequal models", pooled(scenario, path)].add(each, after[path] - before[path])
        if not scenario.uneven and (n := int(first.labels.counts()[1])):
            own = found["per_class", "c1", "sensitivity"]
            widest = max(widest, (own.high - own.low) / exact_width(round(own.value * n), n))
    return tallies, widest


def figure_alone(name, scenario, models):
    """A figure such as ``accuracy``, ``c3 specificity`` or ``head sensitivity``, of one model or a contrast."""
    if whole := {"accuracy": Sample.accuracy, "set size": Sample.set_size, "macro F1": Sample.macro_f1}.get(name):
        return models.estimate(whole)
    part, figure = name.split()
    measure = getattr(Detection, {"slope": "calibration_slope"}.get(figure, figure))
    chosen = [at for at, share in enumerate(scenario.prevalence) if part in (f"c{at}", tier_of(share))]
    return Total(models.map(Sample.of_class, at).statistic(measure) for at in chosen).mean().estimate()


def simulate_alone(scenario, repeats, seed):
    rng, tallies = np.random.default_rng(seed), defaultdict(Tally)
    population = [Contrast(Sample.of(cases)) for cases in draw(scenario, max(400 * scenario.patients, 200_000), rng)]
    truths = {name: [figure_alone(name, scenario, each).value for each in population] for name in scenario.alone}
    for _ in range(round(repeats * scenario.effort)):
        first, equal, better = map(Sample.of, draw(scenario, scenario.patients, rng))
        contrasts = (Contrast(first), Contrast(equal, first), Contrast(better, first))
        for name, (truth, _, improved) in truths.items():
            for kind, models, true in zip(KINDS, contrasts, (truth, 0.0, improved - truth), strict=True):
                tallies[kind, (name,)].add(figure_alone(name, scenario, models), true)
    return tallies


def exact_width(hits, trials):
    low = betaincinv(hits, trials - hits + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return high - low


def pooled(scenario, path):
    """Each class is judged alone. Where there are many, ten neighbours in size are judged together."""
    if len(scenario.mix) > 10 and path[0] == "per_class":
        return ("per_class", f"c{int(path[1][1:]) // 10}x", *path[2:])
    return path


def simulate_seeds(scenario, repeats, seed):
    """The studies' intervals for a gain in balanced accuracy, between equal methods trained with three seeds each."""
    rng, tallies = np.random.default_rng(seed), defaultdict(Tally)
    for _ in range(round(repeats * scenario.effort)):
        models = draw(scenario, scenario.patients, rng)[:2]
        labels, methods = models[0].labels, []
        for cases in models:
            spoiled = rng.random((3, len(labels))) < rng.uniform(0, 0.2, (3, 1))
            methods.append(np.where(spoiled, 0, cases.calls))
        (gain,) = paired_differences(labels, *methods, [np.arange(len(scenario.mix))])
        tallies["equal models", ("seeds", "paired")].add(gain, 0.0)
        unpaired = unpaired_difference(rng.normal(0.7, 0.02, 3), rng.normal(0.7, 0.04, 3))
        tallies["equal models", ("seeds", "unpaired")].add(unpaired, 0.0)
    return tallies


def family(path):
    """The row of the table that a figure belongs to."""
    if "specificity_at" in path:
        return "specificity at a sensitivity"
    name = {"share": "missed share", "observed": "reliability bars"}.get(path[-1], path[-1].replace("_", " "))
    name = " ".join(SPELLINGS.get(word, word) for word in name.split())
    if path[0] in ("subgroups", "tiers", "seeds"):
        return f"{path[0]}: {name}"
    return "AUROC, headline" if path == ("auroc",) else name


def main(run, repeats=400, only=("",), seed=0):
    lowest, failed = defaultdict(lambda: defaultdict(list)), False
    print("| Case | Test sets | Figures | Lowest held | Median | False positives: most | Median | Width |")
    print("|---|---|---|---|---|---|---|---|")
    for at, scenario in enumerate(SCENARIOS):
        if not any(text in scenario.name for text in only):
            continue
        given = (scenario, repeats, [seed, at])
        if scenario.alone:
            tallies, widest = simulate_alone(*given), 0.0
        else:
            tallies, widest = simulate(*given)
            tallies |= simulate_seeds(*given)
        judged = {key: tally for key, tally in tallies.items() if tally.printed >= (1 if run.quick else LEAST_PRINTED)}
        if not judged:
            print(f"  {scenario.name}: too few test sets to judge", file=sys.stderr)
            continue
        target = 0.90 if scenario.uneven else 0.93
        for (kind, path), tally in judged.items():
            if "closer look" in scenario.name:
                print(f"  {kind}, {path[0]}: {tally.share:.1%}", file=sys.stderr)
            else:
                lowest[family(path)][kind, scenario.uneven].append(tally.share)
            if tally.share < target or tally.flat:
                print(f"  below: {kind}, {'.'.join(path)}: {tally}, {tally.share:.1%}", file=sys.stderr)
            too_low = bool(bdtr(tally.held, tally.printed, target) < 0.05 / len(judged))
            failed |= too_low or tally.flat > 0 or widest > 1.15
        held = [tally.share for (kind, _), tally in judged.items() if kind != "equal models"]
        false = [1 - tally.share for (kind, _), tally in judged.items() if kind == "equal models"]
        cells = [f"{share:.1%}" for share in (min(held), np.median(held), max(false), np.median(false))]
        width = f"{widest:.2f}" if widest else ""
        sets = round(repeats * scenario.effort)
        print(f"| {scenario.name} | {sets:,} | {len(judged)} | {' | '.join(cells)} | {width} |", flush=True)
    columns = [(kind, uneven) for kind in KINDS for uneven in (False, True)]
    print("\n| Lowest share held | " + " | ".join(f"{kind}, uneven" if u else kind for kind, u in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name, shares in sorted(lowest.items(), key=lambda row: row[0].casefold()):
        print(f"| {name} | " + " | ".join(f"{min(shares[c]):.1%}" if shares[c] else "" for c in columns) + " |")
    return failed and not run.quick
