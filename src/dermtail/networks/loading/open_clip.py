"""The image tower of a model in open_clip's layout, before its projection to the text's space. timm builds it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from dermtail.errors import DermtailError, listing
from dermtail.networks.backbone import Backbone
from dermtail.networks.loading import panderm
from dermtail.networks.loading.from_timm import Architecture, Blueprint, build
from dermtail.networks.loading.repository import Repository
from dermtail.networks.spec import BackboneRequest
from dermtail.networks.weights import Weights, read_weights, under

_PUBLISHED_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TOWER = "visual."
_SHAPE = {"layers": 12, "width": 768, "head_width": 64, "mlp_ratio": 4.0, "patch_size": 16}
_IGNORED = ("image_size", "patch_dropout", "output_tokens", "attn_pooler_queries", "attn_pooler_heads")
_USUAL = {"pool_type": "tok", "pos_embed_type": "learnable", "block_type": "default"}


def create(repository: Repository, configuration: Mapping[str, Any], request: BackboneRequest) -> Backbone:
    model, pixels = configuration["model_cfg"], configuration.get("preprocess_cfg", {})
    tower, published = model["vision_cfg"], partial(repository.file, *_PUBLISHED_WEIGHTS)
    size = tower.get("image_size", 224)
    blueprint = partial(
        Blueprint,
        repository.name,
        size=size if isinstance(size, int) else min(size),
        mean=pixels.get("mean", OPENAI_CLIP_MEAN),
        std=pixels.get("std", OPENAI_CLIP_STD),
    )
    state: Weights = {}
    if request.weights != "random":
        state = read_weights(published() if request.weights == "pretrained" else Path(request.weights))
    marked = [name for name in state if name.startswith(_TOWER) and name.endswith(panderm.MARK)]
    if tower.get("timm_model_name"):
        backbone = build(blueprint(_timm_trunk(tower, repository)), request, published, f"{_TOWER}trunk.")
    elif marked:
        prefix = marked[0].removesuffix(panderm.MARK)
        backbone = build(blueprint(panderm.architecture_of(under(prefix, state))[0]), request, published, prefix)
    else:
        architecture = _vision_transformer(tower, model.get("quick_gelu", False), repository)
        backbone = build(blueprint(architecture), request, published, _TOWER, _as_timm_expects)
    backbone.origin = repository.origin()
    return backbone


def _timm_trunk(tower: Mapping[str, Any], repository: Repository) -> Architecture:
    pool = tower.get("timm_pool", "avg")
    if pool in ("abs_attn", "rot_attn"):
        raise _unsupported(repository, [f"timm_pool = {pool}"])
    pooling = {"global_pool": pool} if pool else {}
    return Architecture(tower["timm_model_name"], {**(tower.get("timm_model_kwargs") or {}), **pooling})


def _vision_transformer(tower: Mapping[str, Any], quick_gelu: bool, repository: Repository) -> Architecture:
    shape = {key: tower.get(key, default) for key, default in _SHAPE.items()}
    others = {key: value for key, value in tower.items() if key not in (*_SHAPE, *_IGNORED) and "timm" not in key}
    unusual = [f"{key} = {value}" for key, value in others.items() if value and value != _USUAL.get(key)]
    if not isinstance(shape["layers"], int):
        unusual.append("a ResNet")
    if unusual:
        raise _unsupported(repository, unusual)
    arguments = {
        "patch_size": shape["patch_size"],
        "embed_dim": shape["width"],
        "depth": shape["layers"],
        "num_heads": shape["width"] // shape["head_width"],
        "mlp_ratio": shape["mlp_ratio"],
        "act_layer": "quick_gelu" if quick_gelu else "gelu",
    }
    return Architecture("vit_base_patch16_clip_224", arguments)


def _as_timm_expects(tower: Weights) -> Weights:
    """timm converts these names itself, and knows them by their prefix."""
    return {_TOWER + name: tensor for name, tensor in tower.items()}


def _unsupported(repository: Repository, what: list[str]) -> DermtailError:
    return DermtailError(
        f"dermtail can't build the image tower of {repository.place} ({listing(what)}). Load it with open_clip, and "
        "give its `visual` to dermtail.add_backbone, or train on its embeddings."
    )
