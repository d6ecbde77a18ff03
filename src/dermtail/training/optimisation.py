"""The optimiser and the learning rate's schedule."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from dermtail.networks.encoder import Encoder
from dermtail.networks.network import Network
from dermtail.training.settings import MemberSettings

_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(torch.optim.Adam, eps=1e-7),
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def make_optimizer(network: Network, member: MemberSettings, steps_per_epoch: int) -> LambdaLR:
    """The schedule, which holds the optimiser. Biases and norms get no weight decay."""
    parts = [(list(network.head.parameters()), 1.0)]
    for down, weights in enumerate(reversed(_by_block(network.encoder, member))):
        parts.append((weights, member.backbone_rate * member.layer_decay**down))
    groups = []
    for weights, factor in parts:
        trained = [weight for weight in weights if weight.requires_grad]
        matrices, others = [each for each in trained if each.ndim > 1], [each for each in trained if each.ndim <= 1]
        for chosen, decay in ((matrices, member.weight_decay), (others, 0.0)):
            if chosen:
                groups.append({"params": chosen, "lr": member.learning_rate * factor, "weight_decay": decay})
    # Fused SGD leaves its momentum uninitialised if float16's first step overflows, and on MPS the fused optimisers
    # of some versions of torch ignore the loss's scale.
    fused = member.optimizer != "sgd" and network.head.centre.device.type != "mps"
    optimizer = _OPTIMIZERS[member.optimizer](groups, fused=fused)
    return LambdaLR(optimizer, lambda step: learning_rate(member, step, steps_per_epoch) / member.learning_rate)


def restore_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Load a state that another kind of device may have written, with its own memory layout and choice of kernels."""
    groups = [group | {"fused": optimizer.defaults["fused"]} for group in state["param_groups"]]
    optimizer.load_state_dict(state | {"param_groups": groups})
    for weight, moments in optimizer.state.items():  # A fused step walks a weight and its moments in memory order.
        moments |= {name: torch.empty_like(weight).copy_(each) for name, each in moments.items() if name != "step"}


def _by_block(encoder: Encoder, member: MemberSettings) -> list[list[nn.Parameter]]:
    """The weights below the first block, and then each block's with whatever follows it."""
    blocks = set(encoder.blocks()) if member.layer_decay < 1 else set()
    parts: list[list[nn.Parameter]] = [[]]
    for module in encoder.modules():
        if module in blocks:
            parts.append([])
        parts[-1] += module.parameters(recurse=False)
    return parts


def learning_rate(member: MemberSettings, step: int, steps_per_epoch: int) -> float:
    """The head's learning rate at a step, counted from 0 over all the stages."""
    total = member.epochs * steps_per_epoch
    warmup = int(member.warmup * total)
    if member.schedule == "cyclic":
        height = 1 - abs(step / (member.half_cycle * steps_per_epoch) % 2 - 1)
    elif member.schedule == "cosine":
        height = (1 + math.cos(math.pi * max(step - warmup, 0) / (total - warmup))) / 2
    elif member.schedule == "step":
        height = 0.1 ** (step // (member.step_epochs * steps_per_epoch))
    else:
        height = 1
    rate = member.min_learning_rate + height * (member.learning_rate - member.min_learning_rate)
    return rate * min(1, (step + 1) / (warmup + 1))
