"""Fine-tuning a part of a backbone: its top blocks, or low-rank changes (LoRA) to their matrices."""

import copy
import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone
from dermtail.networks.weights import Weights


class LowRank(nn.Module):
    """Adds ``up @ down`` to a matrix. It starts as no change."""

    def __init__(self, matrix: Tensor, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, matrix.shape[1]) / matrix.shape[1] ** 0.5)
        self.up = nn.Parameter(torch.zeros(matrix.shape[0], rank))
        self.key = _key(matrix)

    def forward(self, matrix: Tensor) -> Tensor:
        return matrix + self.up @ self.down


def tunable(backbone: Backbone, top_blocks: float, lora_rank: int, holds_statistics: bool = False) -> Backbone:
    """A copy to train. With no ``top_blocks`` all of it trains, and with no ``lora_rank`` its own weights do."""
    backbone = copy.deepcopy(backbone)
    modules = list(backbone.network.modules())
    if 0 < top_blocks < 1:
        top_blocks = int(top_blocks * len(backbone.blocks())) if backbone.depth else 0
    if top_blocks:
        blocks = backbone.blocks()
        if not 0 < len(blocks) - top_blocks < max(backbone.spec.layers, default=len(blocks)):
            raise DermtailError(
                f"{backbone.spec.name} has {len(blocks)} blocks, so top_blocks must be below that, and layers must "
                "name one of the top ones. Change either, or train it whole with --set top_blocks=0."
            )
        cut = modules.index(blocks[-int(top_blocks)])
        backbone.fixed, modules = tuple(modules[:cut]), modules[cut:]
    if holds_statistics or lora_rank:  # LoRA stores only its changes, so no running statistics may move.
        backbone.fixed += tuple(each for each in modules if hasattr(each, "running_mean"))
    for module in backbone.network.modules() if lora_rank else backbone.fixed:
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(False)
    if lora_rank:
        if not (layers := [each for each in modules if isinstance(each, nn.Linear)]):
            raise DermtailError(f"{backbone.spec.name} has no linear layers for LoRA. Use --set lora_rank=0.")
        kinds: dict[type, Any] = {}
        for layer in layers:
            own = type(layer)
            parametrize.register_parametrization(layer, "weight", LowRank(layer.weight, lora_rank))
            # torch gives each such layer a class of its own, so each block would be compiled anew.
            layer.__class__ = kinds.setdefault(own, type(layer))
            if own.forward is nn.Linear.forward:
                kinds[own].forward = _low_rank_forward
    return backbone


def _low_rank_forward(layer: Any, inputs: Tensor) -> Tensor:
    """What the changed matrix gives, without the cost of a gradient for all of it."""
    weight = layer.parametrizations.weight
    change = functional.linear(functional.linear(inputs, weight[0].down), weight[0].up)
    return functional.linear(inputs, weight.original, layer.bias) + change


def save_lora(backbone: nn.Module, file: Path) -> None:
    changes = (each for each in backbone.modules() if isinstance(each, LowRank))
    save_file({f"{own.key}.{name}": each.cpu() for own in changes for name, each in own.state_dict().items()}, file)


@torch.no_grad()
def merge_lora(backbone: Backbone, changes: Weights) -> None:
    """Add what ``save_lora`` wrote to the backbone that it was trained on."""
    matrices = {_key(each.weight): each.weight for each in backbone.modules() if isinstance(each, nn.Linear)}
    for key in {name.partition(".")[0] for name in changes}:
        matrices[key] += changes[f"{key}.up"] @ changes[f"{key}.down"]


def _key(matrix: Tensor) -> str:
    """A matrix is known by its content, since transformers renames weights between its versions."""
    return hashlib.sha256(matrix.detach().contiguous().numpy().data).hexdigest()[:16]
