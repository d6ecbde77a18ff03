"""Which of `quick`'s features carry over: heads on parts of them, at full size, with MILK10k and isic-older held out.

Each arm averages heads with logit adjustment, which train on four fifths of HAM10000. Its rows in heads.csv are
replaced. The arm `quick` of generalisation/recipes fills the same cache.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

import dermtail
from benchmarks.generalisation.recipes import scores, sources
from dermtail.feature_cache import cached_features, cached_views
from dermtail.networks.augmentation import AugmentedViews
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.progress import silent
from dermtail.training.feeds import CaseImages, augmentation_of
from dermtail.training.views import view_counts

ALL = slice(None)
# `blocks` counts the blocks 3, 6, 9 and 12 from 0, and `parts` the class token, the skin, the lesion and its spread.
ARMS = {
    "control": {},
    "no-block-3": {"blocks": [1, 2, 3]},
    "no-block-12": {"blocks": [0, 1, 2]},
    "blocks-9-12": {"blocks": [2, 3]},
    "no-skin": {"parts": [0, 2, 3]},
    "lesion-alone": {"parts": [2, 3]},
    "no-spread": {"parts": [0, 1, 2]},
    "linear": {"hidden": 0, "dropout": 0.0, "rate": 3e-4},
    "epochs-3": {"epochs": 3},
    "epochs-30": {"epochs": 30},
    "augmented-alone": {"plain": 0.0},
    "mixup": {"mixup": True, "epochs": 20},
    "no-follow-up": {"follow_up": False, "epochs": 20},
    "epochs-20": {"epochs": 20},
}
QUICK = {"arms": ("control",), "seeds": 1}


class Features:
    def __init__(self, run):
        plan = dermtail.plan(sources(run, None), hold_out=["milk", "older"], recipe="quick", settings=run.settings())
        member, images, hashes = (
            next(iter(plan.recipe.members.values())),
            plan.dataset.images,
            plan.dataset.fingerprints.hashes,
        )
        self.labels, self.fold, self.test = plan.dataset.labels, plan.folds[0], plan.split.rows("test")
        backbone, trained = create_backbone(member.backbone_request()), plan.split.rows("train", "val")
        counts = np.zeros(len(images), int)
        counts[trained] = view_counts(self.labels.targets[trained], member.augmented_views)
        (plain,) = cached_features(backbone, images, hashes, 1, PLAIN_CPU, silent)
        encoder = AugmentedViews(backbone, augmentation_of(member))
        views, owners = cached_views(encoder, images, hashes, counts, PLAIN_CPU, silent)
        self.plain, self.views = (torch.from_numpy(each.take(np.arange(len(each)))) for each in (plain, views))
        table = pd.read_csv(run.ham / "HAM10000_metadata.csv")
        self.followed = np.isin(self.labels.ids, "ham/" + table.image_id[table.get("dx_type", table.dx) == "follow_up"])
        self.view_of, self.blocks = CaseImages(owners, np.ones(len(owners), bool)), len(member.layers)

    def probabilities(
        self,
        seeds,
        blocks=ALL,
        parts=ALL,
        hidden=128,
        dropout=0.3,
        epochs=10,
        rate=1e-3,
        plain=1 / 3,
        mixup=False,
        follow_up=True,
    ):
        """For every image, under equal prevalences."""
        rows, n_classes = self.fold.train, len(self.labels.classes)
        rows = rows if follow_up else rows[~self.followed[rows]]
        own, views = (
            each.unflatten(1, (self.blocks, 4, -1))[:, blocks][:, :, parts].flatten(1)
            for each in (self.plain, self.views)
        )
        centre = own[rows].mean(0)
        scale = ((own[rows] - centre).square().mean(0) / 2 + (views - centre).square().mean(0) / 2).sqrt() + 1e-6
        targets, found = functional.one_hot(torch.from_numpy(self.labels.targets), n_classes).float(), []
        prior, size = targets[rows].mean(0).log(), min(256, len(rows))
        for seed in range(seeds):
            torch.manual_seed(seed)
            head, steps = Head(len(centre), hidden, n_classes, dropout), epochs * (len(rows) // size)
            head.centre, head.scale = centre, scale
            optimizer = torch.optim.AdamW(head.parameters(), rate, weight_decay=0.05, fused=True)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
            order = np.concatenate([rows[torch.randperm(len(rows))] for _ in range(epochs)])
            for batch in order[: steps * size].reshape(steps, size):
                inputs, wanted = (
                    own[batch].where(torch.rand(size, 1) < plain, views[self.view_of.random(batch)]),
                    targets[batch],
                )
                if mixup:
                    share = torch.distributions.Beta(0.4, 0.4).sample((size, 1))
                    inputs, wanted = (each.lerp(each.roll(1, 0), share) for each in (inputs, wanted))
                optimizer.zero_grad()
                functional.cross_entropy(head(inputs) + prior, wanted).backward()
                optimizer.step()
                schedule.step()
            found.append(head.eval()(own).detach().softmax(1))
        return torch.stack(found).mean(0).numpy()


def main(run, arms=tuple(ARMS), seeds=2):
    features, results = Features(run), (run.out if run.quick else Path(__file__).parent) / "heads.csv"
    for arm in arms:
        even = pd.DataFrame(features.probabilities(seeds, **ARMS[arm]), columns=features.labels.classes)
        table = even * features.labels.take(features.fold.train).counts()  # The AUROCs are for HAM10000's prevalence.
        table = table.div(table.sum(axis=1), axis=0)
        table = table.assign(
            decision=even.idxmax(axis=1), label=features.labels.names(), tested=features.labels.sources
        )
        scored = table.iloc[np.r_[features.fold.held_out, features.test]].groupby("tested")
        rows = pd.DataFrame({"arm": arm, "tested": source, **scores(own)} for source, own in scored).round(4)
        print(rows.round(3).to_string(index=False), flush=True)
        earlier = [pd.read_csv(results).query("arm != @arm")] if results.exists() else []
        pd.concat([*earlier, rows]).to_csv(results, index=False)
