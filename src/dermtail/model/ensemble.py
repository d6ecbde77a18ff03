"""A model folder's networks as one module, in which each encoder runs once for all the heads on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from dermtail.data.images.inputs import IMAGE
from dermtail.errors import DermtailError
from dermtail.explain.ood import OodDetector
from dermtail.model.manifest import Layout, damaged, read_spec
from dermtail.networks.backbone import read_weights
from dermtail.networks.encoder import Encoder, Prepare
from dermtail.networks.factory import load_backbone
from dermtail.networks.head import Head
from dermtail.networks.network import Batch, Network
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import NetworkEntry

Encoded = Mapping[Encoder, Tensor]
"""Each encoder's ``[row, view, width]`` features."""


@dataclass(frozen=True)
class Member:
    """One network for each fold. ``ood_detector`` reads the features of the first."""

    networks: Sequence[Network]
    views: int
    ood_detector: OodDetector | None = None


class Ensemble(nn.Module):
    def __init__(self, members: Mapping[str, Member]) -> None:
        super().__init__()
        self.members, self.parts = members, nn.ModuleList()
        self.views: dict[Encoder, int] = {}
        for member in members.values():
            self.parts.extend(member.networks)
            if member.ood_detector:
                self.parts.append(member.ood_detector)
            for network in member.networks:
                for encoder in map(network.encoder, network.inputs):
                    self.views[encoder] = max(self.views.get(encoder, 0), member.views)
        self.eval()

    @property
    def warns(self) -> bool:
        return any(member.ood_detector for member in self.members.values())

    def encode(self, prepared: Mapping[Prepare, Tensor], runtime: Runtime, first_views: Encoded) -> Encoded:
        """``first_views`` has what is known already, such as from the pass that heat maps keep."""
        encoded = {}
        for encoder, views in self.views.items():
            parts = [first_views[encoder]] if encoder in first_views else []
            if len(parts) < views:
                parts.append(encoder.encode(prepared[encoder.prepare], range(len(parts), views), runtime))
            encoded[encoder] = torch.cat(parts, dim=1)
        return encoded

    def probabilities(self, encoded: Encoded) -> Tensor:
        """``[fold, case, member, class]``. Members with fewer folds repeat them, each equally often."""
        members = [
            [network.probabilities(inputs_of(network, encoded), member.views) for network in member.networks]
            for member in self.members.values()
        ]
        folds = range(math.lcm(*map(len, members)))
        return torch.stack([torch.stack([own[fold % len(own)] for own in members], dim=1) for fold in folds])

    def ood_scores(self, encoded: Encoded) -> Tensor | None:
        """Above 1 for an unfamiliar image; ``None`` if no member can tell."""
        for member in self.members.values():
            if member.ood_detector:
                first = member.networks[0]
                return member.ood_detector(first.features(inputs_of(first, encoded), 1)[:, 0])
        return None


def inputs_of(network: Network, encoded: Encoded) -> Batch:
    return {name: encoded[network.encoder(name)] for name in network.inputs}


def load_ensemble(root: Path, entries: Mapping[str, NetworkEntry], n_classes: int) -> Ensemble:
    """The first member that can tell an unfamiliar image does so for the model."""
    layout, members = Layout(root), {}
    encoders: dict[Path, Encoder] = {}
    judge = next((name for name, entry in entries.items() if entry.familiarity), None)

    def load_network(name: str, entry: NetworkEntry, fold: int) -> Network:
        folder = layout.backbone(entry.backbone) if entry.frozen else layout.fold(name, fold)
        if folder not in encoders:
            encoders[folder] = load_backbone(read_spec(root, entry.backbone), folder)
        head = Head(encoders[folder].width, entry.hidden, n_classes, kind=entry.output)
        head.load_state_dict(read_weights(layout.head(name, fold)))
        return Network({IMAGE: encoders[folder]}, head)

    try:
        # Building a network draws its initial weights, which must not disturb the caller's random state.
        with torch.random.fork_rng([]):
            for name, entry in entries.items():
                networks = [load_network(name, entry, fold) for fold in range(entry.folds)]
                detector = OodDetector(read_weights(layout.ood_detector(name))) if name == judge else None
                members[name] = Member(networks, entry.views, detector)
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError, DermtailError) as error:
        raise damaged(root, error) from error
    return Ensemble(members)
