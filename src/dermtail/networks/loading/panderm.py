"""PanDerm, a BEiT with no relative position bias, whose feature is the class token. It is untried on real weights."""

import math
from pathlib import Path

from timm.data import IMAGENET_DEFAULT_MEAN

from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone
from dermtail.networks.loading.from_timm import Architecture, Blueprint, build
from dermtail.networks.spec import BackboneRequest
from dermtail.networks.weights import Weights, read_weights, under

MARK = "blocks.0.attn.q_bias"
"""A key of BEiT's layout that a plain vision transformer lacks."""

_STD = (0.228, 0.224, 0.225)  # The authors' loader has 0.228, where ImageNet's is 0.229.
_HEAD_WIDTH = 64


def require_checkpoint(request: BackboneRequest) -> None:
    if request.weights in ("pretrained", "random"):
        raise DermtailError("PanDerm's weights come from its authors. Give their checkpoint with --set weights=FILE.")


def create(request: BackboneRequest) -> Backbone:
    require_checkpoint(request)
    state = read_weights(Path(request.weights))
    prefixes = [name.removesuffix(MARK) for name in state if name.endswith(MARK)]
    if not prefixes:
        raise DermtailError(f"{request.weights} is not in PanDerm's layout: it has no {MARK}. Check the file.")
    # The large checkpoint also holds the decoder and the teacher of its pretraining.
    prefix = "encoder." if "encoder." in prefixes else ""
    asked = f"{request.weights_prefix.removesuffix('.')}."
    architecture, size = architecture_of(under(asked if asked in prefixes else prefix or prefixes[0], state))
    return build(Blueprint("panderm", architecture, size, IMAGENET_DEFAULT_MEAN, _STD), request, None, prefix)


def architecture_of(state: Weights) -> tuple[Architecture, int]:
    """The network that these weights fit, and the side of its images."""
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.startswith("blocks.") and name.endswith(".attn.q_bias") for name in state),
        "num_heads": max(1, width // _HEAD_WIDTH),
        "mlp_ratio": len(state["blocks.0.mlp.fc1.weight"]) / width,
        "use_abs_pos_emb": True,
        "use_rel_pos_bias": False,
        "global_pool": "token",
    }
    return Architecture("beit_base_patch16_224", arguments), patch * math.isqrt(state["pos_embed"].shape[1] - 1)
