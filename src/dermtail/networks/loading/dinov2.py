"""A stored DINOv2, the default backbone, run by torch alone: importing transformers takes longer than torch does."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.checksums import Stored
from dermtail.networks.backbone import Backbone, Readout, refuse_layers
from dermtail.networks.spec import BackboneSpec
from dermtail.networks.weights import CONFIG_FILE, WEIGHTS_FILE, by_block_and_content, save_weights, stored_weights

_USUAL = {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "use_mask_token": True, "takes_bgr": False}


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Its weights are about to be loaded."""


def _holding(**shapes: Sequence[int]) -> Any:
    module = nn.Module()
    for name, shape in shapes.items():
        module.register_parameter(name, nn.Parameter(torch.empty(shape)))
    return module


class _Block(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, inner = config["hidden_size"], int(config["hidden_size"] * config["mlp_ratio"])
        self.heads = config["num_attention_heads"]
        self.norm1, self.norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        self.layer_scale1, self.layer_scale2 = (_holding(lambda1=[width]) for _ in range(2))
        projections = nn.ModuleDict({name: _Linear(width, width) for name in ("query", "key", "value")})
        self.attention: Any = nn.ModuleDict(
            {"attention": projections, "output": nn.ModuleDict({"dense": _Linear(width, width)})}
        )
        self.mlp = nn.ModuleDict({"fc1": _Linear(width, inner), "fc2": _Linear(inner, width)})

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm1(tokens)
        parts = (each(normal).unflatten(2, (self.heads, -1)) for each in self.attention["attention"].values())
        attended = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in parts))
        tokens = (
            tokens + self.attention["output"]["dense"](attended.transpose(1, 2).flatten(2)) * self.layer_scale1.lambda1
        )
        inner = functional.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return tokens + self.mlp["fc2"](inner) * self.layer_scale2.lambda1


class _Network(nn.Module):
    """Its weights have the names that they have in the Hub's files."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, patch = config["hidden_size"], config["patch_size"]
        self.config, self.side = config, config["image_size"] // patch
        self.embeddings = _holding(
            cls_token=[1, 1, width], mask_token=[1, width], position_embeddings=[1, 1 + self.side**2, width]
        )
        self.embeddings.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, width, patch, patch)})
        blocks = nn.ModuleList(_Block(config) for _ in range(config["num_hidden_layers"]))
        self.encoder = nn.ModuleDict({"layer": blocks})
        self.layernorm = nn.LayerNorm(width, config["layer_norm_eps"])

    def embedded(self, images: Tensor) -> Tensor:
        own = self.embeddings
        grid, places = own.patch_embeddings["projection"](images), own.position_embeddings
        if grid.shape[2] != self.side:
            known = places[:, 1:].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
            resized = functional.interpolate(known, grid.shape[2:], mode="bicubic")
            places = torch.cat([places[:, :1], resized.flatten(2).transpose(1, 2)], dim=1)
        return torch.cat([own.cls_token.expand(images.shape[0], -1, -1), grid.flatten(2).transpose(1, 2)], 1) + places


class Dinov2Backbone(Backbone):
    """It has the features and the digest of the ``HubBackbone`` that was stored, and no dropout of any kind."""

    def states(self, images: Tensor) -> tuple[list[Tensor], Readout]:
        tokens, chosen = self.network.embedded(images), {}
        for number, block in enumerate(self.blocks()[: max(self.spec.layers, default=None)], 1):
            tokens = block(tokens)
            if number in self.spec.layers:
                chosen[number] = tokens
        return [chosen[number] for number in self.spec.layers] or [self.network.layernorm(tokens)], self._readout

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.network.encoder["layer"])

    @property
    def depth(self) -> int:
        return len(self.blocks())

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS_FILE)
        (folder / CONFIG_FILE).write_text(json.dumps(self.network.config, indent=2), encoding="utf-8")

    def _width(self) -> int:
        refuse_layers(self.spec.layers, self.depth, self.spec.name)
        return max(1, len(self.spec.layers)) * (1 + len(self.spec.summaries)) * self.network.config["hidden_size"]

    def _weights_in_order(self) -> list[Tensor]:
        return by_block_and_content(self.network)

    def _readout(self, states: list[Tensor]) -> Tensor:
        lesion, side = self.lesion(states), math.isqrt(states[0].shape[1])
        return torch.cat(
            [self.summarise(each[:, 1:].unflatten(1, (side, side)), each[:, 0], lesion) for each in states], 1
        )


def load(spec: BackboneSpec, folder: Stored) -> Backbone | None:
    """``None`` for another architecture, a variant of this one, or weights under other names."""
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    if config.get("model_type") != "dinov2" or any(config.get(key, usual) != usual for key, usual in _USUAL.items()):
        return None
    try:
        network = _Network(config)
        weights = {name: each.float() for name, each in stored_weights(folder / WEIGHTS_FILE).items()}
        network.load_state_dict(weights, assign=True)
    except (KeyError, TypeError, RuntimeError):
        return None
    return Dinov2Backbone(spec, network)
