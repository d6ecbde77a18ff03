"""A whole model as one torch module, from framed pixels to decisions, for export.

It restates the colour correction, the fusion and the decision, which are otherwise NumPy's, in ONNX's operations.
"""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.data.cases.coding import MetadataCoding
from dermtail.data.cases.schema import METADATA
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.labels.metadata import kind_of
from dermtail.fusion.calibration import FLOOR
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.pooling import Pooling
from dermtail.fusion.rules import Fusion
from dermtail.model.ensemble import Ensemble
from dermtail.model.manifest import Manifest
from dermtail.networks.augmentation import corrected
from dermtail.networks.encoder import Encoder, Prepare
from dermtail.networks.runtime import PLAIN_CPU

MODALITY = "modality"

NO_DECISION = -(2**31)
"""It is outside every list, where −1 would pick the last choice."""


class Graph(nn.Module):
    """Takes the tensors that ``inputs`` names, and gives each of its ``outputs``.

    First come ``[image, size, size, 3]`` bytes for each of its ``frames``. For a plain model each image is a case.
    Otherwise they are the images of one case, and its ``[image]`` modalities and ``[field]`` metadata may follow.
    """

    def __init__(self, ensemble: Ensemble, manifest: Manifest, rule: DecisionRule) -> None:
        super().__init__()
        self.ensemble, self.rule, self.schema, self._patterns = ensemble, rule, manifest.cases, manifest.all_patterns()
        self._guarded = rule.costs.guarded() & (rule.mix is not None)
        self.encoders = nn.ModuleList(slot.load() for slot in ensemble.slots.values())
        ways = dict.fromkeys(slot.prepare for slot in ensemble.slots.values())
        self._ways = [way for way in ways if isinstance(way, Preprocessing)]
        self.frames = list(dict.fromkeys((way.size, way.framing) for way in self._ways))
        self.inputs = ["pixels"] if len(self.frames) == 1 else [f"pixels_{size}_{way}" for size, way in self.frames]
        if self.schema.modality_column:
            self.inputs.append(MODALITY)
        if self.schema.metadata.fields:
            self.inputs.append(METADATA)
        self.outputs = ["probabilities", "expected_costs", "decision"]
        if ensemble.checks:
            self.outputs.append("unfamiliar")
        if rule.referral:
            self.outputs += ["risk", "refer"]

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        given, framed = dict(zip(self.inputs, tensors, strict=True)), dict(zip(self.frames, tensors, strict=False))
        prepared: dict[Prepare, Tensor] = {
            way: corrected(framed[way.size, way.framing], way.colour) for way in self._ways
        }
        membership, present, codes = {}, {}, None
        if not self.schema.is_plain:
            modalities = given.get(MODALITY, torch.zeros_like(tensors[0][:, 0, 0, 0], dtype=torch.long))
            membership = {name: (modalities == at)[None] for at, name in enumerate(self.schema.modalities)}
            present = {name: own.float().sum() for name, own in membership.items()}
        if METADATA in given:
            codes = _possible(given[METADATA], self.schema.metadata)[None]
            present[METADATA] = (~codes.isnan()).float().sum()
        encoded = {
            key: cast(Encoder, encoder).encode(prepared[slot.prepare], slot.views, PLAIN_CPU)
            for (key, slot), encoder in zip(self.ensemble.slots.items(), self.encoders, strict=True)
        }
        members = self.ensemble.probabilities(self.ensemble.by_case(encoded, membership, codes))
        is_broken = members.sum(dim=(0, 2, 3)).isnan()[:, None]  # A vote would hide it.
        probabilities, expected = (each.masked_fill(is_broken, torch.nan) for each in self._decided(members, present))
        allowed = expected
        for floor in self.rule.floors:
            reward = torch.tensor([floor.reward * (at == floor.choice) for at in range(expected.shape[1])])
            allowed = allowed - reward * probabilities[:, floor.target, None].clamp(min=1e-12)
        if self._guarded.any():
            cancer = torch.tensor(self._guarded.tolist())
            is_probable = (probabilities * cancer).sum(dim=1, keepdim=True) > 0.5
            allowed = allowed.masked_fill(is_probable & ~cancer, torch.inf)
        outputs = [
            probabilities,
            expected,
            allowed.argmin(dim=1).masked_fill(expected.sum(dim=1).isnan(), NO_DECISION),
        ]
        if (ood_scores := self.ensemble.ood_scores(prepared, encoded, membership)) is not None:
            outputs.append(ood_scores > 1)
        if referral := self.rule.referral:
            costs = self.rule.costs
            risk = (probabilities * torch.tensor([name in costs.cancers for name in costs.classes])).sum(dim=1)
            outputs += [risk, ~(risk < referral.threshold)]  # A risk that is not a number is referred.
        return tuple(outputs)

    def _decided(self, members: Tensor, present: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """By the first pattern whose inputs are all ``present``, where each has its count; NaN if there is none."""
        if not present:
            return decided(members, self._patterns[0].fusion, self.rule)
        probabilities = expected = torch.tensor(torch.nan)
        for pattern in reversed(self._patterns):
            fits = torch.stack([present[name] for name in pattern.inputs]).min() > 0
            own, own_costs = decided(members[:, :, list(pattern.members)], pattern.fusion, self.rule)
            probabilities, expected = torch.where(fits, own, probabilities), torch.where(fits, own_costs, expected)
        return probabilities, expected


def _possible(codes: Tensor, coding: MetadataCoding) -> Tensor:
    """The ``[field]`` codes, with NaN where the coding would have it: for a negative age, or no category's position."""
    possible = []
    for at, field in enumerate(coding.fields):
        if field.categories:
            possible.append((codes[at] == torch.arange(len(field.categories)).float()).float().sum() > 0)
        else:
            possible.append(codes[at] >= 0 if kind_of(field.column) == "age" else ~codes[at].isnan())
    return torch.where(torch.stack(possible), codes, torch.nan)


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
