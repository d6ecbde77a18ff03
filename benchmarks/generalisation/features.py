"""A backbone's tokens, cached on disk; the probe that finds the lesion in them; and their pooling."""

import math
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from samples import correct, read, read_mask, resample, samples, view_of
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms
from transformers import AutoModel

IMAGENET, HALVES = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), ([0.5], [0.5])
BACKBONES = {
    "small": ("facebook/dinov2-small", IMAGENET),
    "base": ("facebook/dinov2-base", IMAGENET),
    "siglip": ("google/siglip-base-patch16-224", HALVES),
    "vit": ("google/vit-base-patch16-224", HALVES),
}


@dataclass(frozen=True)
class Encoder:
    backbone: str = "small"
    size: int = 140
    colour: str = "gray-world"
    cut: str = "whole"

    def __str__(self):
        return f"{self.backbone}-{self.size}-{self.colour}-{self.cut}"


def cached(name, compute):
    path = Path(os.environ.get("SCREEN_CACHE", "cache"), f"{name}.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path.with_suffix(".part.npy"), compute().numpy())
        path.with_suffix(".part.npy").rename(path)
    return torch.from_numpy(np.load(path, mmap_mode="c"))


@cache
def network(backbone):
    model = AutoModel.from_pretrained(BACKBONES[backbone][0]).eval()
    return getattr(model, "vision_model", model)


def files_of(sample, label):
    return list(samples()[sample].query("label == @label").file)


@torch.no_grad()
def encode(encoder, images):
    """``[image, block, token, channel]`` of blocks 3, 6, 9 and 12. The mean stands in for a missing class token."""
    images = torch.stack([correct(image, encoder.colour) for image in images])
    images = transforms.resize(images, encoder.size, transforms.InterpolationMode.BICUBIC).clamp(0, 1)
    images = transforms.normalize(images, *BACKBONES[encoder.backbone][1])
    output = network(encoder.backbone)(images, output_hidden_states=True, interpolate_pos_encoding=True)
    states = torch.stack(output.hidden_states[3::3], 1)
    if encoder.backbone == "siglip":
        states = torch.cat([states.mean(2, keepdim=True), states], 2)
    return states.half()


def tokens(encoder, sample, label, view):
    def compute():
        files = files_of(sample, label)
        images = [read(file) for file in files]
        if encoder.cut == "lesion":
            whole = replace(encoder, cut="whole")
            images = list(map(cut, images, find(probe(whole, "masks"), tokens(whole, sample, label, 0))))
        views = [view_of(image, file, view) for image, file in zip(images, files, strict=True)]
        return torch.cat([encode(encoder, views[start : start + 8]) for start in range(0, len(views), 8)])

    return cached(f"{encoder}/{sample}-{label}-{view}", compute)


def cut(image, lesion):
    """The square about the lesion's centroid whose side is 1.5 of its diameters, and at least 0.4 of the image's."""
    side = math.isqrt(len(lesion))
    weights, places = (lesion.view(side, side) > 0.5) + 1e-4, (torch.arange(side) + 0.5) * 2 / side - 1
    scale = float((1.5 * (4 * weights.mean() / math.pi).sqrt()).clamp(0.4, 1))
    x, y = (float((weights.sum(axis) @ places / weights.sum()).clamp(scale - 1, 1 - scale)) for axis in (0, 1))
    return resample(image, [[scale, 0, x], [0, scale, y]])


def patches(states):
    """``[image, patch, channel]``: what the probe reads, which is blocks 6, 9 and 12."""
    return states[:, 1:, 1:].transpose(1, 2).flatten(2).float()


def find(weights, states):
    """``[image, patch]``: the probability of lesion."""
    return (patches(states) @ weights[:-1] + weights[-1]).sigmoid()


def on_grid(masks, side):
    return functional.adaptive_avg_pool2d(torch.stack(masks), side).flatten(1)


def fit_probe(inputs, targets):
    """A logistic regression on at most 16,000 patches, as weights on raw tokens and then a bias."""
    rows = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))[:16000]
    inputs, targets = inputs[rows], targets[rows]
    mean, deviation = inputs.mean(0), inputs.std(0)
    fit = LogisticRegression(C=0.003, tol=1e-3).fit(((inputs - mean) / deviation).numpy(), targets.numpy())
    weights = torch.tensor(fit.coef_[0]).float() / deviation
    return torch.cat([weights, float(fit.intercept_[0]) - (weights @ mean)[None]])


def own_answers(states, rounds):
    """``[image, patch]``, from a probe fitted to the centre against the border, and then to its own surest answers."""
    inputs, side = patches(states), math.isqrt(states.shape[2] - 1)
    places = (torch.arange(side) + 0.5) * 2 / side - 1
    radius = (places[:, None].square() + places.square()).sqrt().flatten().expand(len(states), -1)
    lesion, known = radius < 0.35, (radius < 0.35) | (radius > 1)
    for _ in range(1 + rounds):
        answers = find(fit_probe(inputs[known], lesion[known]), states)
        lesion, known = answers > 0.5, (answers - 0.5).abs() > 0.3
    return answers


def probe(encoder, kind):
    """Fitted to 46 training images of each class of HAM10000, plain and in one augmented view.

    ``masks`` learns from their masks, and ``masks-plain`` from the plain view alone. ``own-N`` learns from the answers
    of ``own_answers`` after N rounds, which are warped with the image for the augmented view.
    """

    def compute():
        labels, views = samples()["ham"].label.unique(), [0] if kind == "masks-plain" else [0, 1]
        files = [file for label in labels for file in files_of("ham", label)[:46]]
        states = [torch.cat([tokens(encoder, "ham", label, view)[:46] for label in labels]) for view in views]
        side = math.isqrt(states[0].shape[2] - 1)
        if kind.startswith("own"):
            answers = own_answers(states[0], int(kind.removeprefix("own-")))
            masks = transforms.resize(answers.view(-1, 1, side, side), 224)
        else:
            masks = [read_mask(file) for file in files]
        warped = [view_of(mask, file, view) for view in views for mask, file in zip(masks, files, strict=True)]
        return fit_probe(patches(torch.cat(states)).flatten(0, 1), on_grid(warped, side).flatten() > 0.5)

    return cached(f"{encoder}/probe-{kind}", compute)


def dice(encoder, kind):
    """The mean over HAM10000's validation sample, on the grid of patches."""

    def compute():
        table = samples()["ham-val"]
        states = torch.cat([tokens(encoder, "ham-val", label, 0) for label in table.label.unique()])
        found = find(probe(encoder, kind), states) > 0.5
        truth = on_grid([read_mask(file) for file in table.file], math.isqrt(found.shape[1])) > 0.5
        return 2 * (found & truth).sum(1) / (found.sum(1) + truth.sum(1)).clamp(min=1)

    return float(cached(f"{encoder}/dice-{kind}", compute).mean())


def pool(states, lesion=None):
    """``[image, block, summary, channel]``: the class token, and three summaries of the patches.

    Without ``lesion`` they are the mean, the mean of the middle half, and the standard deviation. With it they are the
    mean outside the lesion, the mean inside it, and the standard deviation inside it.
    """
    token, grid = states[:, :, 0].float(), states[:, :, 1:].float()

    def mean(values, weights):
        return torch.einsum("ibpc,ip->ibc", values, weights / weights.sum(1, keepdim=True))

    if lesion is None:
        side = math.isqrt(grid.shape[2])
        middle = functional.pad(torch.ones(2 * [side - side // 4 * 2]), 4 * [side // 4]).view(1, -1)
        outside = varying = torch.ones(grid.shape[::2])
        inside = middle * outside
    else:
        outside, inside, varying = 1.001 - lesion, lesion + 0.001, lesion + 0.001
    deviation = mean((grid - mean(grid, varying)[:, :, None]).square(), varying).clamp(min=1e-12).sqrt()
    return torch.stack([token, mean(grid, outside), mean(grid, inside), deviation], 2)


def pooled(encoder, pooling, sample, label, view):
    def compute():
        weights = None if pooling == "centre" else probe(replace(encoder, cut="whole"), pooling)
        batches = tokens(encoder, sample, label, view).split(8)
        return torch.cat([pool(batch, None if weights is None else find(weights, batch)) for batch in batches])

    return cached(f"{encoder}/{pooling}/{sample}-{label}-{view}", compute)
