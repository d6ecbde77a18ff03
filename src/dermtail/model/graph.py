"""A whole model as one torch module, from framed pixels to decisions, for export.

It restates the colour correction, the fusion and the decision, which are otherwise NumPy's, in ONNX's operations.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.data.images.preprocessing import POWERS, Colour, Preprocessing
from dermtail.fusion.calibration import FLOOR
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.pooling import Pooling
from dermtail.fusion.rules import Fusion
from dermtail.model.ensemble import Ensemble
from dermtail.networks.encoder import Prepare
from dermtail.networks.runtime import PLAIN_CPU


class Graph(nn.Module):
    """Takes ``[batch, size, size, 3]`` bytes for each of its ``frames``, and gives each of its ``outputs``."""

    def __init__(self, ensemble: Ensemble, fusion: Fusion, rule: DecisionRule) -> None:
        super().__init__()
        self.ensemble, self.rule, self._fusion = ensemble, rule, fusion
        ways = dict.fromkeys(encoder.prepare for encoder in ensemble.views)
        self._ways = [way for way in ways if isinstance(way, Preprocessing)]
        self.frames = list(dict.fromkeys((way.size, way.framing) for way in self._ways))
        self.outputs = ["probabilities", "expected_costs", "decision"]
        if ensemble.warns:
            self.outputs.append("unfamiliar")

    def forward(self, pixels: list[Tensor]) -> tuple[Tensor, ...]:
        framed = dict(zip(self.frames, pixels, strict=True))
        prepared: dict[Prepare, Tensor] = {
            way: corrected(framed[way.size, way.framing], way.colour) for way in self._ways
        }
        encoded = self.ensemble.encode(prepared, PLAIN_CPU, {})
        probabilities, expected = decided(self.ensemble.probabilities(encoded), self._fusion, self.rule)
        outputs = [probabilities, expected, expected.argmin(dim=1)]
        if (ood_scores := self.ensemble.ood_scores(encoded)) is not None:
            outputs.append(ood_scores > 1)
        return tuple(outputs)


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
