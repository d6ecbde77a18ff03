"""An encoder from pixels to features, whichever library built it."""

import copy
import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import DermtailError
from dermtail.networks.encoder import ImageEncoder
from dermtail.networks.spec import BackboneSpec, Origin

Readout = Callable[[list[Tensor]], Tensor]


class Backbone(ImageEncoder):
    """Maps ``[batch, 3, size, size]`` pixels, from 0 to 255, to ``[batch, width]`` features.

    Without ``has_grid``, the features have no places in the image, and so no heat maps. ``origin`` is unknown in a
    backbone that was loaded from a model folder. The ``fixed`` modules run in training as they do in prediction.
    """

    mean: Tensor
    std: Tensor
    has_grid = True
    origin: Origin | None = None
    fixed: tuple[nn.Module, ...] = ()

    def __init__(self, spec: BackboneSpec, network: Any) -> None:
        super().__init__()
        self.spec, self.network = spec, network
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(-1, 1, 1), persistent=False)
        self.eval()
        self.width = self._width()

    def _width(self) -> int:
        return int(self.probe().shape[1])

    @torch.no_grad()
    def probe(self) -> Tensor:
        """``[1, width]``: the features of one fixed pattern, while the backbone is on the CPU."""
        size = self.spec.preprocessing.size
        features: Tensor = self(127.5 + 127.5 * torch.arange(3.0 * size * size).mul(0.7).sin().view(1, 3, size, size))
        return features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.fixed:
            module.training = False
        return self

    def reading(self, **changes: Any) -> "Backbone":
        """The same network, read under a changed spec."""
        other = copy.copy(self)
        vars(other).pop("digest", None)
        other.spec = replace(self.spec, **changes)
        other.width = other._width()
        return other

    @property
    def depth(self) -> int:
        """How many blocks ``layers`` can name."""
        return 0

    @property
    def prepare(self) -> Preprocessing:
        return self.spec.preprocessing

    def forward(self, pixels: Tensor) -> Tensor:
        return self.features(self.normalised(pixels))

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def features(self, images: Tensor) -> Tensor:
        """The features of normalised images."""
        states, readout = self.states(images)
        return readout(states)

    def lesion(self, states: Sequence[Tensor]) -> Tensor | None:
        """``[batch, height, width]``: each place's chance of being lesion, with no gradient, given a probe."""
        if (probe := self.spec.lesion_probe) is None:
            return None
        tokens = [states[self.spec.layers.index(layer)].detach().float() for layer in probe.layers]
        parts = [(each * own).sum(dim=2) for each, own in zip(tokens, tokens[0].new_tensor(probe.weights), strict=True)]
        side = math.isqrt(tokens[0].shape[1])
        return (torch.stack(parts).sum(dim=0)[:, -(side**2) :] + probe.bias).sigmoid().unflatten(1, (side, side))

    def summarise(self, grid: Tensor, class_token: Tensor | None = None, lesion: Tensor | None = None) -> Tensor:
        """One vector from a block's ``[batch, height, width, channel]`` output.

        ``mean`` is over the whole grid and ``centre`` over its middle half each way, where the lesion usually lies;
        ``spread`` is the standard deviation over the grid. The others weight each place by its chance of being
        ``lesion`` or, for ``skin``, of not being so.
        """
        grid, margin = grid.float(), grid.shape[1] // 4
        mean = grid.mean((1, 2))

        def over(values: Tensor, inside: bool) -> Tensor:
            assert lesion is not None
            weights = (lesion if inside else 1 - lesion)[..., None] + 1e-3  # An image may be all lesion, or have none.
            return (values * weights).sum((1, 2)) / weights.sum((1, 2))

        def root(variance: Tensor) -> Tensor:
            """The floor keeps the gradient finite. It is no sum, since ONNX's optimiser drops so small a term."""
            return variance.clamp(min=1e-12).sqrt()

        summaries = {
            "mean": lambda: mean,
            "centre": lambda: grid[:, margin : -margin or None, margin : -margin or None].mean((1, 2)),
            "spread": lambda: root((grid - mean[:, None, None]).square().mean((1, 2))),
            "skin": lambda: over(grid, False),
            "lesion": lambda: over(grid, True),
            "lesion-spread": lambda: root(over((grid - over(grid, True)[:, None, None]).square(), True)),
        }
        parts = [summaries[name]() for name in self.spec.summaries]
        return torch.cat(parts if class_token is None else [class_token, *parts], dim=1)

    def summarise_block(self, state: Tensor) -> Tensor:
        """From such a grid, or from ``[batch, token, channel]``, in which any class or register tokens come first."""
        if state.ndim == 4:
            return self.summarise(state)
        side = math.isqrt(state.shape[1])
        grid = state[:, -(side**2) :].unflatten(1, (side, side))
        return self.summarise(grid, state[:, 0] if state.shape[1] > side**2 else None)

    def enable_checkpointing(self) -> None:
        """Have the blocks keep only their inputs, and run again for the gradient.

        This serves the networks for which timm and transformers have no checkpointing of their own, such as NASNet.
        """
        for block in _blocks_within(self.network, len(list(self.network.modules())) / 8):
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def construction(self) -> str:
        """Whatever decides the features, beside the spec and the weights."""
        return ""

    @abstractmethod
    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        """The outputs of the blocks that are read, with their channels last, and the way from them to the features."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(f"{self.spec!r}{self.spec.lesion_probe or ''}{self.construction()}".encode())
        for tensor in self._weights_in_order():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def _weights_in_order(self) -> list[Tensor]:
        return [tensor for _, tensor in sorted(self.network.state_dict().items())]


def _blocks_within(module: nn.Module, largest: float) -> Iterator[nn.Module]:
    """The outermost modules that have several layers, and at most ``largest`` modules unless those are all layers."""
    for child in module.children():
        size = len(list(child.modules()))
        if isinstance(child, nn.ModuleList | nn.ModuleDict) or size > max(largest, 1 + len(list(child.children()))):
            yield from _blocks_within(child, largest)
        elif size > 1:
            yield child


def no_drop_path(name: str) -> DermtailError:
    return DermtailError(f"{name} has no stochastic depth. Choose another backbone, or --set drop_path=0.")


def no_blocks(name: str) -> DermtailError:
    return DermtailError(f"{name} does not list its blocks. Go without layer_decay and top_blocks.")


def refuse_layers(layers: Collection[int], depth: int, name: str) -> None:
    if layers and max(layers) > depth:
        raise DermtailError(
            f"{name} has {depth} blocks, so it has no layer {max(layers)}. "
            "Choose its layers with --set layers=[...], or its final output with --set layers=[]."
        )
