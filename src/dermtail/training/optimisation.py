"""The optimiser and the learning rate's schedule."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from dermtail.networks.backbone import Backbone
from dermtail.networks.top_blocks import TopBlocks
from dermtail.training.settings import MemberSettings

_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(torch.optim.Adam, eps=1e-7),
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def make_optimizer(network: nn.Sequential, member: MemberSettings, steps_per_epoch: int) -> LambdaLR:
    """The schedule, which holds the optimiser. ``network`` ends in its head; biases and norms get no weight decay."""
    parts = [(list(network[-1].parameters()), 1.0)]
    for down, weights in enumerate(reversed(_by_block(network[:-1], member))):
        parts.append((weights, member.backbone_rate * member.layer_decay**down))
    groups = [
        {"params": chosen, "lr": member.learning_rate * factor, "weight_decay": member.weight_decay * decayed}
        for weights, factor in parts
        for decayed in (True, False)
        if (chosen := [weight for weight in weights if weight.requires_grad and (weight.ndim > 1) == decayed])
    ]
    optimizer = _OPTIMIZERS[member.optimizer](groups, fused=True)
    return LambdaLR(optimizer, lambda step: learning_rate(member, step, steps_per_epoch) / member.learning_rate)


def _by_block(body: nn.Module, member: MemberSettings) -> list[list[nn.Parameter]]:
    """The weights below the first block, and then each block's with whatever follows it."""
    cut = (Backbone, TopBlocks) if member.layer_decay < 1 else ()
    blocks = {block for part in body.children() if isinstance(part, cut) for block in part.blocks()}
    parts: list[list[nn.Parameter]] = [[]]
    for module in body.modules():
        parts += [[]] * (module in blocks)
        parts[-1] += module.parameters(recurse=False)
    return parts


def learning_rate(member: MemberSettings, step: int, steps_per_epoch: int) -> float:
    """The head's rate at a step, counted from 0 over all the stages."""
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
