"""Backbones from timm."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from dermtail.errors import DermtailError, suggestion
from dermtail.networks.backbone import (
    WEIGHTS_FILE,
    Backbone,
    Readout,
    no_blocks,
    no_drop_path,
    read_weights,
    refuse_layers,
    refuse_missing,
    save_weights,
)
from dermtail.networks.spec import BackboneRequest, BackboneSpec


class TimmBackbone(Backbone):
    """timm's own pooled output, unless layers or other summaries are asked for."""

    def features(self, images: Tensor) -> Tensor:
        return self.network(images) if self._is_plain else super().features(images)

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        if self._is_plain:
            state = self.network.forward_features(images)
            axis = 1 if state.ndim == 4 and state.shape[1] == self.network.num_features else -1
            return [state.movedim(axis, -1)], lambda states: self.network.forward_head(states[0].movedim(-1, axis))
        indices = [layer - 1 for layer in self.spec.layers] or [-1]
        blocks = partial(self.network.forward_intermediates, images, indices, intermediates_only=True)
        if getattr(self.network, "num_prefix_tokens", 0):
            pairs = [(maps, prefix[:, 0]) for maps, prefix in blocks(return_prefix_tokens=True)]
        else:
            pairs = [(maps, None) for maps in blocks()]
        grids, tokens = [maps.movedim(1, 3) for maps, _ in pairs], [token for _, token in pairs]
        return grids, lambda states: torch.cat(list(map(self.summarise, states, tokens)), dim=1)

    def blocks(self) -> Sequence[nn.Module]:
        if not hasattr(self.network, "forward_intermediates"):
            raise no_blocks(self.spec.name)
        return [self.network.get_submodule(block["module"]) for block in self.network.feature_info]

    @property
    def _is_plain(self) -> bool:
        return not self.spec.layers and self.spec.summaries == ("mean",)

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS_FILE)


def create(request: BackboneRequest) -> Backbone:
    name, weights, layers = request.name.removeprefix("timm/"), request.weights, request.layers
    if not timm.is_model(name):
        raise DermtailError(
            f"timm has no backbone '{name}'. {suggestion(name.partition('.')[0], timm.list_models())} "
            "A Hub model is written as owner/name."
        )
    config = timm.get_pretrained_cfg(name)
    preprocessing = request.preprocessing(config.input_size[-1])
    spec = BackboneSpec("timm", name, preprocessing, tuple(config.mean), tuple(config.std), layers, request.summaries)
    network = _build(spec, weights == "pretrained", request.drop_path)
    if weights not in ("pretrained", "random"):
        state = read_weights(Path(weights))
        # timm's own loader is not strict once the classifier is dropped. Its filter resizes position embeddings.
        if adapt := getattr(inspect.getmodule(network), "checkpoint_filter_fn", None):
            state = adapt(state, network)
        refuse_missing(network.load_state_dict(state, strict=False).missing_keys, weights, name)
    if layers:
        refuse_layers(layers, len(network.feature_info) if hasattr(network, "forward_intermediates") else 0, name)
    return TimmBackbone(spec, network)


def load(spec: BackboneSpec, folder: Path) -> Backbone:
    if not timm.is_model(spec.name):
        raise DermtailError(f"This version of timm has no backbone '{spec.name}'. Upgrade timm.")
    network = _build(spec, pretrained=False)
    network.load_state_dict(read_weights(folder / WEIGHTS_FILE))
    return TimmBackbone(spec, network)


def licence(name: str) -> str | None:
    return timm.get_pretrained_cfg(name.removeprefix("timm/")).license


def _build(spec: BackboneSpec, pretrained: bool, drop_path: float = 0.0) -> Any:
    sized = {"img_size": spec.preprocessing.size} if timm.get_pretrained_cfg(spec.name).fixed_input_size else {}
    try:  # timm leaves out an argument that is None.
        return timm.create_model(spec.name, pretrained, num_classes=0, drop_path_rate=drop_path or None, **sized)
    except TypeError as error:
        if "drop_path_rate" in str(error):
            raise no_drop_path(spec.name) from error
        raise
