"""Backbones that a program brings as modules. A model folder stores their weights, and never their code."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from dermtail import notes
from dermtail.checksums import Stored
from dermtail.errors import DermtailError, UnavailableError
from dermtail.networks.backbone import Backbone, Readout, no_blocks, no_drop_path, refuse_layers
from dermtail.networks.spec import BackboneRequest, BackboneSpec, Origin
from dermtail.networks.weights import (
    WEIGHTS_FILE,
    fill,
    load_from_checkpoint,
    save_weights,
    stored_weights,
)

_PROBE_FILE = "probe.safetensors"


class RegisteredBackbone(Backbone):
    """The module's ``[batch, width]`` as it is; or the summaries of its grid or its tokens."""

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        state = self.network(images)
        if not isinstance(state, Tensor) or state.ndim not in (2, 3, 4):
            raise DermtailError(
                f"The module '{self.spec.name}' must return one tensor: [batch, width], [batch, token, width] or "
                "[batch, width, rows, columns]. Wrap it in a module that does."
            )
        self.has_grid = state.ndim > 2
        if not self.has_grid:
            return [state], lambda states: states[0]
        return [state.movedim(1, 3) if state.ndim == 4 else state], lambda states: self.summarise_block(states[0])

    def blocks(self) -> Sequence[nn.Module]:
        raise no_blocks(self.spec.name)

    def construction(self) -> str:
        """Its code can change while its weights stay, so it is known by what it does, to three digits."""
        sizes = self.probe()[0].abs()
        return f"{sizes.mean():.2e} {(sizes * torch.linspace(0, 1, len(sizes)) ** 2).mean():.2e}"

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS_FILE)
        save_file({"features": copy.deepcopy(self).cpu().eval().probe().contiguous()}, folder / _PROBE_FILE)


@dataclass(frozen=True)
class Registration:
    module: nn.Module
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def create(self, request: BackboneRequest) -> Backbone:
        name, network = request.name, copy.deepcopy(self.module)
        refuse_layers(request.layers, 0, name)
        if request.drop_path:
            raise no_drop_path(name)
        if request.weights == "random":
            raise DermtailError(f"The module '{name}' starts from the weights that it has. Set weights=pretrained.")
        if request.weights != "pretrained":
            fill_network = partial(fill, network, source=request.weights, name=name)
            load_from_checkpoint(Path(request.weights), request.weights_prefix, fill_network)
        preprocessing = request.preprocessing(self.size)
        spec = BackboneSpec("registered", name, preprocessing, self.mean, self.std, (), request.summaries)
        backbone = RegisteredBackbone(spec, network)
        backbone.origin = Origin("module")
        if not backbone.has_grid:
            notes.remark(f"The module '{name}' gives one vector an image, so it has no summaries and no heat maps.")
        return backbone


class Maker(Protocol):
    def create(self, request: BackboneRequest) -> Backbone: ...


REGISTERED: dict[str, Maker] = {}
"""The backbones that this process knows by name: a program's modules, and those of finished models."""


def add_backbone(
    name: str,
    module: nn.Module,
    *,
    size: int = 224,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
) -> None:
    """Let this process's recipes name a network of your own as their `backbone`.

    A model folder holds the weights and no code, so a program must call this again before it predicts.

    Args:
        name: A letter from a to z, and then such letters, digits, `_` and hyphens. It may not be one of timm's names.
            Adding a name again replaces it.
        module: Maps standardised `[batch, 3, size, size]` pixels to features `[batch, width]`, tokens `[batch, token,
            width]` or a grid `[batch, width, rows, columns]`. It is copied, and never changed.
        size: The side of the input, in pixels.
        mean: The mean of each colour, on a scale from 0 to 1.
        std: The standard deviation of each colour.

    Raises:
        DermtailError: The name is taken or malformed, `module` is no torch module, or `mean` or `std` is unusable.
    """
    import timm

    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or timm.is_model(name) or name in ("none", "panderm", "embeddings"):
        raise DermtailError(f"'{name}' can't name a backbone. Choose a new name of a to z, digits, _ and hyphens.")
    if not isinstance(module, nn.Module):
        raise DermtailError(f"The backbone '{name}' must be a torch.nn.Module, and is a {type(module).__name__}.")
    if len(mean) != 3 or len(std) != 3 or min(std) <= 0:
        raise DermtailError("mean and std need three numbers each, for red, green and blue, and std must be above 0.")
    own = copy.deepcopy(module).cpu().float().requires_grad_()
    REGISTERED[name] = Registration(own, size, tuple(map(float, mean)), tuple(map(float, std)))


def load(spec: BackboneSpec, folder: Stored) -> Backbone:
    if not isinstance(registration := REGISTERED.get(spec.name), Registration):
        raise UnavailableError(
            f"This model needs the module '{spec.name}', and a model folder holds no code. Use it from Python, after "
            f"dermtail.add_backbone('{spec.name}', module); or export it from there to ONNX."
        )
    network, state = copy.deepcopy(registration.module), stored_weights(folder / WEIGHTS_FILE)
    remedy = "Give dermtail.add_backbone the module that this model was trained with."
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise UnavailableError(f"The model's weights don't fit the module '{spec.name}'. {remedy}") from error
    backbone, then = RegisteredBackbone(spec, network), stored_weights(folder / _PROBE_FILE)["features"]
    now = backbone.probe()
    if now.shape != then.shape or not torch.allclose(now, then, rtol=1e-2, atol=1e-3 * float(then.abs().max())):
        raise UnavailableError(f"The module '{spec.name}' gives other features than it did in training. {remedy}")
    return backbone
