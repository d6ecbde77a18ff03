"""The first paper's figures, drawn from a study's runs."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.manifold import TSNE

from dermtail.data.arrays import Floats
from dermtail.evaluation.scores import tier_of
from dermtail.losses import LcLoss, LfLoss
from dermtail.report import study_figures
from dermtail.studies.runs import RunResult, RunSpec

_MOST_POINTS = 2000


def class_tail(spec: RunSpec) -> str:
    counts = spec.split.counts("train")
    return study_figures.class_tail(spec.split.labels.classes, counts, [tier_of(n / counts.sum()) for n in counts])


def loss_curves(delta: float) -> str:
    p = torch.cat([torch.logspace(-10, -1, 500, dtype=torch.float64), torch.linspace(0.1, 0.999, 200)])
    logits, target = torch.stack([p, 1 - p], dim=1).log(), torch.zeros(len(p), dtype=torch.long)
    curves = {"cross-entropy": -p.log(), "Lf": LfLoss(reduction="none")(logits, target)}
    curves |= {f"Lc, δ = {each:g}": LcLoss(each, reduction="none")(logits, target) for each in (delta, 100)}
    return study_figures.loss_curves(p.numpy(), {name: curve.numpy() for name, curve in curves.items()})


def of_networks(specs: Sequence[RunSpec], runs: Sequence[RunResult]) -> dict[str, str]:
    """Each figure shows the methods that the paper shows or, if the study lacks them all, its first two."""
    split, pairs = specs[0].split, list(zip(specs, runs, strict=True))
    val, test = (split.labels.take(split.rows(part)) for part in ("val", "test"))
    firsts = {spec.arm.name: run for spec, run in pairs if spec.seed == 0}

    def shown(*names: str) -> dict[str, RunResult]:
        return {name: firsts[name] for name in [name for name in names if name in firsts] or list(firsts)[:2]}

    by_size = [at for at in np.argsort(split.counts("train"), kind="stable") if val.counts()[at]]
    ends = {val.classes[at]: val.targets == at for at in (by_size[-1], by_size[0])}
    points = np.random.default_rng(0).permutation(len(val))[:_MOST_POINTS]
    maps = {name: _embedded(run.features[points]) for name, run in shown("cross-entropy", "cost-sensitive").items()}
    main = next(iter(shown("lf-lc")))
    best = max((run for spec, run in pairs if spec.arm.name == main), key=lambda run: run.kept.balanced_accuracy)
    return {
        "features": study_figures.feature_maps(maps, val.take(points)),
        "confidence": study_figures.confidence(
            {n: r.confidence for n, r in shown("cross-entropy", "lf-lc").items()}, ends
        ),
        "roc": study_figures.roc_by_class(main, best.test, test),
        "learning": study_figures.learning(
            {n: (r.history, r.confidence) for n, r in shown("cost-sensitive", "lf-lc").items()}
        ),
    }


def _embedded(features: Floats) -> Floats:
    if not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    return np.asarray(
        TSNE(perplexity=min(30, len(features) / 3), init="random", random_state=0).fit_transform(features)
    )
