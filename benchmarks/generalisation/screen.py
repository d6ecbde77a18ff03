"""Which ingredients help a model at a clinic that it never saw, with each source left out in turn.

    DERMTAIL_DATA=FOLDER python benchmarks/generalisation/screen.py [ARM ...]

arms.toml defines the arms. Each one's rows in results.csv are replaced as it ends. Tokens are cached in SCREEN_CACHE.
"""

import sys
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from features import Encoder, cached, dice, pooled
from samples import CLASSES, samples
from sklearn.metrics import recall_score, roc_auc_score
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
MELANOMA = CLASSES.index("mel")


@dataclass(frozen=True)
class Arm:
    """The defaults are the control."""

    backbone: str = "small"
    size: int = 140
    colour: str = "gray-world"
    cut: str = "whole"
    pooling: str = "centre"
    blocks: tuple = (3, 6, 9, 12)
    summaries: tuple = (0, 1, 2, 3)
    train: tuple = ("ham",)
    views: tuple = (-1,)  # beside the plain one; see samples.view_of
    nevus_views: int | None = None  # nevi get only the first of those
    plain: float | None = 0.5  # the chance of drawing the plain view; "any" draws evenly from an image's views
    test_views: tuple = (0,)
    agreement: float = 0.0
    borrowed: float = 0.0
    shrink: float = 0.0
    hidden: int = 128
    dropout: float = 0.3
    input_dropout: float = 0.0
    steps: int = 300
    learning_rate: float = 1e-3
    seeds: int = 5

    @property
    def encoder(self):
        return Encoder(self.backbone, self.size, self.colour, self.cut)


def arm_named(name):
    arms = tomllib.loads((HERE / "arms.toml").read_text())

    def keys(name):
        own = dict(arms[name])
        return (keys(own.pop("like")) if "like" in own else {}) | own

    return Arm(**keys(name))


def targets_of(sample):
    return torch.tensor([CLASSES.index(label) for label in samples()[sample].label])


def features_of(arm, sample, views):
    """``[image, view, feature]``."""
    labels = samples()[sample].label.unique()
    rows = [torch.cat([pooled(arm.encoder, arm.pooling, sample, label, view) for label in labels]) for view in views]
    return torch.stack(rows, 1)[:, :, [block // 3 - 1 for block in arm.blocks]][:, :, :, arm.summaries].flatten(2)


def training_set(arm):
    """Features, targets, and for each image the log prevalences of its source, which adjust its logits."""
    features = torch.cat([features_of(arm, sample, (0, *arm.views)) for sample in arm.train])
    targets = [targets_of(sample) for sample in arm.train]
    priors = [(each.bincount(minlength=7) / len(each) + 1e-12).log().expand(len(each), -1) for each in targets]
    return features, torch.cat(targets), torch.cat(priors)


def standardiser(arm, features):
    """Standardisation. With ``shrink``, the 256 directions in which an image's views differ most are scaled down."""
    mean, deviation = features.mean((0, 1)), features.std((0, 1)) + 1e-6
    if not arm.shrink:
        return lambda rows: (rows - mean) / deviation
    changes = ((features - features.mean(1, keepdim=True)) / deviation).flatten(0, 1)
    torch.manual_seed(0)
    _, sizes, axes = torch.svd_lowrank(changes, 256)
    lost = 1 - (1 + arm.shrink * sizes.square() / len(changes)).rsqrt()
    return lambda rows: (scaled := (rows - mean) / deviation) - (scaled @ axes * lost) @ axes.T


def draw_views(arm, targets):
    counts = torch.where(targets == CLASSES.index("nv"), arm.nevus_views or len(arm.views), len(arm.views))
    plain = 1 / (1 + counts) if arm.plain == "any" else arm.plain
    return (1 + torch.rand(len(targets)) * counts).long() * (torch.rand(len(targets)) >= plain)


def loss_of(arm, logits, targets, priors):
    """Logit-adjusted cross-entropy, and the symmetric KL divergence between views, from ``[view, image, class]``."""
    loss = sum(functional.cross_entropy(each + priors, targets) for each in logits) / len(logits)
    first, second = logits.log_softmax(2)[[0, -1]]
    return loss + arm.agreement * ((first.exp() - second.exp()) * (first - second)).sum(1).mean() / 2


def fit_head(arm, features, targets, priors, seed):
    torch.manual_seed(seed)
    layers = nn.Linear(features.shape[2], arm.hidden), nn.GELU(), nn.Dropout(arm.dropout), nn.Linear(arm.hidden, 7)
    head = nn.Sequential(*layers)
    optimiser = torch.optim.AdamW(head.parameters(), arm.learning_rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, arm.steps)

    def view(rows):
        inputs = features[rows, draw_views(arm, targets[rows])]
        if arm.borrowed:  # Add the change that augmentation made to some other image.
            others = torch.randint(len(features), rows.shape)
            first, second = (features[others, draw_views(arm, targets[others])] for _ in range(2))
            inputs += arm.borrowed * (first - second)
        return inputs * functional.dropout(torch.ones(inputs.shape[1]), arm.input_dropout)

    for _ in range(arm.steps):
        rows = torch.randint(len(features), (128,))
        logits = torch.stack([head(view(rows)) for _ in range(2 if arm.agreement else 1)])
        optimiser.zero_grad()
        loss_of(arm, logits, targets[rows], priors[rows]).backward()
        optimiser.step()
        schedule.step()
    return head.eval().requires_grad_(False)


def predict(arm, tested):
    """``[seed, image, class]`` probabilities for the tested samples, one after the other."""
    features, targets, priors = training_set(arm)
    standardise = standardiser(arm, features)
    features = standardise(features)
    inputs = standardise(torch.cat([features_of(arm, sample, arm.test_views) for sample in tested]))
    heads = (fit_head(arm, features, targets, priors, seed) for seed in range(arm.seeds))
    return torch.stack([head(inputs).softmax(2).mean(1) for head in heads])


def probabilities_of(name):
    arm = arm_named(name)
    tested = [sample for sample in ("ham-val", "milk", "older") if sample not in arm.train]
    probabilities = cached(f"probabilities/{name}", lambda: predict(arm, tested))
    return dict(zip(tested, probabilities.split([len(samples()[sample]) for sample in tested], 1), strict=True))


def scores(probabilities, targets):
    """Over the classes that the sample has. The predicted class is always the likeliest of all seven."""
    present, predicted = targets.unique().tolist(), probabilities.argmax(1)
    aurocs = {label: roc_auc_score(targets == label, probabilities[:, label]) for label in present}
    return {
        "balanced_accuracy": recall_score(targets, predicted, labels=present, average="macro"),
        "macro_auroc": sum(aurocs.values()) / len(aurocs),
        "melanoma_auroc": aurocs[MELANOMA],
        "melanomas_found": float((predicted[targets == MELANOMA] == MELANOMA).float().mean()),
    }


def run(name):
    """Each figure is of the seeds' mean probabilities; ``_sd`` is its standard deviation among single seeds."""
    start, arm, rows = time.process_time(), arm_named(name), []
    for sample, probabilities in probabilities_of(name).items():
        targets = targets_of(sample)
        deviations = pd.DataFrame([scores(each, targets) for each in probabilities]).std().add_suffix("_sd")
        rows.append({"arm": name, "tested": sample, **scores(probabilities.mean(0), targets), **deviations})
    if arm.pooling != "centre" and arm.cut == "whole":
        rows[0]["dice"] = dice(arm.encoder, arm.pooling)
    rows[0]["cpu_seconds"] = round(time.process_time() - start)
    return pd.DataFrame(rows).round(4)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    results = HERE / "results.csv"
    for name in sys.argv[1:] or tomllib.loads((HERE / "arms.toml").read_text()):
        rows = run(name)
        print(rows.to_string(index=False), flush=True)
        earlier = [pd.read_csv(results).query("arm != @name")] if results.exists() else []
        pd.concat([*earlier, rows]).to_csv(results, index=False)
