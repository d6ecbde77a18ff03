"""A model's heads as one module, from the encoders' features to each member's probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.checksums import Stored, Verified
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.schema import IMAGE, METADATA
from dermtail.data.cases.table import CaseTable
from dermtail.data.kinds import PICTURES
from dermtail.errors import DermtailError, listing
from dermtail.explain.image_check import ImageCheck
from dermtail.extraction import Slot
from dermtail.files import size_of
from dermtail.model.layout import backbone_folder, fold_folder, member_folder
from dermtail.model.manifest import Manifest, read_spec, refusing_damage
from dermtail.networks.encoder import Encoder, GivenEmbeddings, Prepare
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import load_backbone
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.network import mean_by_case
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import HEAD_FILE, LORA_FILE, OOD_FILE, NetworkEntry
from dermtail.networks.tuning import merge_lora
from dermtail.networks.weights import stored_weights

Features = Mapping[str, Tensor]
"""Each encoder's ``[image, view, width]``, under the name of its folder."""
CaseFeatures = Mapping[tuple[str, str], Tensor]
"""``[case, view, width]``, for each encoder and each input that it reads."""
Membership = Mapping[str, Tensor]
"""For each modality, ``[case, image]``: true for the case's images of it. It is empty if each case is one image."""


@dataclass(frozen=True)
class Member:
    """A head for each fold, and the encoder that each reads. ``check`` reads the features of the first."""

    heads: Sequence[Head]
    encoders: Sequence[str]
    views: int
    input: str = IMAGE
    check: ImageCheck | None = None


class Ensemble(nn.Module):
    """``slots`` are the encoders of images, which an ``Extractor`` runs. Those of the metadata run here."""

    def __init__(
        self, members: Mapping[str, Member], slots: Mapping[str, Slot], coders: Mapping[str, MetadataEncoder]
    ) -> None:
        super().__init__()
        self.members, self.slots, self.coders = members, slots, coders
        self.readers = sorted({(key, member.input) for member in members.values() for key in member.encoders})
        self.checks = {each.input: (each.encoders[0], each.check) for each in members.values() if each.check}
        heads = [head for member in members.values() for head in member.heads]
        self.parts = nn.ModuleList([*heads, *coders.values(), *(check for _, check in self.checks.values())])
        self.eval()

    def reads(self, cases: CaseTable) -> dict[str, Bools]:
        """For each slot, the images of its modalities, and those whose modality is unstated."""
        return {
            key: np.any([cases.images_of(name) for own, name in self.readers if own == key], axis=0)
            | (cases.modalities < 0)
            for key in self.slots
        }

    def modalities(self, features: Features, names: Sequence[str]) -> Ints:
        """For each image, the position of the modality under whose training images its features are likeliest."""
        densities = [check.features.log_density(features[key][:, 0]) for key, check in (self.checks[n] for n in names)]
        return torch.stack(densities).argmax(dim=0).cpu().numpy()

    def by_case(self, features: Features, membership: Membership, metadata: Tensor | None) -> CaseFeatures:
        """A case has the mean of its images' features, or zeros."""
        found = {}
        for key, name in self.readers:
            if name == METADATA:
                found[key, name] = self.coders[key](metadata)[:, None]
            else:
                found[key, name] = mean_by_case(features[key], membership[name]) if membership else features[key]
        return found

    def probabilities(self, features: CaseFeatures) -> Tensor:
        """``[fold, case, member, class]``, which means nothing where a case lacks the member's input.

        Members with fewer folds repeat them, each equally often.
        """
        members = [
            [
                head.probabilities(features[key, each.input][:, : each.views])
                for head, key in zip(each.heads, each.encoders, strict=True)
            ]
            for each in self.members.values()
        ]
        folds = range(math.lcm(*map(len, members)))
        return torch.stack([torch.stack([own[fold % len(own)] for own in members], dim=1) for fold in folds])

    def ood_scores(
        self, prepared: Mapping[Prepare, Tensor], features: Features, membership: Membership
    ) -> Tensor | None:
        """For each image, above 1 if it is unlike those of its modality; ``None`` if no member can tell."""
        scores = []
        for name, (key, check) in self.checks.items():
            own = check(features[key][:, 0], prepared[self.slots[key].prepare])
            scores.append(own * membership[name].float().sum(dim=0) if membership else own)
        return torch.stack(scores).sum(dim=0) if scores else None


def membership_of(cases: CaseTable, runtime: Runtime) -> Membership:
    if cases.schema.is_plain:
        return {}
    own = np.arange(len(cases))[:, None] == cases.owners
    return {name: runtime.send(torch.from_numpy(own & cases.images_of(name))) for name in cases.schema.modalities}


def load_ensemble(files: Verified, manifest: Manifest, entries: Mapping[str, NetworkEntry] | None = None) -> Ensemble:
    """All the members, or only these ``entries``. No backbone is loaded yet."""
    members, slots, coders = {}, dict[str, Slot](), {}
    with refusing_damage(files):
        for name, entry in (manifest.members if entries is None else entries).items():
            folds = [fold_folder(name, number) for number in range(entry.folds)]
            heads, keys = [load_head(files / fold, entry, len(manifest.classes)) for fold in folds], []
            for fold, head in zip(folds, heads, strict=True):
                folder = backbone_folder(entry.backbone) if entry.frozen and entry.backbone else fold
                keys.append(key := folder.as_posix() if entry.kind.has_pixels else "embeddings")
                if entry.input == METADATA:
                    coders[key] = MetadataEncoder.load(files / folder)
                elif key not in slots or len(slots[key].views) < entry.views:
                    slots[key] = _slot(files, folder, entry, len(head.centre))
            check = ImageCheck.load(files / folds[0] / OOD_FILE) if name in manifest.checkers().values() else None
            members[name] = Member(heads, keys, entry.views, entry.input, check)
    return Ensemble(members, slots, coders)


def load_head(folder: Stored, entry: NetworkEntry, n_classes: int) -> Head:
    weights = stored_weights(folder / HEAD_FILE)
    with torch.random.fork_rng([]):  # Building draws initial weights, which must not disturb the caller's state.
        head = Head(len(weights["centre"]), entry.hidden, n_classes - entry.added, kind=entry.output)
    if entry.corrected:
        head.add_correction(n_classes)
    head.load_state_dict(weights)
    return head.eval()


def _slot(files: Verified, folder: Path, entry: NetworkEntry, width: int) -> Slot:
    if entry.backbone is None:
        return Slot.of(GivenEmbeddings(entry.kind), range(entry.views))
    spec = read_spec(files, entry.backbone)
    weights = backbone_folder(entry.backbone) if entry.lora else folder

    def load() -> Encoder:
        with refusing_damage(files), torch.random.fork_rng([]):
            backbone = load_backbone(spec, files / weights)
            if entry.lora:
                merge_lora(backbone, stored_weights(files / folder / LORA_FILE))
            if backbone.width != width:
                raise ValueError(f"{folder} gives {backbone.width} features, and its head takes {width}")
        return backbone

    return Slot(load, PICTURES, spec.preprocessing, width, range(entry.views), size_of(files.root / weights))


def refuse_if_not_numbers(members: Mapping[str, Floats], files: Verified, runtime: Runtime) -> None:
    if broken := [files / member_folder(name) for name, each in members.items() if not np.isfinite(each).all()]:
        remedy = "Its weights are damaged: copy the model again."
        if runtime.dtype != torch.float32:
            remedy = "Try --precision float32. If that fails too, its weights are damaged: copy the model again."
        raise DermtailError(f"The probabilities of {listing(broken)} are not numbers, so nothing is decided. {remedy}")
