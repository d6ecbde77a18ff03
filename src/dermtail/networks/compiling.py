"""Compiling a transformer by its blocks, which share one piece of compiled code however many there are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import nn

from dermtail.errors import DermtailError
from dermtail.networks.encoder import Encoder


def repeated_blocks(encoder: Encoder) -> Sequence[nn.Module]:
    """The encoder's blocks if they are all alike, and otherwise none."""
    with suppress(DermtailError):
        blocks = encoder.blocks()
        kinds = {(*map(type, each.modules()), *(weight.shape for weight in each.parameters())) for each in blocks}
        if len(kinds) == 1:
            return blocks
    return ()


@contextmanager
def compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Only inside, since each other mode or size of batch would be compiled too."""
    for block in blocks:
        vars(block)["forward"] = torch.compile(block.forward, dynamic=False)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward
