"""A model folder's networks, read into memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError

from dermtail.errors import DermtailError
from dermtail.explain.ood import OodDetector
from dermtail.model.manifest import Layout, NetworkEntry, damaged, read_spec
from dermtail.networks.backbone import Backbone, read_weights
from dermtail.networks.factory import load_backbone
from dermtail.networks.head import Head


@dataclass(frozen=True)
class Branch:
    """A head, and its place among the members and the folds."""

    head: Head
    views: int
    member: str
    fold: int


@dataclass
class Trunk:
    """A backbone, which runs once for all the heads on it. At most one of a model's trunks has a ``familiarity``."""

    backbone: Backbone
    branches: list[Branch] = field(default_factory=list)
    ood_detector: OodDetector | None = None

    @property
    def views(self) -> int:
        return max(branch.views for branch in self.branches)

    def modules(self) -> list[torch.nn.Module]:
        return [self.backbone, *(branch.head for branch in self.branches), *filter(None, [self.ood_detector])]


def load_trunks(root: Path, members: Mapping[str, NetworkEntry], n_classes: int) -> list[Trunk]:
    """The first member that can tell an unfamiliar image does so for the model."""
    layout, trunks = Layout(root), dict[Path, Trunk]()
    judge = next((name for name, entry in members.items() if entry.familiarity), None)
    try:
        # Building a network draws its initial weights, which must not disturb the caller's random state.
        with torch.random.fork_rng([]):
            for name, entry in members.items():
                for fold in range(entry.folds):
                    folder = layout.backbone(entry.backbone) if entry.frozen else layout.fold(name, fold)
                    if folder not in trunks:
                        trunks[folder] = Trunk(load_backbone(read_spec(root, entry.backbone), folder))
                    head = Head(trunks[folder].backbone.width, entry.hidden, n_classes, kind=entry.output)
                    head.load_state_dict(read_weights(layout.head(name, fold)))
                    trunks[folder].branches.append(Branch(head.eval(), entry.views, name, fold))
                    if (name, fold) == (judge, 0):
                        trunks[folder].ood_detector = OodDetector(read_weights(layout.ood_detector(name)))
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError, DermtailError) as error:
        raise damaged(root, error) from error
    return list(trunks.values())
