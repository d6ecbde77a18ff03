"""A whole model as one torch module, from framed pixels to decisions, for export.

It restates the colour correction and the fusion, which are otherwise NumPy's, in operations that ONNX has.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.data.images.preprocessing import POWERS, Colour, Framing
from dermtail.fusion.calibration import FLOOR
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.pooling import Pooling
from dermtail.fusion.rules import Fusion
from dermtail.model.networks import Trunk
from dermtail.networks.head import mean_probabilities
from dermtail.networks.views import view

Frame = tuple[int, Framing]


class Graph(nn.Module):
    """Takes ``[batch, size, size, 3]`` bytes for each of its ``frames``, and gives each of its ``outputs``."""

    def __init__(self, trunks: Sequence[Trunk], members: Sequence[str], fusion: Fusion, rule: DecisionRule) -> None:
        super().__init__()
        self._trunks, self._members, self._fusion, self._rule = trunks, members, fusion, rule
        self.parts = nn.ModuleList(module for trunk in trunks for module in trunk.modules())
        self.frames = list(dict.fromkeys(map(_frame, trunks)))
        self.outputs = ["probabilities", "expected_costs", "decision"]
        self.outputs += ["unfamiliar"] * any(trunk.ood_detector for trunk in trunks)

    def forward(self, pixels: list[Tensor]) -> tuple[Tensor, ...]:
        found, unfamiliar = defaultdict(list), []
        for trunk in self._trunks:
            framed = pixels[self.frames.index(_frame(trunk))]
            images = corrected(framed, trunk.backbone.spec.preprocessing.colour).permute(0, 3, 1, 2)
            views = torch.stack([view(images, number) for number in range(trunk.views)], dim=1)
            features = trunk.backbone(views.flatten(0, 1)).reshape(-1, trunk.views, trunk.backbone.width)
            for branch in trunk.branches:
                found[branch.member].append(mean_probabilities(branch.head(features[:, : branch.views])))
            if trunk.ood_detector:
                unfamiliar.append(trunk.ood_detector(features[:, 0]) > 1)
        members = [found[name] for name in self._members]
        folds = range(math.lcm(*map(len, members)))
        stacked = torch.stack([torch.stack([own[fold % len(own)] for own in members], dim=1) for fold in folds])
        probabilities, expected = decided(stacked, self._fusion, self._rule)
        return probabilities, expected, expected.argmin(dim=1), *unfamiliar


def corrected(pixels: Tensor, colour: Colour) -> Tensor:
    """The light is found in float64, so that each pixel rounds as it did in training."""
    if colour == "none":
        return pixels.float()
    power = POWERS[colour]
    light = (pixels.double() ** power).mean((1, 2), keepdim=True)
    light = (light ** (1 / torch.tensor(power).double())).clamp(min=1e-6)
    gain = (light.square().mean(3, keepdim=True).sqrt() / light).float()
    return (pixels.float() * gain).clamp(max=255).round()


def decided(members: Tensor, fusion: Fusion, rule: DecisionRule) -> tuple[Tensor, Tensor]:
    """``[fold, image, member, class]`` to ``[image, class]`` probabilities and ``[image, choice]`` expected costs."""
    pooled, calibration = _normalised(_pooled(members, fusion.pooling)), fusion.calibration
    if calibration is None:
        return pooled.mean(dim=0), -pooled.mean(dim=0)
    logits = calibration.slope * pooled.clamp(min=FLOOR).log() + torch.tensor(calibration.offsets)
    probabilities = logits.softmax(dim=-1).mean(dim=0)
    if rule.prevalence is not None:
        probabilities = _normalised(probabilities * torch.tensor((rule.prevalence / calibration.prevalence).tolist()))
    return probabilities, probabilities @ torch.tensor(rule.matrix().tolist())


def _pooled(members: Tensor, pooling: Pooling) -> Tensor:
    weights = torch.tensor(pooling.weights)[:, None]
    if pooling.kind == "vote":
        return functional.one_hot(members.argmax(dim=-1), members.shape[-1]).float().sum(dim=-2)
    if pooling.kind == "geometric":
        return (weights * members.clamp(min=FLOOR).log()).sum(dim=-2).softmax(dim=-1)
    if pooling.kind == "active":
        top = members.amax(dim=-1, keepdim=True)
        above = top - top.amin(dim=-2, keepdim=True)
        spread = above.amax(dim=-2, keepdim=True)
        weights = weights + torch.where(spread > 0, above / spread, 1.0)
    if pooling.corrections is not None:
        members = _normalised(members.clamp(min=FLOOR) * torch.tensor(pooling.corrections))
    return (weights * members).sum(dim=-2)


def _normalised(scores: Tensor) -> Tensor:
    return scores / scores.sum(dim=-1, keepdim=True)


def _frame(trunk: Trunk) -> Frame:
    return trunk.backbone.spec.preprocessing.size, trunk.backbone.spec.preprocessing.framing
