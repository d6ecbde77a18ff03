"""A model folder's networks as one module, in which each encoder runs once for all the heads on it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from dermtail.data.cases.schema import IMAGE
from dermtail.errors import DermtailError, UnavailableError, listing
from dermtail.explain.image_check import ImageCheck
from dermtail.model.manifest import Layout, damaged, judges_of, read_spec
from dermtail.networks.encoder import Encoder, GivenEmbeddings, Prepare
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import load_backbone
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.network import Network, mean_by_case
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import NetworkEntry
from dermtail.networks.weights import stored_weights

Encoded = Mapping[Encoder, Tensor]
"""Each encoder's ``[row, view, width]`` features."""

Membership = Mapping[str, Tensor]
"""For each modality, ``[case, image]``: true for the case's images of it. It is empty if each case is one image."""


@dataclass(frozen=True)
class Member:
    """One network for each fold. ``check`` reads the features of the first."""

    networks: Sequence[Network]
    views: int
    input: str = IMAGE
    check: ImageCheck | None = None


class Ensemble(nn.Module):
    """A batch has the images of all its cases in one run. ``Membership`` says whose they are."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        super().__init__()
        self.members, self.parts = members, nn.ModuleList()
        self.views: dict[Encoder, int] = {}
        self.inputs: dict[Encoder, set[str]] = defaultdict(set)
        for member in members.values():
            self.parts.extend(member.networks)
            if member.check:
                self.parts.append(member.check)
            for network in member.networks:
                self.views[network.encoder] = max(self.views.get(network.encoder, 0), member.views)
                self.inputs[network.encoder].add(member.input)
        self.eval()

    @property
    def warns(self) -> bool:
        return bool(self.checks())

    def checks(self) -> dict[str, tuple[Encoder, ImageCheck]]:
        """For each modality that has one: the encoder whose features are checked, and the check."""
        found = {}
        for member in self.members.values():
            if member.check:
                found[member.input] = member.networks[0].encoder, member.check
        return found

    def encode(
        self, prepared: Mapping[Prepare, Tensor], membership: Membership, runtime: Runtime, first_views: Encoded
    ) -> Encoded:
        """``first_views`` has what is known already, such as from the pass that heat maps keep."""
        encoded = {}
        for encoder, views in self.views.items():
            parts = [first_views[encoder]] if encoder in first_views else []
            if len(parts) < views:
                read = [membership[name].any(dim=0) for name in self.inputs[encoder] if name in membership]
                parts.append(_encoded(encoder, prepared[encoder.prepare], read, range(len(parts), views), runtime))
            encoded[encoder] = torch.cat(parts, dim=1)
        return encoded

    def probabilities(self, encoded: Encoded, membership: Membership) -> Tensor:
        """``[fold, case, member, class]``, which means nothing where a case lacks the member's input.

        Members with fewer folds repeat them, each equally often.
        """
        by_case = {
            (encoder, name): mean_by_case(features, membership[name]) if name in membership else features
            for encoder, features in encoded.items()
            for name in sorted(self.inputs[encoder])
        }
        members = [
            [
                network.head.probabilities(by_case[network.encoder, each.input][:, : each.views])
                for network in each.networks
            ]
            for each in self.members.values()
        ]
        folds = range(math.lcm(*map(len, members)))
        return torch.stack([torch.stack([own[fold % len(own)] for own in members], dim=1) for fold in folds])

    def ood_scores(self, prepared: Mapping[Prepare, Tensor], encoded: Encoded, membership: Membership) -> Tensor | None:
        """For each image, above 1 if it is unlike those of its modality; ``None`` if no member can tell."""
        scores = []
        for name, (encoder, check) in self.checks().items():
            own = check(encoded[encoder][:, 0], prepared[encoder.prepare])
            scores.append(own * membership[name].float().sum(dim=0) if name in membership else own)
        return torch.stack(scores).sum(dim=0) if scores else None


def _encoded(encoder: Encoder, prepared: Tensor, read: Sequence[Tensor], views: range, runtime: Runtime) -> Tensor:
    """Zeros for the images that none of the masks in ``read`` marks. An exported graph can't skip them."""
    if not read or torch.compiler.is_exporting():
        return encoder.encode(prepared, views, runtime)
    needed = torch.stack(list(read)).any(dim=0)
    features = torch.zeros(len(prepared), len(views), encoder.width, device=prepared.device)
    if needed.any():
        features[needed] = encoder.encode(prepared[needed], views, runtime)
    return features


def load_ensemble(root: Path, entries: Mapping[str, NetworkEntry], n_classes: int) -> Ensemble:
    layout, members = Layout(root), {}
    encoders: dict[Path, Encoder] = {}
    judges = judges_of(entries)

    def load_network(name: str, entry: NetworkEntry, fold: int) -> Network:
        folder = layout.backbone(entry.backbone) if entry.frozen and entry.backbone else layout.fold(name, fold)
        if entry.embedding_width:
            folder = root
            encoders.setdefault(folder, GivenEmbeddings(entry.embedding_width))
        elif entry.backbone is None:
            encoders[folder] = MetadataEncoder.load(folder)
        elif folder not in encoders:
            encoders[folder] = load_backbone(read_spec(root, entry.backbone), folder)
        head = Head(encoders[folder].width, entry.hidden, n_classes - entry.added, kind=entry.output)
        if entry.corrected:
            head.add_correction(n_classes)
        head.load_state_dict(stored_weights(layout.head(name, fold)))
        return Network(encoders[folder], head)

    try:
        # Building a network draws its initial weights, which must not disturb the caller's random state.
        with torch.random.fork_rng([]):
            for name, entry in entries.items():
                networks = [load_network(name, entry, fold) for fold in range(entry.folds)]
                check = ImageCheck.load(layout.image_check(name)) if name in judges.values() else None
                members[name] = Member(networks, entry.views, entry.input, check)
    except UnavailableError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError, DermtailError) as error:
        raise damaged(root, error) from error
    return Ensemble(members)


def not_numbers(root: Path, members: Sequence[str], runtime: Runtime) -> DermtailError:
    remedy = "Its weights are damaged: copy the model again."
    if runtime.dtype != torch.float32:
        remedy = "Try --precision float32. If that fails too, its weights are damaged: copy the model again."
    places = listing(Layout(root).member(name) for name in members)
    return DermtailError(f"The probabilities of {places} are not numbers, so nothing is decided. {remedy}")
