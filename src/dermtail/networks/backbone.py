"""An encoder from pixels to features, whichever library built it."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dermtail.data.images.preprocessing import Preprocessing
from dermtail.errors import DermtailError, listing
from dermtail.networks.encoder import ImageEncoder
from dermtail.networks.spec import BackboneSpec

WEIGHTS_FILE = "model.safetensors"

Readout = Callable[[list[Tensor]], Tensor]


class Backbone(ImageEncoder):
    """Maps ``[batch, 3, size, size]`` pixels, from 0 to 255, to ``[batch, width]`` features."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec, network: Any) -> None:
        super().__init__()
        self.spec, self.network = spec, network
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(-1, 1, 1), persistent=False)
        self.eval()
        size = spec.preprocessing.size
        with torch.no_grad():
            self.width = int(self(torch.zeros(1, 3, size, size)).shape[1])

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

    def summarise(self, grid: Tensor, class_token: Tensor | None = None) -> Tensor:
        """One vector from a block's ``[batch, height, width, channel]`` output.

        ``mean`` is over the whole grid and ``centre`` over its middle half each way, where the lesion usually lies;
        ``spread`` is the standard deviation over the grid.
        """
        grid, margin = grid.float(), grid.shape[1] // 4
        mean = grid.mean((1, 2))
        summaries = {
            "mean": lambda: mean,
            "centre": lambda: grid[:, margin : -margin or None, margin : -margin or None].mean((1, 2)),
            # The floor keeps the gradient finite. It is no sum, since ONNX's optimiser drops so small a term.
            "spread": lambda: (grid - mean[:, None, None]).square().mean((1, 2)).clamp(min=1e-12).sqrt(),
        }
        parts = [summaries[name]() for name in self.spec.summaries]
        return torch.cat(parts if class_token is None else [class_token, *parts], dim=1)

    @abstractmethod
    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        """The outputs of the blocks that are read, with their channels last, and the way from them to the features."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.spec).encode())
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()


def save_weights(module: nn.Module, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}, file)


def read_weights(file: Path) -> dict[str, Tensor]:
    """A safetensors file, or a PyTorch checkpoint that holds only tensors."""
    if not file.is_file():
        raise DermtailError(f"There is no weights file {file}. Give its path, or 'pretrained' or 'random'.")
    state: Any = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    state = state.get("state_dict", state.get("model", state))
    return {name.removeprefix("module."): tensor for name, tensor in state.items()}


def refuse_missing(missing: Collection[str], source: object, name: str) -> None:
    if missing:
        raise DermtailError(
            f"{source} lacks {len(missing)} of the weights of {name} ({listing(sorted(missing), 3)}), "
            "which would start at random. Give weights that were saved from this architecture."
        )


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
