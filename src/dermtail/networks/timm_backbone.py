"""Backbones from timm."""

import inspect
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from dermtail.data.preprocessing import Colour, Preprocessing
from dermtail.errors import DermtailError, suggestion
from dermtail.networks.backbone import WEIGHTS_FILE, Backbone, read_weights, refuse_layers, refuse_missing, save_weights
from dermtail.networks.spec import BackboneSpec


class TimmBackbone(Backbone):
    """The pooled output or, with ``layers``, each chosen block's spatial mean beside any class token."""

    def features(self, images: Tensor) -> Tensor:
        if not self.spec.layers:
            pooled: Tensor = self.network(images)
            return pooled
        indices = [layer - 1 for layer in self.spec.layers]
        if getattr(self.network, "num_prefix_tokens", 0):
            pairs = self.network.forward_intermediates(
                images, indices, return_prefix_tokens=True, intermediates_only=True
            )
            return torch.cat([part for maps, prefix in pairs for part in (prefix[:, 0], maps.mean((2, 3)))], dim=1)
        blocks = self.network.forward_intermediates(images, indices, intermediates_only=True)
        return torch.cat([maps.mean((2, 3)) for maps in blocks], dim=1)

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS_FILE)


def create(name: str, weights: str, size: int | None, colour: Colour, layers: tuple[int, ...]) -> Backbone:
    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        raise DermtailError(
            f"timm has no backbone '{name}'. {suggestion(name.partition('.')[0], timm.list_models())} "
            "A Hub model is written as owner/name."
        )
    config = timm.get_pretrained_cfg(name)
    preprocessing = Preprocessing(size or config.input_size[-1], colour)
    spec = BackboneSpec("timm", name, preprocessing, tuple(config.mean), tuple(config.std), layers)
    network = _build(spec, pretrained=weights == "pretrained")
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


def _build(spec: BackboneSpec, pretrained: bool) -> Any:
    sized = {"img_size": spec.preprocessing.size} if timm.get_pretrained_cfg(spec.name).fixed_input_size else {}
    return timm.create_model(spec.name, pretrained=pretrained, num_classes=0, **sized)
