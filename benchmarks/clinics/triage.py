"""From a HAM10000 model to MILK10k's dermoscopic images: what is referred after `adapt`, and which lesions to label.

Each draw labels some lesions at MILK10k's own prevalence, and is scored on all the others. `--only TABLE` keeps the
images that a table lists; the scores are then weighted back to that prevalence. The backbone runs once for all draws.
"""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.adaptation import ways
from dermtail.adaptation.drawing import draw
from dermtail.adaptation.heads import LocalHeads
from dermtail.adaptation.local_cases import local_images
from dermtail.data.apportion import apportion
from dermtail.data.labels.options import Reading
from dermtail.data.preparation import DataOptions
from dermtail.data.tables.frames import NamedFrame
from dermtail.evaluation.triage import set_referral
from dermtail.fusion.prevalence import counted_mix
from dermtail.model.folder import ModelFolder
from dermtail.predictions.table import risk_of
from dermtail.progress import silent

QUICK = {"draws": 2, "labels": 14, "chosen": 7, "pool": 28}


class Trial:
    """The adaptation is always `adapt`'s way "tuned", on principal components of all the images."""

    def __init__(self, run, model, only):
        table, self.folder = run.milk_table().drop(columns="file"), ModelFolder(run.model(model))
        self.prevalence = table.label.value_counts(normalize=True)[list(self.folder.classes)].to_numpy()
        if only:
            table = table[table.image.isin(pd.read_csv(only).image.map(lambda image: Path(image).name))]
        data = DataOptions(run.milk / "images", [NamedFrame("MILK10k", table)], Reading(), Path("none"))
        dataset = local_images(self.folder, data, silent)
        heads = LocalHeads(self.folder, dataset, silent)
        self.clinic = ways.Clinic(dataset, self.folder.manifest.all_patterns(), heads.unchanged, heads)
        self.labels, self.cancers = dataset.labels, self.folder.manifest.cancers()
        self.cancer = np.isin(self.labels.classes, self.cancers)[self.labels.targets]

    def sample(self, size, rng):
        counts = rng.multinomial(size, self.prevalence)
        own = [rng.permutation(np.flatnonzero(self.labels.targets == at))[:n] for at, n in enumerate(counts)]
        return np.concatenate(own)

    def risk(self, probabilities):
        return risk_of(probabilities, self.labels.classes, self.cancers)

    def others(self, rows):
        rest = np.setdiff1d(np.arange(len(self.labels)), rows)
        targets = self.labels.targets[rest]
        return rest, self.prevalence[targets] / np.bincount(targets)[targets]

    def referred(self, rows, risk, threshold):
        (rest, weights), melanoma = self.others(rows), self.labels.names() == "mel"
        kinds = {"cancers": self.cancer, "melanomas": melanoma, "benign": ~self.cancer}
        return {name: np.average(risk[rest] >= threshold, weights=weights * own[rest]) for name, own in kinds.items()}

    def fitted(self, rows):
        adapted = self.clinic.adapt(ways.TUNED, rows)
        return self.clinic.probabilities(adapted, np.arange(len(self.labels))), adapted.mix

    def referrals(self, rows):
        own, crossed = self.labels.take(rows), np.empty(len(rows))
        folds = apportion(own.targets, own.groups, [1] * 5, 0)
        for held in (folds == fold for fold in np.unique(folds)):
            crossed[held] = self.risk(self.clinic.probabilities(self.clinic.adapt(ways.TUNED, rows[~held]), rows[held]))
        risk, before = self.risk(self.fitted(rows)[0]), self.risk(self.clinic.before()[0])
        blind = replace(own, classes=tuple(f"class {at}" for at in range(len(own.classes))))
        unnamed = [name for name, real in zip(blind.classes, own.classes, strict=True) if real in self.cancers]
        home = self.folder.held_out(Reading().class_map)
        thresholds = {
            "not adapted": (before, set_referral(home.labels, self.risk(home.probabilities), self.cancers, 0.95)),
            "adapted, for all cancers alone": (risk, set_referral(blind, crossed, unnamed, 0.95)),
            "adapted": (risk, set_referral(own, crossed, self.cancers, 0.95)),
        }
        return [{"arm": arm} | self.referred(rows, r, found.threshold) for arm, (r, found) in thresholds.items()]

    def choices(self, pool, count, rng):
        probabilities, mix = (each[pool] if each.ndim > 1 else each for each in self.clinic.before())
        even = probabilities / mix / (probabilities / mix).sum(axis=1, keepdims=True)
        spread = draw(pool, pool, probabilities.argmax(axis=1), self.risk(probabilities), count, rng.integers(2**31))[0]
        arms = {"random": pool[rng.permutation(len(pool))[:count]], "choose": pool[spread]}
        arms["twice as many, random"] = pool[rng.permutation(len(pool))[: 2 * count]]
        for arm, rows in arms.items():
            yield {"arm": arm} | self.learnt(rows, np.ones(len(rows)))
        for arm, scores in (("rare", (even / even.mean(axis=0)).sum(axis=1)), ("doubtful", 1.1 - even.max(axis=1))):
            chances, order = np.minimum(count * scores / scores.sum(), 1), rng.permutation(len(pool))
            reach = chances[order].cumsum() + rng.random()
            taken = order[np.floor(reach) > np.floor(reach - chances[order])]
            yield {"arm": arm} | self.learnt(pool[taken], 1 / chances[taken])

    def learnt(self, rows, weights):
        """The fit gets the prevalence that the weights give."""
        counts = np.bincount(self.labels.targets[rows], weights / weights.mean(), len(self.prevalence))
        with mock.patch.object(ways, "counted_mix", lambda _: counted_mix(counts)):
            probabilities, mix = self.fitted(rows)
        (rest, shares), own = self.others(rows), weights[self.cancer[rows]]
        targets, probabilities = self.labels.targets[rest], probabilities[rest]
        right = pd.Series((probabilities / mix).argmax(axis=1) == targets).groupby(targets).mean().mean()
        loss = -np.average(np.log(probabilities[np.arange(len(rest)), targets]), weights=shares)
        return {"balanced accuracy": right, "log loss": loss, "effective cancers": own.sum() ** 2 / max(own @ own, 1)}


def main(run, model="ham", only="", draws=20, labels=200, chosen=150, pool=1000):
    with notes.gathering(quiet=True):
        trial, rng = Trial(run, model, only), np.random.default_rng(0)
        if labels:
            found = pd.DataFrame(row for _ in range(draws) for row in trial.referrals(trial.sample(labels, rng)))
            found["both aims met"] = draws * ((found.cancers >= 0.95) & (found.melanomas >= 0.9))
            found["95% of cancers"] = draws * (found.cancers >= 0.95)
            print(found.groupby("arm", sort=False).mean().round(3).to_string(), flush=True)
        if chosen:
            found = pd.DataFrame(
                row for _ in range(draws) for row in trial.choices(trial.sample(pool, rng), chosen, rng)
            )
            arms = {
                arm: own.drop(columns="arm").reset_index(drop=True) for arm, own in found.groupby("arm", sort=False)
            }
            print(pd.DataFrame({arm: own.mean() for arm, own in arms.items()}).T.round(3).to_string())
            print("Standard error of the difference from random:")
            print(pd.DataFrame({arm: (own - arms["random"]).sem() for arm, own in arms.items()}).T.round(3).to_string())
